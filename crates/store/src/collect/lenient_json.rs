//! Parses result files that are too large to hold as a tree, or that have Python's `NaN` and `Infinity`.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// A larger value is taken for per-request data and dropped, unless its key is one of `SUMMARY_KEYS`.
const MAX_VALUE_BYTES: usize = 256 << 10;
/// The keys under which tools nest their summaries, and SGLang's only count of its failures.
const SUMMARY_KEYS: [&str; 5] = ["benchmarks", "metrics", "results", "stages", "errors"];
/// From this depth on everything is kept, as in GuideLLM's `benchmarks[0].metrics`.
const SUMMARY_DEPTH: u32 = 3;

/// The elements of a list, or the one document.
pub fn elements(raw: &RawValue) -> Vec<&RawValue> {
    if raw.get().starts_with('[') { serde_json::from_str(raw.get()).unwrap_or_default() } else { vec![raw] }
}

/// Parses a value at `depth` without its per-request data, which as a tree would take many times the file's size.
pub fn parse_summary(raw: &RawValue, depth: u32) -> Value {
    if raw.get().len() <= MAX_VALUE_BYTES || depth > SUMMARY_DEPTH {
        return serde_json::from_str(raw.get()).unwrap_or_default();
    }
    if raw.get().starts_with('[') {
        return elements(raw).into_iter().map(|element| parse_summary(element, depth + 1)).collect();
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
    let wanted = |(key, value): &(String, &RawValue)| {
        value.get().len() <= MAX_VALUE_BYTES || depth == SUMMARY_DEPTH || SUMMARY_KEYS.contains(&key.as_str())
    };
    fields.into_iter().filter(wanted).map(|(key, value)| (key, parse_summary(value, depth + 1))).collect()
}

/// Python writes `NaN` and `Infinity`, which are not JSON. They become null.
pub fn non_finite_to_null(text: String) -> String {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text;
    }
    let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
    let (mut quoted, mut escaped) = (false, false);
    for (offset, byte) in text.bytes().enumerate() {
        if quoted {
            // A line break also ends a string, so that a line that was cut short does not affect the next.
            (quoted, escaped) = ((escaped || byte != b'"') && byte != b'\n', !escaped && byte == b'\\');
        } else if byte == b'"' {
            quoted = true;
        } else if let Some(word) = ["NaN", "-Infinity", "Infinity"]
            .iter()
            .find(|word| offset >= copied && text.as_bytes()[offset..].starts_with(word.as_bytes()))
        {
            clean.extend([&text[copied..offset], "null"]);
            copied = offset + word.len();
        }
    }
    clean + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nan_and_infinity_become_null_outside_strings_only() {
        let text = r#"{"a": NaN, "é\"NaN": [-Infinity, Infinity, -1]}"#;
        assert_eq!(non_finite_to_null(text.into()), r#"{"a": null, "é\"NaN": [null, null, -1]}"#);
    }

    #[test]
    fn summaries_are_kept_and_large_values_are_dropped() {
        let bulk = vec![0.125; MAX_VALUE_BYTES / 4];
        let document =
            json!({"itls": bulk, "benchmarks": [{"requests": {"successful": bulk}, "metrics": {"a": 1}}]});
        let raw = serde_json::value::to_raw_value(&document).unwrap();
        assert_eq!(parse_summary(&raw, 0), json!({"benchmarks": [{"metrics": {"a": 1}}]}));
    }
}
