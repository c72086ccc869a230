//! JSON as an array of rows, as an object that holds such an array, or as one row after another.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::rows::Rows;
use super::{FENCE, Fault, Format, Lines, check_size};

/// The keys under which a document keeps its rows.
const WRAPPERS: [&str; 5] = ["samples", "data", "rows", "requests", "prompts"];
const MOST_TITLE_LINES: usize = 20;

/// Where the JSON starts, past any title or comment; `None` if the text is not JSON.
pub fn start(text: &str, extension: &str) -> Option<usize> {
    let named = ["json", "jsonl", "ndjson"].contains(&extension);
    let mut offset = 0;
    for line in text.split_inclusive('\n').take(MOST_TITLE_LINES) {
        let mut marks = text[offset..].chars().filter(|c| !c.is_whitespace());
        // Prompts such as `[INST] …` open with a bracket too.
        if matches!((marks.next(), marks.next()), (Some('{'), Some('"')) | (Some('['), Some('{' | '"' | '[')))
        {
            return Some(offset);
        }
        if !is_comment(line) && (line.contains(['"', '{', '}']) || ["txt", "csv", "tsv"].contains(&extension))
        {
            break;
        }
        offset += line.len();
    }
    named.then_some(0)
}

fn is_comment(line: &str) -> bool {
    ["#", "//", FENCE].iter().any(|mark| line.trim_start().starts_with(mark))
}

pub fn read(text: &str, mut offset: usize, rows: &mut Rows) -> Result<(), Fault> {
    let mut lines = Lines::new(text);
    if let Some(title) = text[..offset].lines().find(|line| !line.trim().is_empty() && !is_comment(line)) {
        rows.notices.push(format!("{:?} is taken for a title.", record::excerpt(title, 60)));
    }
    let mut first = true;
    loop {
        let rest = text[offset..].trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        offset = text.len() - rest.len();
        if is_comment(rest) {
            offset += rest.find('\n').unwrap_or(rest.len());
            continue;
        }
        let line = lines.at(offset);
        let Some(document) = Deserializer::from_str(rest).into_iter::<&RawValue>().next() else {
            return Ok(());
        };
        let document = document.map_err(|error| broken(rest, line, &error))?.get();
        offset += document.len();
        let found = unwrap(document, std::mem::take(&mut first), rows);
        for (number, row) in (1..).zip(&found) {
            let line = lines.at(row.as_ptr().addr() - text.as_ptr().addr());
            check_size(line, row)?;
            let value: Value = serde_json::from_str(row).map_err(|error| broken(row, line, &error))?;
            // A whole document may be on one line.
            rows.add_value(line, &value).map_err(|Fault(line, what)| {
                Fault(line, if found.len() > 1 { format!("{what} (row {number})") } else { what })
            })?;
        }
    }
}

/// The rows of one top-level value, as slices of it.
fn unwrap<'a>(document: &'a str, first: bool, rows: &mut Rows) -> Vec<&'a str> {
    let list = |text| serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let wrapped = || {
        let object: BTreeMap<String, &RawValue> = serde_json::from_str(document).ok()?;
        let mut known =
            object.iter().filter(|(key, _)| WRAPPERS.contains(&key.to_ascii_lowercase().as_str()));
        known.find_map(|(_, inner)| list(inner.get()))
    };
    // A line that is an array of messages is one conversation, not a list of rows.
    let is_message = |item: &&RawValue| {
        serde_json::from_str(item.get()).is_ok_and(|value: Value| super::messages::is_message(&value))
    };
    let items = match document.starts_with('[') {
        true => list(document).filter(|items| !items.first().is_some_and(is_message)),
        false => first.then(wrapped).flatten(),
    };
    let Some(items) = items else { return vec![document] };
    rows.container = Format::Json;
    items.into_iter().map(RawValue::get).collect()
}

/// `text` starts on `line`.
fn broken(text: &str, line: u32, error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let cause = if cause.starts_with("recursion") { "values are nested more than 127 deep" } else { cause };
    // A row of JSONL that is left open only shows on the next line, but the fault is in its own.
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let is_row = |line: Option<&str>| line.is_none_or(|line| line.starts_with("{\""));
    if error.line() > 1 && is_row(lines.next()) && is_row(lines.next()) && !text.contains("[\n{") {
        return Fault(line, "this is not valid JSON: the row is cut short".into());
    }
    let line = line.saturating_add(error.line().saturating_sub(1) as u32);
    Fault(line, format!("this is not valid JSON: {cause} (column {})", error.column()))
}
