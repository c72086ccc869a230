//! Reads workload files, whatever their format and however they were saved.
//!
//! `content` decompresses and decodes the file. `json`, `delimited` and `parquet` each split one kind of
//! container into raw rows of named values. `fields` says what the names mean, and `table` checks the raw
//! rows and builds a [`Table`] of them. `field_notices` reports the fields that were ignored or altered.
//! `limits` says how large a file may be, and each reader checks that before it builds rows.

mod content;
mod date;
mod delimited;
mod error;
mod field_notices;
mod fields;
mod format;
mod images;
mod json;
mod limits;
mod lines;
mod messages;
mod number;
mod parquet;
mod parquet_size;
mod raw_row;
mod row_lengths;
mod table;
mod time_column;
mod total_row;
mod turn;
mod unit;

use std::path::Path;

use serde_json::json;

use self::content::FileContent;
use self::error::ReadError;
pub use self::format::Format;
pub use self::limits::MAX_ROWS;
use self::limits::check_row_size;
use self::table::{Table, TableBuilder};
use crate::{Error, Spec};

/// Reads and checks a whole file. Errors and notices start with its path.
pub fn file(path: &Path, spec: &Spec) -> Result<Table, Error> {
    let mut table = read(path, spec).map_err(|error| error.with_path(path))?;
    table.notices.iter_mut().for_each(|notice| *notice = format!("{}: {notice}", path.display()));
    Ok(table)
}

fn read(path: &Path, spec: &Spec) -> Result<Table, ReadError> {
    let mut table = TableBuilder::new(spec, path);
    let extension = &extension(path);
    match content::load(path, &mut table.notices)? {
        FileContent::Parquet(bytes) => parquet::read(bytes, &mut table)?,
        FileContent::Text(text) => {
            if let Some(start) = json::start(&text, extension) {
                json::read(&text, start, &mut table)?;
            } else if let Some(header) = delimited::header(&text, extension)? {
                delimited::read(&text, header, &mut table)?;
            } else {
                table.fallback_format = Format::Text;
                let prompts = (1..).zip(text.lines()).filter(|(_, prompt)| !prompt.trim().is_empty());
                table.expect_rows(table.count_rows(prompts.clone()), text.len() as u64)?;
                for (line, prompt) in prompts {
                    check_row_size(line, prompt)?;
                    table.add_value(line, &json!(prompt.trim()))?;
                }
            }
        }
    }
    table.finish()
}

/// The file's extension in lower case, ignoring a final `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.to_string_lossy().to_ascii_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1.to_owned()
}
