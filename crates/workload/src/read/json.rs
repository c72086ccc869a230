//! Splits JSON into rows: an array of rows, an object that holds such an array, or one row after another.

use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::error::ReadError;
use super::fields::member;
use super::limits::{check_json_values, check_row_size};
use super::messages::is_message;
use super::text::{CODE_FENCE, Text};

/// The keys under which a document keeps its rows.
const ROW_LIST_KEYS: [&str; 5] = ["samples", "data", "rows", "requests", "prompts"];
/// How many lines are searched for the start of the JSON.
const MAX_TITLE_LINES: usize = 20;
/// How much text around a syntax error is looked at to explain it.
const ERROR_CONTEXT_BYTES: usize = 1 << 20;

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

/// Moves past the `bytes` before the JSON, and returns the notice for a title among them.
pub fn skip_title(text: &mut Text, bytes: usize) -> Option<String> {
    let title = text.rest()[..bytes].lines().find(|line| !line.trim().is_empty() && !is_comment(line));
    let notice = title.map(|title| format!("{:?} is taken for a title.", record::excerpt(title, 60)));
    text.advance(bytes);
    notice
}

/// One row, not yet parsed.
pub struct JsonRow<'a> {
    pub line: u32,
    json: &'a str,
    /// Its number in a list of rows, from 1.
    pub number: Option<u64>,
    /// It is the only row of its list.
    pub is_alone: bool,
}

impl<'a> JsonRow<'a> {
    pub fn of_line(json: &'a str) -> Self {
        Self { line: 1, json, number: None, is_alone: false }
    }

    pub fn parse(&self) -> Result<Value, ReadError> {
        check_json_values(self.json).map_err(|what| ReadError::at_line(self.line, what))?;
        serde_json::from_str(self.json).map_err(|error| syntax_error(self.json, self.line, 0, &error))
    }

    /// Parses it with every escape of a surrogate spoiled, for a reader that uses no text.
    pub fn parse_without_surrogates(&self) -> Result<Value, ReadError> {
        JsonRow { json: &self.json.replace("\\ud", "\\u0").replace("\\uD", "\\u0"), ..*self }.parse()
    }
}

/// The rows of a text, one at a time.
pub struct JsonRows<'a> {
    text: &'a mut Text,
    /// The length of the row that was returned last.
    last_row_bytes: usize,
    is_at_start: bool,
    /// The list that the position is in.
    list: Option<List>,
}

struct List {
    rows: u64,
    is_in_object: bool,
}

impl<'a> JsonRows<'a> {
    pub fn new(text: &'a mut Text) -> Self {
        Self { text, last_row_bytes: 0, is_at_start: true, list: None }
    }

