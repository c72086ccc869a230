//! Folders that format 1 wrote must open for ever.
//!
//! `TOKOMETER_WRITE_FIXTURES=1` writes them anew. That is for a new format, under a new name.

use std::path::{Path, PathBuf};

use crate::sample;

fn fixture(name: &str, make: fn(&Path)) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1").join(name);
    if std::env::var_os("TOKOMETER_WRITE_FIXTURES").is_some() {
        std::fs::remove_dir_all(&folder).ok();
        sample::crashed(&folder, &sample::entries());
        make(&folder);
    }
    folder
}

#[test]
fn a_journal_of_format_1_opens() {
    assert_eq!(sample::read(&fixture("crashed", |_| ())), sample::entries());
}

#[test]
fn parquet_files_of_format_1_open() {
    assert_eq!(sample::read(&fixture("sealed", sample::seal)), sample::entries());
}
