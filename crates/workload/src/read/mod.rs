//! Reads workload files, whatever their format and however they were saved.
//!
//! `bytes` undoes compression and encoding. `json`, `delimited` and `columnar` each turn one kind of container
//! into records of named values. `fields` says what the names mean, and `rows` makes rows of the records.
//! `dropped` keeps the names of the fields that no row took.

mod bytes;
mod clock;
mod columnar;
mod date;
mod delimited;
mod dropped;
mod fields;
mod format;
mod json;
mod messages;
mod number;
mod pictures;
mod rows;
mod turn;
mod unit;

use std::path::Path;

use serde_json::json;

use self::bytes::Content;
pub use self::format::Format;
use self::rows::Rows;
use crate::row::Row;
use crate::{Error, Spec};

/// The most rows in one file.
pub const MAX_ROWS: u64 = 50_000_000;
/// The most bytes in one row of a text file.
const MAX_ROW_BYTES: usize = 128 << 20;

/// What is left around data that was copied from a chat or a README.
const FENCE: &str = "```";

/// A file's rows, in the order of their times, which start at zero. There is at least one.
pub struct Table {
    pub rows: Vec<Row>,
    pub format: Format,
    pub notices: Vec<String>,
}

/// What is wrong with a file, and on which line; 0 stands for the file as a whole.
struct Fault(u32, String);

pub fn file(path: &Path, spec: &Spec) -> Result<Table, Error> {
    let mut table = read(path, spec).map_err(|Fault(line, what)| match line {
        0 => Error::in_file(path, what),
        _ => Error(format!("{}:{line}: {what}", path.display())),
    })?;
    table.notices.iter_mut().for_each(|notice| *notice = format!("{}: {notice}", path.display()));
    Ok(table)
}

fn read(path: &Path, spec: &Spec) -> Result<Table, Fault> {
    let mut rows = Rows::new(spec, path.parent().unwrap_or(path));
    let extension = &extension(path);
    match bytes::load(path, &mut rows.notices)? {
        Content::Parquet(bytes) => columnar::read(bytes, &mut rows)?,
        Content::Text(text) => {
            if let Some(start) = json::start(&text, extension) {
                json::read(&text, start, &mut rows)?;
            } else if let Some(header) = delimited::header(&text, extension)? {
                delimited::read(&text, header, &mut rows)?;
            } else {
                rows.container = Format::Text;
                for (line, prompt) in (1..).zip(text.lines()).filter(|(_, prompt)| !prompt.trim().is_empty())
                {
                    check_size(line, prompt)?;
                    rows.add_value(line, &json!(prompt.trim()))?;
                }
            }
        }
    }
    rows.finish()
}

/// In lower case, and past any `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.to_string_lossy().to_ascii_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1.to_owned()
}

fn check_size(line: u32, row: &str) -> Result<(), Fault> {
    match row.len() > MAX_ROW_BYTES {
        true => Err(Fault(line, format!("a row may be at most {} MiB", MAX_ROW_BYTES >> 20))),
        false => Ok(()),
    }
}

/// Finds the lines of rising offsets in one pass.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: u32,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    fn at(&mut self, offset: usize) -> u32 {
        let passed = self.text.as_bytes().get(self.offset..offset).unwrap_or_default();
        self.line += memchr::memchr_iter(b'\n', passed).count() as u32;
        self.offset += passed.len();
        self.line
    }
}