    pub fn next(&mut self) -> Result<Option<JsonRow<'_>>, ReadError> {
        self.text.advance(std::mem::take(&mut self.last_row_bytes));
        while !self.is_at_list_item()? {
            if !self.skip_to_document()? {
                return Ok(None);
            }
            if !self.enter_list()? {
                break;
            }
        }
        self.last_row_bytes = self.value_end(0)?;
        let (json, after) = self.text.rest().split_at(self.last_row_bytes);
        check_row_size(self.text.line(), json)?;
        let number = self.list.as_ref().map(|list| list.rows);
        let is_alone = number == Some(1) && !after.trim_start().starts_with(',');
        Ok(Some(JsonRow { line: self.text.line(), json, number, is_alone }))
    }

    /// Leaves out the line on which [`next`](Self::next) failed, and returns its number if that was possible.
    pub fn skip_line(&mut self) -> Option<u32> {
        let line = self.text.line();
        let length = self.text.line_length().ok().filter(|&length| length > 0 && self.list.is_none());
        length.map(|length| self.text.advance(length)).map(|()| line)
    }

    /// Moves to the next item of the list, or past the list's end.
    fn is_at_list_item(&mut self) -> Result<bool, ReadError> {
        let Some(list) = &mut self.list else { return Ok(false) };
        match (self.text.skip(char::is_whitespace)?, list.rows) {
            (Some(']'), _) => self.text.advance(1),
            (Some(','), 1..) | (Some(_), 0) => {
                self.text.advance(usize::from(list.rows > 0));
                list.rows += 1;
                return self.text.skip(char::is_whitespace).map(|_| true);
            }
            _ => return Err(self.expected("`,` or `]`")),
        }
        if self.list.take().is_some_and(|list| list.is_in_object) {
            // The object's further keys and values.
            while self.text.skip(char::is_whitespace)? != Some('}') {
                if !self.text.rest().starts_with([',', ':']) {
                    return Err(self.expected("`,` or `}`"));
                }
                self.text.advance(1);
                let end = self.value_end(0)?;
                self.text.advance(end);
            }
            self.text.advance(1);
        }
        Ok(false)
    }

    /// Moves to the next top-level value, and returns whether there is one.
    fn skip_to_document(&mut self) -> Result<bool, ReadError> {
        while self.text.skip(|c| c.is_whitespace() || c == ',')?.is_some() {
            if !is_comment(self.text.at_least(CODE_FENCE.len())?) {
                return Ok(true);
            }
            let length = self.text.line_length()?;
            self.text.advance(length);
        }
        Ok(false)
    }

    /// Moves into the top-level value if it is a list of rows, or if it is the first and holds such a list.
    fn enter_list(&mut self) -> Result<bool, ReadError> {
        let is_in_object = std::mem::take(&mut self.is_at_start) && self.text.rest().starts_with('{');
        let bracket = match is_in_object {
            true => self.find_wrapped_list(),
            false => self.text.rest().starts_with('[').then_some(0),
        };
        let Some(bracket) = bracket else { return Ok(false) };
        let end = self.value_end(bracket + 1).ok();
        let first =
            end.map(|end| &self.text.rest()[bracket + 1..end]).filter(|json| check_json_values(json).is_ok());
        let first: Value = first.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let has = |word| member(&first, &[word]).is_some();
        // An array of messages is one conversation, and the requests of a Weka trace are one session.
        let is_one_row = match is_in_object {
            true => has("t") && (has("in") || has("requests")),
            false => is_message(&first) && !has("conversationid"),
        };
        if !is_one_row {
            self.text.advance(bracket + 1);
            self.list = Some(List { rows: 0, is_in_object });
        }
        Ok(!is_one_row)
    }

    /// The offset of the first list under one of [`ROW_LIST_KEYS`] in the object at the position. An object that is
    /// not valid has none, and gets its error when it is read as a row.
    fn find_wrapped_list(&mut self) -> Option<usize> {
        let mut offset = 1;
        loop {
            let key_end = self.value_end(offset).ok()?;
            let key: String = serde_json::from_str(&self.text.rest()[offset..key_end]).ok()?;
            offset = self.after_mark(key_end, ':')?;
            if ROW_LIST_KEYS.contains(&key.to_ascii_lowercase().as_str())
                && let Some(after) = self.after_mark(offset, '[')
            {
                return Some(after - 1);
            }
            let end = self.value_end(offset).ok()?;
            offset = self.after_mark(end, ',')?;
        }
    }

    /// The offset after `mark`, if that is the first character after `offset` that is not a space.
    fn after_mark(&mut self, offset: usize, mark: char) -> Option<usize> {
        while self.text.rest()[offset..].trim_start().is_empty() && self.text.extend_row().ok()? {}
        let rest = self.text.rest();
        rest[offset..].trim_start().strip_prefix(mark).map(|after| rest.len() - after.len())
    }

    /// The offset of the end of the value that follows `offset`.
    fn value_end(&mut self, offset: usize) -> Result<usize, ReadError> {
        loop {
            let rest = &self.text.rest()[offset..];
            let mut values = Deserializer::from_str(rest).into_iter::<&RawValue>();
            let parsed = values.next().map(|value| value.map(|_| values.byte_offset()));
            // A number at the end of what has been read may go on.
            let is_cut = match &parsed {
                Some(Ok(end)) => *end == rest.len() && !rest.ends_with(['}', ']', '"']),
                Some(Err(error)) => {
                    error.is_eof() || rest.ends_with(['.', 'e', 'E', '+', '-']) && ends_at(rest, error)
                }
                None => true,
            };
            if is_cut {
                check_json_values(rest).map_err(|what| ReadError::at_line(self.text.line(), what))?;
            }
            if is_cut && self.text.extend_row()? {
                continue;
            }
            return match parsed {
                Some(Ok(end)) => Ok(offset + end),
                Some(Err(error)) => {
                    let (line, column) = (self.text.line(), self.text.column());
                    Err(syntax_error(self.text.at_least(ERROR_CONTEXT_BYTES)?, line, column, &error))
                }
                None => Err(self.expected("a value")),
            };
        }
    }

    fn expected(&self, what: &str) -> ReadError {
        let cause = match self.text.rest().trim().is_empty() {
            true => "the file is cut short".into(),
            false => format!("expected {what} (column {})", self.text.column() + 1),
        };
        ReadError::at_line(self.text.line(), format!("this is not valid JSON: {cause}"))
    }
}

/// Whether `error` lies at the very end of `text`. The parser takes a number that is cut short for an invalid one.
fn ends_at(text: &str, error: &serde_json::Error) -> bool {
    text.lines()
        .enumerate()
        .last()
        .is_some_and(|(index, line)| error.line() == index + 1 && error.column() >= line.len())
}

/// The error for invalid JSON in `text`, which starts on `line` of the file, after `column` bytes.
fn syntax_error(text: &str, line: u32, column: usize, error: &serde_json::Error) -> ReadError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let cause = if cause.starts_with("recursion") { "values are nested more than 127 deep" } else { cause };
    // The parser notices an unclosed JSONL row only on the next line. Report the row's own line.
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let is_row = |line: Option<&str>| line.is_none_or(|line| line.starts_with("{\""));
    if error.line() > 1 && is_row(lines.next()) && is_row(lines.next()) && !text.contains("[\n{") {
        return ReadError::at_line(line, "this is not valid JSON: the row is cut short".into());
    }
    let column = error.column() + if error.line() == 1 { column } else { 0 };
    let line = line.saturating_add(error.line().saturating_sub(1) as u32);
    ReadError::at_line(line, format!("this is not valid JSON: {cause} (column {column})"))
}
