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

use std::path::{Path, PathBuf};

pub use self::audio::audio;
pub use self::content::extension;
use self::field_map::FieldMap;
pub use self::folder::{KINDS as FILE_KINDS, list as list_folder};
pub use self::format::Format;
pub use self::review::Table;
use self::table::TableBuilder;
use crate::hub::Dataset;
use crate::{Error, Spec};

/// A column such as `created_at` whose times span more than this tells when rows were written, and is no load.
const MAX_LIKELY_DAYS: f64 = 7.0;

/// Reads and checks a whole file, or the files of a folder or a dataset. Errors and notices start with a path.
pub fn path(path: &Path, spec: &Spec) -> Result<Table, Error> {
    let mut field_map = FieldMap::new(&spec.fields).map_err(Error)?;
    let (files, notice) = match path.is_dir() {
        _ if spec.source.is_dataset() => {
            Dataset::fetch(path, spec).map(|dataset| (dataset.files, Some(dataset.notice)))?
        }
        true => folder::files(path).map_err(|error| error.with_path(path, &[]))?,
        false => (vec![path.to_owned()], None),
    };
    field_map.takes_likely_times = !spec.shuffle;
    let first = read_files(path, &files, spec, &field_map);
    let (mut table, time_notice) = match field_map.likely_time_column.take() {
        None => (first?, None),
        Some(name) => match first.and_then(|table| check_span(table, spec)) {
            Ok(table) => (table, Some(format!("{name} is taken for each request's time."))),
            Err(Error(reason)) => {
                field_map.takes_likely_times = false;
                let notice = format!(
                    "{name} is not taken for the requests' times ({reason}); --field at={name} insists."
                );
                (read_files(path, &files, spec, &field_map)?, Some(notice))
            }
        },
    };
    table
        .notices
        .extend(notice.into_iter().chain(time_notice).map(|notice| format!("{}: {notice}", path.display())));
    Ok(table)
}

fn read_files(path: &Path, files: &[PathBuf], spec: &Spec, field_map: &FieldMap) -> Result<Table, Error> {
    let mut table = TableBuilder::new(spec, field_map, files, path.is_dir());
    for (index, file) in (0..).zip(files) {
        file::read(file, index, &mut table).map_err(|error| error.with_path(file, files))?;
    }
    table.finish(path).map_err(|error| error.with_path(path, files))
}

fn check_span(table: Table, spec: &Spec) -> Result<Table, Error> {
    let last = table.rows.at(table.rows.count() - 1, &mut Default::default());
    match last.unwrap_or_default().secs() / 86_400.0 {
        _ if spec.speed.is_some() || spec.window.is_some() => Ok(table),
        0.0 => Err(Error("they are all the same".into())),
        days if days > MAX_LIKELY_DAYS => Err(Error(format!("they span {days:.0} days"))),
        _ => Ok(table),
    }
}
