//! Finds the results in a JSON or JSONL file.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use super::lenient_json::{elements, non_finite_to_null, parse_summary};
use crate::collected::{Collected, Tool};
use crate::error::{Context, Error, Result, check_format};
use crate::{text, tools};

/// After this many errors in a row, the rest of a file is not read.
const MAX_CONSECUTIVE_ERRORS: usize = 3;

/// What a file turned out to hold.
pub enum Contents {
    Results {
        /// Each run in the file, or what is wrong with it.
        runs: Vec<Result<Collected>>,
        /// The tools that also wrote to the file, and whose results are not read.
        skipped: BTreeSet<&'static str>,
    },
    /// AIPerf's per-request records, whose run is read from another file.
    AiperfRequests,
    /// JSON that is no result of a known tool.
    Unrelated,
}

/// Reads every document in a file: a single one, a list of them, or several one after another.
pub fn read(location: &Path) -> Result<Contents> {
    let text = non_finite_to_null(text::read(location)?);
    let (mut runs, mut skipped) = (Vec::new(), BTreeSet::new());
    let (mut start, mut line) = (0, 1);
    while let Some(rest) = text.get(start..).filter(|rest| !rest.trim().is_empty()) {
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let length = match stream.next() {
            Some(Ok(raw)) => {
                for document in elements(raw) {
                    let document = parse_summary(document, 0);
                    if let Some(tool) = tools::unsupported_tool(&document) {
                        skipped.insert(tool);
                        continue;
                    }
                    match recognise(location, &document) {
                        Some(run) => runs.push(run),
                        None if !runs.is_empty() => {
                            runs.push(Err(Error::new(location, "also holds something that is no result")))
                        }
                        None if tools::is_aiperf_request_record(&document) => {
                            return Ok(Contents::AiperfRequests);
                        }
                        None => return Ok(Contents::Unrelated),
                    }
                }
                stream.byte_offset()
            }
            Some(Err(error)) => {
                let blank = rest.len() - rest.trim_start().len();
                let next_document = end_of_json_line(rest, blank);
                let lines_before_error = match next_document {
                    Some(_) => rest[..blank].matches('\n').count(),
                    None => error.line().saturating_sub(1),
                };
                runs.push(Err(syntax_error(location, line + lines_before_error, &error)));
                let errors = runs.iter().rev().take_while(|run| run.is_err()).count();
                next_document.filter(|_| errors < MAX_CONSECUTIVE_ERRORS).unwrap_or(rest.len())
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

/// The end of the line that starts at `start`, if another JSON object follows it. Tools append a line for each
/// result, so reading can resume there after a damaged one.
fn end_of_json_line(text: &str, start: usize) -> Option<usize> {
    let end = start + text[start..].find('\n')?;
    text[end..].trim_start_matches(['\r', '\n']).starts_with("{\"").then_some(end)
}

/// An error at `FILE:LINE`. The parser's own position is removed, as it counts from the start of the document.
fn syntax_error(location: &Path, line: usize, error: &serde_json::Error) -> Error {
    let location = format!("{}:{line}", location.display());
    let reason = if error.is_eof() {
        "is cut short".into()
    } else {
        format!("is not valid JSON: {}", error.to_string().split(" at line ").next().unwrap_or_default())
    };
    Error::new(Path::new(&location), reason)
}

/// The run in one of our summaries or in another tool's result; `None` for any other document.
fn recognise(location: &Path, document: &Value) -> Option<Result<Collected>> {
    let format = document["format"]
        .as_u64()
        .filter(|_| document.get("stages").is_some() || document.get("run_id").is_some());
    let run = match format {
        // Only `run.json` has a salt. It has a format and stages too, but no figures.
        Some(_) if document.get("salt").is_some() => return None,
        Some(format) => check_format(location, format).and_then(|()| {
            let summary = serde::Deserialize::deserialize(document)
                .context(location, "is a damaged Tokometer summary")?;
            Ok(Collected { summary, ..Collected::new(Tool::Tokometer) })
        }),
        None => tools::read(document)?.context(location, "is a result that cannot be used"),
    };
    Some(run.map(|run| Collected { source: location.to_owned(), ..run }))
}
