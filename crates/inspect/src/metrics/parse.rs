//! Reads the Prometheus and OpenMetrics text formats.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use record::Sample;

/// A page with more samples is refused.
pub const MAX_SAMPLES: usize = 200_000;

/// Why a page was refused. As in Prometheus, one bad line fails the whole page, because the page may be truncated.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not in the Prometheus text format: {reason}")]
pub struct PageError {
    pub line: usize,
    pub reason: &'static str,
    /// Nothing before the line looked like metrics, so this is probably another kind of page.
    pub is_other_format: bool,
}

/// Every sample of a page, in order. No sample has its `quantity` set yet.
pub fn parse(page: &[u8]) -> Result<Vec<Sample>, PageError> {
    let text = String::from_utf8_lossy(page);
    let (mut samples, mut interner, mut has_metadata) = (Vec::new(), Interner::default(), false);
    for (index, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            has_metadata |= line.starts_with("# HELP") || line.starts_with("# TYPE");
            continue;
        }
        let is_other_format = samples.is_empty() && !has_metadata;
        let refuse = |reason| PageError { line: index + 1, reason, is_other_format };
        if samples.len() == MAX_SAMPLES {
            return Err(refuse("the page has more than 200,000 samples"));
        }
        samples.push(parse_sample(Cursor(line), &mut interner).map_err(refuse)?);
    }
    Ok(samples)
}

/// Names and label sets recur on most lines, so each is stored once.
#[derive(Default)]
struct Interner(HashSet<Arc<str>>);

impl Interner {
    fn intern(&mut self, text: &str) -> Arc<str> {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let shared = Arc::<str>::from(text);
            self.0.insert(shared.clone());
            shared
        })
    }
}

type Labels<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

