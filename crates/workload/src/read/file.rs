//! Reads one file in a single pass, with the reader of its container.

use std::path::Path;

use csv::StringRecord;
use encoding_rs::WINDOWS_1252;
use serde_json::json;

use super::content::{self, FileContent};
use super::error::ReadError;
use super::format::Format;
use super::json::{self, JsonRows};
use super::limits::FileLimits;
use super::records::Records;
use super::table::TableBuilder;
use super::text::Text;
use super::{delimited, parquet, private_logs};

/// How a text file holds its rows.
enum Container {
    Json,
    Delimited(u8),
    /// One prompt a line.
    Lines,
}

/// Adds the rows of the file at `path`, which has the index `file`, to `table`.
pub fn read(path: &Path, file: u32, table: &mut TableBuilder) -> Result<(), ReadError> {
    let (content, limits) = content::open(path)?;
    table.start_file(file, limits);
    let mut text = match content {
        FileContent::Parquet(file) => return parquet::read(file, limits, table),
        FileContent::Text(text) => text,
    };
    // Building millions of rows only to refuse the file would take long, so those of a suspect one are counted first.
    if content::is_highly_compressed(path, limits)?
        && let (FileContent::Text(mut copy), _) = content::open(path)?
    {
        let container = find_container(&mut copy, path, table)?;
        limits.check_rows(count_rows(&mut copy, &container, limits))?;
    }
    match find_container(&mut text, path, table)? {
        Container::Json => read_json(&mut text, table)?,
        Container::Delimited(delimiter) => delimited::read(&mut text, delimiter, table)?,
        Container::Lines => {
            table.fallback_format = Format::Text;
            while let Some(length) = next_line(&mut text)? {
                table.add_value(text.line(), &json!(text.rest()[..length].trim()))?;
                text.advance(length);
            }
        }
    }
    if text.encoding() == WINDOWS_1252 {
        table.note("it is not UTF-8, so it is read as Windows-1252.".into());
    }
    Ok(())
}

/// Moves past any title to where the rows or their header start.
fn find_container(text: &mut Text, path: &Path, table: &mut TableBuilder) -> Result<Container, ReadError> {
    let extension = &content::extension(path);
    if let Some(format) = private_logs::format_of(text.head()?) {
        return table.set_private_format(format).map(|()| Container::Json);
    }
    if let Some(start) = json::start(text.head()?, extension) {
        json::skip_title(text, start).into_iter().for_each(|notice| table.note(notice));
        return Ok(Container::Json);
    }
    let Some(header) = delimited::header(text.rest(), extension, table.field_map())? else {
        return Ok(Container::Lines);
    };
    text.advance(header.offset);
    Ok(Container::Delimited(header.delimiter))
}

/// Moves to the next line that is not blank, and returns its length.
fn next_line(text: &mut Text) -> Result<Option<usize>, ReadError> {
    text.skip(char::is_whitespace)?.map(|_| text.line_length()).transpose()
}

fn read_json(text: &mut Text, table: &mut TableBuilder) -> Result<(), ReadError> {
    let mut rows = JsonRows::new(text);
    loop {
        let row = match rows.next() {
            Ok(Some(row)) => row,
            Ok(None) => return Ok(()),
            Err(error) => {
                let origin = table.origin(rows.skip_line().filter(|_| table.is_private_log()).ok_or(error)?);
                table.left_out.damaged.add(origin);
                continue;
            }
        };
        if row.number.is_some() {
            table.fallback_format = Format::Json;
        }
        // JavaScript cuts text in the middle of a character, and writes the half as an escape.
        let value = if table.is_private_log() { row.parse_without_surrogates() } else { row.parse() }?;
        // A whole document may be on one line, so an error also gives the row's number.
        table.add_value(row.line, &value).map_err(|mut error| {
            if let Some(number) = row.number.filter(|_| !row.is_alone) {
                error.message += &format!(" (row {number})");
            }
            error
        })?;
    }
}

/// Counts rows until they are past the limit, or until an error, which reading them will report.
fn count_rows(text: &mut Text, container: &Container, limits: FileLimits) -> u64 {
    let count = |has_next: &mut dyn FnMut() -> bool| {
        (0..=limits.max_rows()).take_while(|_| has_next()).count() as u64
    };
    match container {
        Container::Json => {
            let mut rows = JsonRows::new(text);
            count(&mut || matches!(rows.next(), Ok(Some(_))))
        }
        Container::Delimited(delimiter) => {
            let (mut records, mut cells) = (Records::new(text, *delimiter), StringRecord::new());
            let mut has_next = || matches!(records.next(&mut cells), Ok(Some(_)));
            // The first record is the header.
            if has_next() { count(&mut has_next) } else { 0 }
        }
        Container::Lines => {
            count(&mut || next_line(text).ok().flatten().map(|length| text.advance(length)).is_some())
        }
    }
}
