//! Reads JSON: an array of rows, an object that holds such an array, or one row after another.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::error::ReadError;
use super::format::Format;
use super::limits::{check_json_values, check_row_size};
use super::lines::{CODE_FENCE, LineCounter};
use super::table::TableBuilder;

/// The keys under which a document keeps its rows.
const ROW_LIST_KEYS: [&str; 5] = ["samples", "data", "rows", "requests", "prompts"];
/// How many lines are searched for the start of the JSON.
const MAX_TITLE_LINES: usize = 20;

/// Where the JSON starts, past any title or comment; `None` if the text is not JSON.
pub fn start(text: &str, extension: &str) -> Option<usize> {
    let has_json_extension = ["json", "jsonl", "ndjson"].contains(&extension);
    let mut offset = 0;
    for line in text.split_inclusive('\n').take(MAX_TITLE_LINES) {
        let mut chars = text[offset..].chars().filter(|c| !c.is_whitespace());
        // Prompts such as `[INST] …` open with a bracket too.
        if matches!((chars.next(), chars.next()), (Some('{'), Some('"')) | (Some('['), Some('{' | '"' | '[')))
        {
            return Some(offset);
        }
        if !is_comment(line) && (line.contains(['"', '{', '}']) || ["txt", "csv", "tsv"].contains(&extension))
        {
            break;
        }
        offset += line.len();
    }
    has_json_extension.then_some(0)
}

fn is_comment(line: &str) -> bool {
    ["#", "//", CODE_FENCE].iter().any(|prefix| line.trim_start().starts_with(prefix))
}

/// Adds the rows from `offset` on to `table`.
pub fn read(text: &str, offset: usize, table: &mut TableBuilder) -> Result<(), ReadError> {
    let mut lines = LineCounter::new(text);
    if let Some(title) = text[..offset].lines().find(|line| !line.trim().is_empty() && !is_comment(line)) {
        table.notices.push(format!("{:?} is taken for a title.", record::excerpt(title, 60)));
    }
    table.expect_rows(table.count_rows(documents(&text[offset..])), text.len() as u64)?;
    for (index, (rest, document)) in documents(&text[offset..]).enumerate() {
        let line = lines.at(text.len() - rest.len());
        let document = document.map_err(|error| syntax_error(rest, line, &error))?;
        let found = split_rows(document, index == 0, table)?;
        for (number, row) in (1..).zip(&found) {
            let line = lines.at(row.as_ptr().addr() - text.as_ptr().addr());
            check_row_size(line, row)?;
            check_json_values(row).map_err(|what| ReadError::at_line(line, what))?;
            let value: Value = serde_json::from_str(row).map_err(|error| syntax_error(row, line, &error))?;
            // A whole document may be on one line, so an error also gives the row's number.
            table.add_value(line, &value).map_err(|mut error| {
                if found.len() > 1 {
                    error.message += &format!(" (row {number})");
                }
                error
            })?;
        }
    }
    Ok(())
}

/// The top-level values of `text`, each with the text from its start on. They end after the first error.
fn documents(mut text: &str) -> impl Iterator<Item = (&str, serde_json::Result<&str>)> {
    std::iter::from_fn(move || {
        let is_separator = |c: char| c.is_whitespace() || c == ',';
        let mut rest = text.trim_start_matches(is_separator);
        while is_comment(rest) {
            rest = rest.split_once('\n').unwrap_or_default().1.trim_start_matches(is_separator);
        }
        let document = Deserializer::from_str(rest).into_iter::<&RawValue>().next()?.map(RawValue::get);
        text = document.as_ref().map_or("", |document| &rest[document.len()..]);
        Some((rest, document))
    })
}

/// The rows of one top-level value, as slices of it.
fn split_rows<'a>(
    document: &'a str,
    first: bool,
    table: &mut TableBuilder,
) -> Result<Vec<&'a str>, ReadError> {
    let is_list = |text: &&str| text.starts_with('[');
    let wrapped = || {
        let object: BTreeMap<String, &RawValue> = serde_json::from_str(document).ok()?;
        let known =
            object.iter().filter(|(key, _)| ROW_LIST_KEYS.contains(&key.to_ascii_lowercase().as_str()));
        known.map(|(_, inner)| inner.get()).find(is_list)
    };
    let Some(list) = Some(document).filter(is_list).or_else(|| first.then(wrapped)?) else {
        return Ok(vec![document]);
    };
    // `IgnoredAny` has no size, so this counts the items without storing them.
    let count = serde_json::from_str::<Vec<IgnoredAny>>(list).map_or(0, |items| items.len());
    table.expect_rows(count as u64, list.len() as u64)?;
    // A line that is an array of messages is one conversation, not a list of rows.
    let is_message = |item: &&RawValue| {
        check_json_values(item.get()).is_ok()
            && serde_json::from_str(item.get()).is_ok_and(|value: Value| super::messages::is_message(&value))
    };
    let items = serde_json::from_str::<Vec<&RawValue>>(list).ok();
    let Some(items) = items.filter(|items| !(is_list(&document) && items.first().is_some_and(is_message)))
    else {
        return Ok(vec![document]);
    };
    table.fallback_format = Format::Json;
    Ok(items.into_iter().map(RawValue::get).collect())
}

/// The error for invalid JSON in `text`, which starts on `line` of the file.
fn syntax_error(text: &str, line: u32, error: &serde_json::Error) -> ReadError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let cause = if cause.starts_with("recursion") { "values are nested more than 127 deep" } else { cause };
    // The parser notices an unclosed JSONL row only on the next line. Report the row's own line.
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let is_row = |line: Option<&str>| line.is_none_or(|line| line.starts_with("{\""));
    if error.line() > 1 && is_row(lines.next()) && is_row(lines.next()) && !text.contains("[\n{") {
        return ReadError::at_line(line, "this is not valid JSON: the row is cut short".into());
    }
    let line = line.saturating_add(error.line().saturating_sub(1) as u32);
    ReadError::at_line(line, format!("this is not valid JSON: {cause} (column {})", error.column()))
}