fn parse_sample(mut line: Cursor<'_>, interner: &mut Interner) -> Result<Sample, &'static str> {
    let mut name = line.name().map(Cow::Borrowed);
    let mut labels = Labels::new();
    if line.skip('{') {
        while !line.skip('}') {
            let is_quoted = line.0.starts_with('"');
            let key =
                if is_quoted { line.quoted()? } else { line.name().ok_or("expected a label or }")?.into() };
            if line.skip('=') {
                if labels.insert(key, line.quoted()?).is_some() {
                    return Err("a label occurs twice");
                }
            } else if is_quoted && name.is_none() {
                // A name with characters beyond the classic ones stands inside the braces.
                name = Some(key);
            } else {
                return Err("expected = after a label");
            }
            if !line.skip(',') && !line.0.starts_with('}') {
                return Err("expected , or } after a label");
            }
        }
    }
    let name = name.ok_or("expected a metric name")?;

    let before_exemplar = line.0.split('#').next().unwrap_or_default();
    let mut numbers = before_exemplar.split_whitespace().map(str::parse::<f64>);
    let (Some(Ok(value)), None | Some(Ok(_)), None) = (numbers.next(), numbers.next(), numbers.next()) else {
        return Err("expected a value, and at most a timestamp");
    };
    let bound = labels.get("le").filter(|_| name.ends_with("_bucket")).and_then(|le| le.parse::<f64>().ok());
    let le = bound.filter(|bound| !bound.is_nan());
    if le.is_some() {
        labels.remove("le");
    }
    let labels = serde_json::to_string(&labels).map_err(|_| "the labels cannot be stored")?;
    Ok(Sample { name: interner.intern(&name), labels: interner.intern(&labels), le, value, quantity: None })
}

/// The unread rest of a line.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Skips `wanted` and the white space around it, and returns whether it was there.
    fn skip(&mut self, wanted: char) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(wanted).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    /// Reads a metric or label name without quotes.
    fn name(&mut self) -> Option<&'a str> {
        let end = self.0.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == ':'));
        let (name, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        let has_valid_end = rest.starts_with(['{', '=', ' ', '\t']) || rest.is_empty();
        if !has_valid_end || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return None;
        }
        self.0 = rest;
        Some(name)
    }

    /// Reads a quoted string, and undoes its escapes.
    fn quoted(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let mut rest = self.0.strip_prefix('"').ok_or("expected a quoted label value")?;
        let mut text = Cow::Borrowed("");
        loop {
            let (plain, stop) = rest.split_at(rest.find(['"', '\\']).ok_or("a quote is not closed")?);
            text += plain;
            let mut chars = stop.chars();
            if chars.next() == Some('"') {
                self.0 = chars.as_str();
                return Ok(text);
            }
            match chars.next().ok_or("a quote is not closed")? {
                'n' => text.to_mut().push('\n'),
                escaped @ ('"' | '\\') => text.to_mut().push(escaped),
                other => text.to_mut().extend(['\\', other]),
            }
            rest = chars.as_str();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse_one(line: &str) -> (String, String, Option<f64>, f64) {
        let [sample] = &parse(line.as_bytes()).unwrap()[..] else { panic!("not one sample: {line}") };
        (sample.name.to_string(), sample.labels.to_string(), sample.le, sample.value)
    }

    #[test]
    fn labels_are_unescaped_and_sorted() {
        let (name, labels, _, value) =
            parse_one(r#"vllm:a_total { z = "a, \"b\" } # \\ \n\d世" , a="", } 1.5e3"#);
        assert_eq!((name.as_str(), value), ("vllm:a_total", 1500.0));
        assert_eq!(labels, r#"{"a":"","z":"a, \"b\" } # \\ \n\\d世"}"#);
    }

    #[test]
    fn only_a_bucket_has_a_bound() {
        let bucket = parse_one(r#"t_bucket{a="1",le="+Inf",b="2"} 7"#);
        assert_eq!((bucket.1.as_str(), bucket.2), (r#"{"a":"1","b":"2"}"#, Some(f64::INFINITY)));
        assert_eq!(parse_one(r#"t{le="1"} 7"#), ("t".into(), r#"{"le":"1"}"#.into(), None, 7.0));
    }

    #[test]
    fn timestamps_exemplars_and_comments_are_passed_over() {
        for page in [
            "t 3 1700000000000",
            "t\t3 # {trace_id=\"a b\"} 0.5 1700000000.1",
            "t{} 3 1700000000.5 # {} 9",
            "\u{feff}# HELP t 4\r\n\r\n  t 3\r\n# EOF\r\n",
        ] {
            assert_eq!(parse_one(page), ("t".into(), "{}".into(), None, 3.0), "{page}");
        }
    }

    #[test]
    fn a_value_need_not_be_finite() {
        assert!(parse_one("t NaN").3.is_nan());
        assert_eq!([parse_one("t +Inf").3, parse_one("t -Inf").3], [f64::INFINITY, f64::NEG_INFINITY]);
    }

    #[test]
    fn a_name_may_stand_quoted_inside_the_braces() {
        assert_eq!(parse_one(r#"{"a.b", "c.d"="e"} 1"#), ("a.b".into(), r#"{"c.d":"e"}"#.into(), None, 1.0));
    }

    #[test]
    fn a_bad_line_is_named() {
        let lines =
            ["t", "t x", "t 1 2 3", "1t 1", "t-1", "{} 1", "t{a} 1", "t{a=1} 1", "t{a=\"1", "t{a=\"\\"];
        for line in lines.into_iter().chain([r#"t{a="1" b="2"} 1"#, r#"t{a="1",a="2"} 1"#, "t{"]) {
            let error = parse(format!("good 1\n{line}\n").as_bytes()).unwrap_err();
            assert_eq!((error.line, error.is_other_format), (2, false), "{line}");
        }
        for page in ["<html>", "[{\"iter\":1}]", "{\"a\":1}", "OK"] {
            assert!(parse(page.as_bytes()).unwrap_err().is_other_format, "{page}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn any_label_value_survives_its_escaping(value in "[ -~\n世]{0,20}") {
            let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels = parse_one(&format!("t{{a=\"{escaped}\"}} 1")).1;
            prop_assert_eq!(labels, serde_json::json!({"a": value}).to_string());
        }

        #[test]
        fn no_line_gives_more_than_one_sample(line in r#"[t{}="\\, #1世]{0,16}"#) {
            prop_assert!(parse(line.as_bytes()).unwrap_or_default().len() <= 1);
        }
    }
}
