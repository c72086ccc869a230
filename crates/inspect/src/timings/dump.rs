//! Reads timing records in bulk: a reply of `/perf_metrics`, or a file of JSON or JSON Lines.

use std::time::Duration;

use record::{ServerTiming, excerpt};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{perf_metrics, reply};

/// A syntax error's message quotes the text from this far before the error.
const EXCERPT_BYTES_BEFORE_ERROR: usize = 30;
const MAX_EXCERPT_CHARS: usize = 40;

/// Why a dump was refused, and at which line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct DumpError {
    pub line: usize,
    pub reason: String,
}

/// Calls `on_record` with the line number and the timing of every record. `tolerance` is how far the clocks of two
/// machines may disagree.
///
/// A dump is any sequence of records and arrays of records, such as repeated polls that were appended to one file.
pub fn read_dump(
    bytes: Vec<u8>,
    tolerance: Duration,
    mut on_record: impl FnMut(usize, ServerTiming),
) -> Result<(), DumpError> {
    let text = record::decode_text(bytes);
    let mut lines = LineCounter { text: &text, offset: 0, line: 1 };
    let mut rest = skip_separators(&text);
    while !rest.is_empty() {
        let mut values = Deserializer::from_str(rest).into_iter::<&RawValue>();
        let Some(value) = values.next() else { break };
        let value = value.map_err(|error| lines.bad_json(rest, &error))?;
        for record in serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]) {
            let json: Value =
                serde_json::from_str(record.get()).map_err(|error| lines.bad_json(record.get(), &error))?;
            let line = lines.line_of(record.get());
            let timing = perf_metrics::timing(&json, tolerance).or_else(|| reply::from_event(&json));
            on_record(line, timing.ok_or_else(|| DumpError { line, reason: NOT_A_RECORD.to_owned() })?);
        }
        rest = skip_separators(&rest[values.byte_offset()..]);
    }
    Ok(())
}

const NOT_A_RECORD: &str = "this is not a timing record; expected an item of TensorRT-LLM's /perf_metrics, or the \
                         last event of a reply from llama.cpp, Ollama or vLLM";

/// Skips what editors and concatenated files leave between records: white space, commas, byte order marks,
/// end-of-file and record separator characters, comment lines and Markdown fences.
fn skip_separators(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| {
            c.is_whitespace() || matches!(c, ',' | '\u{feff}' | '\u{1a}' | '\u{1e}')
        });
        if !["#", "//", "```"].iter().any(|comment| text.starts_with(comment)) {
            return text;
        }
        text = text.split_once('\n').map_or("", |(_, rest)| rest);
    }
}

/// Finds the line numbers of slices of `text`, which must be given in order.
struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl LineCounter<'_> {
    fn line_of(&mut self, part: &str) -> usize {
        let offset = part.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        self.line += self.text.get(self.offset..offset).map_or(0, |skipped| skipped.matches('\n').count());
        self.offset = offset;
        self.line
    }

    fn bad_json(&mut self, part: &str, error: &serde_json::Error) -> DumpError {
        let start = self.line_of(part);
        if error.is_eof() {
            return DumpError { line: start, reason: "the JSON that starts here is cut off".to_owned() };
        }
        let message = error.to_string();
        let what = message.split(" at line ").next().unwrap_or_default();
        let line = start + error.line().saturating_sub(1);
        // In JSON Lines, the parser notices a truncated line only at the start of the next one. Report the truncated
        // line.
        if line > start && error.column() <= 1 && part.starts_with('{') {
            return DumpError { line: start, reason: format!("not valid JSON: {what} before line {line}") };
        }
        let text = part.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let near = text
            [text.floor_char_boundary(error.column().saturating_sub(EXCERPT_BYTES_BEFORE_ERROR))..]
            .trim();
        DumpError {
            line,
            reason: format!("not valid JSON: {what}, near `{}`", excerpt(near, MAX_EXCERPT_CHARS)),
        }
    }
}
