//! Splits delimited text into records, each with its line and its text as the file has it.

use std::io::{self, Read};

use csv::{Reader, ReaderBuilder, StringRecord};

use super::error::ReadError;
use super::limits::{check_row_size, check_row_values};
use super::text::{Text, count_lines};

/// The parser is given this much at a time, and this much after a record can be looked at.
const BUFFER_BYTES: usize = 64 << 10;
/// A record with fewer cells than this is not worth a check.
const MIN_CHECKED_CELLS: u64 = 1 << 20;

pub fn reader<R: Read>(source: R, delimiter: u8) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(source)
}

/// One record's place in the file.
pub struct Record<'a> {
    pub line: u32,
    pub text: &'a str,
    /// The start of what follows it.
    pub following: &'a str,
}

pub struct Records<'a> {
    reader: Reader<Source<'a>>,
    /// The length of the record that was returned last.
    last_record_bytes: usize,
}

/// Feeds the parser, and keeps the text's position at the start of the current record.
struct Source<'a> {
    text: &'a mut Text,
    delimiter: u8,
    /// How much after the position the parser has been given, and about how many cells that holds.
    fed_bytes: usize,
    fed_cells: u64,
    error: Option<ReadError>,
}

impl Source<'_> {
    fn feed(&mut self, buffer: &mut [u8]) -> Result<usize, ReadError> {
        if self.fed_bytes == self.text.rest().len() {
            self.text.extend_row()?;
        }
        let unfed = &self.text.rest().as_bytes()[self.fed_bytes..];
        let count = unfed.len().min(buffer.len());
        buffer[..count].copy_from_slice(&unfed[..count]);
        self.fed_bytes += count;
        // The parser would build all cells of an endless record before returning it.
        if self.fed_bytes > BUFFER_BYTES {
            self.fed_cells += memchr::memchr_iter(self.delimiter, &buffer[..count]).count() as u64;
            let check = || check_row_values(self.fed_cells + BUFFER_BYTES as u64);
            if self.fed_cells > MIN_CHECKED_CELLS {
                check().map_err(|what| ReadError::at_line(self.text.line(), what))?;
            }
        }
        Ok(count)
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.feed(buffer).map_err(|error| io::Error::other(self.error.insert(error).message.clone()))
    }
}

impl<'a> Records<'a> {
    pub fn new(text: &'a mut Text, delimiter: u8) -> Self {
        let source = Source { text, delimiter, fed_bytes: 0, fed_cells: 0, error: None };
        Self { reader: reader(source, delimiter), last_record_bytes: 0 }
    }

    /// Reads the next record into `cells`.
    pub fn next(&mut self, cells: &mut StringRecord) -> Result<Option<Record<'_>>, ReadError> {
        let source = self.reader.get_mut();
        source.text.advance(self.last_record_bytes);
        (source.fed_bytes, source.fed_cells) = (source.fed_bytes - self.last_record_bytes, 0);
        let start = self.reader.position().byte();
        let read = self.reader.read_record(cells);
        self.last_record_bytes = (self.reader.position().byte() - start) as usize;
        let Source { text, error, .. } = self.reader.get_mut();
        let first_line = text.line();
        let has_record = read.map_err(|cause| {
            error.take().unwrap_or_else(|| ReadError::at_line(first_line, cause.to_string()))
        })?;
        let rest = text.at_least(self.last_record_bytes + BUFFER_BYTES)?;
        let (text, following) = rest.split_at_checked(self.last_record_bytes).unwrap_or_default();
        let blank_lines = &text.as_bytes()[..text.len() - text.trim_start_matches('\n').len()];
        let line = first_line.saturating_add(count_lines(blank_lines));
        check_row_size(line, text)?;
        if text.trim().contains('\n') && text.matches('"').count() % 2 == 1 {
            return Err(ReadError::at_line(line, "a quote opens here and is never closed".into()));
        }
        Ok(has_record.then_some(Record { line, text, following }))
    }
}
