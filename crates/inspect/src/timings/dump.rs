//! Reads timing records in bulk: a reply of `/perf_metrics`, or a file of JSON or JSON Lines.

use std::time::Duration;

use record::{ServerTiming, excerpt};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{reply, stamps};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct DumpError {
    pub line: usize,
    pub reason: String,
}

/// Calls `each` with every record and the line that it starts on.
///
/// A dump is any run of records and arrays of records, as repeated polls appended to one file make it.
pub fn read_dump(
    bytes: &[u8],
    tolerance: Duration,
    mut each: impl FnMut(usize, ServerTiming),
) -> Result<(), DumpError> {
    let text = record::decode_text(bytes.to_vec());
    let mut lines = Lines { text: &text, offset: 0, line: 1 };
    let mut rest = skip_filler(&text);
    while !rest.is_empty() {
        let mut values = Deserializer::from_str(rest).into_iter::<&RawValue>();
        let Some(value) = values.next() else { break };
        let value = value.map_err(|error| lines.bad_json(rest, &error))?;
        for record in serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]) {
            let json: Value =
                serde_json::from_str(record.get()).map_err(|error| lines.bad_json(record.get(), &error))?;
            let line = lines.of(record.get());
            let timing = stamps::timing(&json, tolerance).or_else(|| reply::from_event(&json));
            each(line, timing.ok_or_else(|| DumpError { line, reason: NO_RECORD.to_owned() })?);
        }
        rest = skip_filler(&rest[values.byte_offset()..]);
    }
    Ok(())
}

const NO_RECORD: &str = "this is not a timing record; expected an item of TensorRT-LLM's /perf_metrics, or the \
                         last event of a reply from llama.cpp, Ollama or vLLM";

/// Skips what editors and joined files leave between records.
fn skip_filler(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| {
            c.is_whitespace() || matches!(c, ',' | '\u{feff}' | '\u{1a}' | '\u{1e}')
        });
        if !["#", "//", "```"].iter().any(|remark| text.starts_with(remark)) {
            return text;
        }
        text = text.split_once('\n').map_or("", |(_, rest)| rest);
    }
}

/// Finds the lines of successive slices of `text`.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    fn of(&mut self, part: &str) -> usize {
        let offset = part.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        self.line += self.text.get(self.offset..offset).map_or(0, |skipped| skipped.matches('\n').count());
        self.offset = offset;
        self.line
    }

    fn bad_json(&mut self, part: &str, error: &serde_json::Error) -> DumpError {
        let start = self.of(part);
        if error.is_eof() {
            return DumpError { line: start, reason: "the JSON that starts here is cut off".to_owned() };
        }
        let message = error.to_string();
        let what = message.split(" at line ").next().unwrap_or_default();
        let line = start + error.line().saturating_sub(1);
        // A line of JSON Lines that lacks its end shows only at the start of the next.
        if line > start && error.column() <= 1 && part.starts_with('{') {
            return DumpError { line: start, reason: format!("not valid JSON: {what} before line {line}") };
        }
        let text = part.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let near = text[text.floor_char_boundary(error.column().saturating_sub(30))..].trim();
        DumpError { line, reason: format!("not valid JSON: {what}, near `{}`", excerpt(near, 40)) }
    }
}
