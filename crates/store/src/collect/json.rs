//! Finds the results in a JSON or JSONL file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use super::{Collected, Tool};
use crate::error::{At, Error, Result, check_format};
use crate::{text, tools};

/// A part of a document above this size is per-request data, unless it is on the way to a summary.
const BULKY: usize = 256 << 10;
const SUMMARY_DEPTH: u32 = 3;
const HOLDS_SUMMARIES: [&str; 4] = ["benchmarks", "metrics", "results", "stages"];

pub enum Contents {
    Results {
        /// Each run in the file, or what is wrong with it.
        runs: Vec<Result<Collected>>,
        /// The tools that also wrote to the file, and whose results are not read.
        skipped: BTreeSet<&'static str>,
    },
    /// Details of a run that is read from another file.
    Companion,
    Unrelated,
}

pub fn read(location: &Path) -> Result<Contents> {
    let text = without_non_numbers(text::read(location)?);
    let (mut runs, mut skipped) = (Vec::new(), BTreeSet::new());
    let (mut start, mut line) = (0, 1);
    while let Some(rest) = text.get(start..).filter(|rest| !rest.trim().is_empty()) {
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let length = match stream.next() {
            Some(Ok(raw)) => {
                for document in elements(raw) {
                    let document = outline(document, 0);
                    if let Some(tool) = tools::lookalike(&document) {
                        skipped.insert(tool);
                        continue;
                    }
                    match recognise(location, &document) {
                        Some(run) => runs.push(run),
                        None if !runs.is_empty() => {
                            runs.push(Err(Error::new(location, "also holds something that is no result")))
                        }
                        None if tools::is_companion(&document) => return Ok(Contents::Companion),
                        None => return Ok(Contents::Unrelated),
                    }
                }
                stream.byte_offset()
            }
            Some(Err(error)) => {
                let blank = rest.len() - rest.trim_start().len();
                // Appended results have a line each, so the next may be whole.
                let next = rest[blank..]
                    .find('\n')
                    .map(|end| blank + end)
                    .filter(|&end| rest[end..].trim_start_matches(['\r', '\n']).starts_with("{\""));
                let within = if next.is_some() {
                    rest[..blank].matches('\n').count()
                } else {
                    error.line().saturating_sub(1)
                };
                let cause = error.to_string();
                let what = match error.is_eof() {
                    true => "is cut short".into(),
                    false => {
                        format!("is not valid JSON: {}", cause.split(" at line ").next().unwrap_or_default())
                    }
                };
                runs.push(Err(Error::new(
                    Path::new(&format!("{}:{}", location.display(), line + within)),
                    what,
                )));
                next.filter(|_| runs.iter().rev().take(3).filter(|run| run.is_err()).count() < 3)
                    .unwrap_or(rest.len())
            }
            None => break,
        };
        line += rest[..length].matches('\n').count();
        start += length;
    }
    match start {
        0 => Err(Error::new(location, "is empty")),
        _ if runs.is_empty() && skipped.is_empty() => Ok(Contents::Unrelated),
        _ => Ok(Contents::Results { runs, skipped }),
    }
}

fn recognise(location: &Path, document: &Value) -> Option<Result<Collected>> {
    let format = document["format"]
        .as_u64()
        .filter(|_| document.get("stages").is_some() || document.get("run_id").is_some());
    let run = match format {
        // `run.json` has a format and stages too, and no figures.
        Some(_) if document.get("salt").is_some() => return None,
        Some(format) => check_format(location, format).and_then(|()| {
            let summary =
                serde::Deserialize::deserialize(document).at(location, "is a damaged Tokometer summary")?;
            Ok(Collected { summary, ..Collected::new(Tool::Tokometer) })
        }),
        None => tools::read(document)?.at(location, "is a result that cannot be used"),
    };
    Some(run.map(|run| Collected { source: location.to_owned(), ..run }))
}

/// The elements of a list, or the one document.
fn elements(raw: &RawValue) -> Vec<&RawValue> {
    if raw.get().starts_with('[') { serde_json::from_str(raw.get()).unwrap_or_default() } else { vec![raw] }
}

/// The document without its bulk, which would take many times the file's size as a tree.
fn outline(raw: &RawValue, depth: u32) -> Value {
    if raw.get().len() <= BULKY || depth > SUMMARY_DEPTH {
        return serde_json::from_str(raw.get()).unwrap_or_default();
    }
    if raw.get().starts_with('[') {
        return elements(raw).into_iter().map(|element| outline(element, depth + 1)).collect();
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
    let wanted = |(key, value): &(String, &RawValue)| {
        value.get().len() <= BULKY || depth == SUMMARY_DEPTH || HOLDS_SUMMARIES.contains(&key.as_str())
    };
    fields.into_iter().filter(wanted).map(|(key, value)| (key, outline(value, depth + 1))).collect()
}

/// Python writes `NaN` and `Infinity`, which are not JSON. They become null.
fn without_non_numbers(text: String) -> String {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text;
    }
    let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
    let (mut quoted, mut escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        if quoted {
            (quoted, escaped) = ((escaped || byte != b'"') && byte != b'\n', !escaped && byte == b'\\');
        } else if byte == b'"' {
            quoted = true;
        } else if let Some(word) = ["NaN", "-Infinity", "Infinity"]
            .iter()
            .find(|word| at >= copied && text.as_bytes()[at..].starts_with(word.as_bytes()))
        {
            clean.extend([&text[copied..at], "null"]);
            copied = at + word.len();
        }
    }
    clean + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pythons_non_numbers_become_null_outside_strings_only() {
        let text = r#"{"a": NaN, "é\"NaN": [-Infinity, Infinity, -1]}"#;
        assert_eq!(without_non_numbers(text.into()), r#"{"a": null, "é\"NaN": [null, null, -1]}"#);
    }

    #[test]
    fn an_outline_keeps_summaries_and_drops_bulk() {
        let bulk = vec![0.125; BULKY / 4];
        let document =
            json!({"itls": bulk, "benchmarks": [{"requests": {"successful": bulk}, "metrics": {"a": 1}}]});
        let raw = serde_json::value::to_raw_value(&document).unwrap();
        assert_eq!(outline(&raw, 0), json!({"benchmarks": [{"metrics": {"a": 1}}]}));
    }
}
