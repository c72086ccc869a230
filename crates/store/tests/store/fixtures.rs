//! Folders that earlier versions wrote must open for ever.
//!
//! The fixtures stand for files on users' disks, so they are never written again. A new format gets a new folder.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::{TempDir, tempdir};
use tokometer_store::Records;

use crate::support::{self, file_names};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/data").join(name)
}

/// The code under test gets only a copy, so that not even a bug in it can change a fixture.
fn copy_of(name: &str) -> TempDir {
    let copy = tempdir().unwrap();
    for file in file_names(&fixture(name)) {
        fs::copy(fixture(name).join(&file), copy.path().join(&file)).unwrap();
    }
    copy
}

#[track_caller]
fn assert_opens_whole(name: &str) {
    let folder = copy_of(name);
    let mut records = Records::open(folder.path()).unwrap();
    assert_eq!(support::drain(&mut records), support::entries());
    assert_eq!(records.notices(), [""; 0]);
}

#[test]
fn a_journal_of_format_1_opens() {
    assert_opens_whole("format-1/crashed");
}

#[test]
fn parquet_files_of_format_1_open() {
    assert_opens_whole("format-1/sealed");
}

#[test]
fn a_journal_of_format_2_opens() {
    assert_opens_whole("format-2/crashed");
}

#[test]
fn the_fixtures_are_unchanged() {
    let checksums = [
        ("format-1/crashed/journal.bin", 0xef4d38f5),
        ("format-1/crashed/run.json", 0xbf430501),
        ("format-1/sealed/chunks.parquet", 0x603de612),
        ("format-1/sealed/requests.parquet", 0xa14fbe15),
        ("format-1/sealed/run.json", 0xdde72132),
        ("format-1/sealed/server.parquet", 0x13a9821e),
        ("format-1/sealed/timings.parquet", 0xd9fb90e6),
        ("format-2/crashed/journal.bin", 0xabdb27ec),
        ("format-2/crashed/run.json", 0xbf430501),
    ];
    for (name, checksum) in checksums {
        assert_eq!(crc32fast::hash(&fs::read(fixture(name)).unwrap()), checksum, "{name}");
    }
    let folders = ["format-1/crashed", "format-1/sealed", "format-2/crashed"];
    let file_count: usize = folders.iter().map(|folder| file_names(&fixture(folder)).len()).sum();
    assert_eq!(file_count, checksums.len(), "a file was added to a fixture");
}
