//! Reads workload files, whatever their format and however they were saved, in bounded memory.
//!
//! `content` decompresses a file and `text` decodes it. `json`, `delimited` and `parquet` each split one kind of
//! container into raw rows of named values, and `fields` says what the names mean. `table` gives each raw row to
//! `request_rows` or to a reader in `agents`. `collected` keeps the results on disk, joins the rows of each session
//! and sorts them. `field_notices` and `review` report what was ignored or altered. `audio` reads recordings, and
//! `transcripts` their reference texts.

mod agents;
mod audio;
mod collected;
mod content;
mod credentials;
mod date;
mod delimited;
mod error;
mod field_map;
mod field_notices;
mod fields;
mod file;
mod folder;
mod format;
mod images;
mod json;
mod limits;
mod links;
mod message_parts;
mod messages;
mod number;
mod parquet;
mod parquet_size;
mod piece;
mod plain_prompt;
mod private_logs;
mod raw_row;
mod records;
mod request_fields;
mod request_rows;
mod review;
mod row_lengths;
mod sorter;
mod table;
mod text;
mod time_column;
mod total_row;
mod transcripts;
mod turn;
mod unit;

use std::path::Path;

pub use self::audio::audio;
pub use self::content::extension;
use self::field_map::FieldMap;
pub use self::format::Format;
pub use self::review::Table;
use self::table::TableBuilder;
use crate::{Error, Spec};

/// Reads and checks a whole file, or the files of a folder. Errors and notices start with a path.
pub fn path(path: &Path, spec: &Spec) -> Result<Table, Error> {
    let field_map = FieldMap::new(&spec.fields).map_err(Error)?;
    let (files, notice) = match path.is_dir() {
        true => folder::files(path).map_err(|error| error.with_path(path, &[]))?,
        false => (vec![path.to_owned()], None),
    };
    let mut table = TableBuilder::new(spec, &field_map, &files, path.is_dir());
    for (index, file) in (0..).zip(&files) {
        file::read(file, index, &mut table).map_err(|error| error.with_path(file, &files))?;
    }
    let mut table = table.finish(path).map_err(|error| error.with_path(path, &files))?;
    table.notices.extend(notice.map(|notice| format!("{}: {notice}", path.display())));
    Ok(table)
}
