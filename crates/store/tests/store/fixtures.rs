//! Folders that earlier versions wrote must open for ever.
//!
//! The fixtures stand for files on users' disks, so they are never written again. A new format gets a new folder.

use std::fs;
use std::path::{Path, PathBuf};

use record::Entry;
use tempfile::{TempDir, tempdir};
use tokometer_store::Records;

use crate::support::{self, file_names};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/data").join(name)
}

/// The code under test gets only a copy, so that not even a bug in it can change a fixture.
fn copy_of(name: &str) -> TempDir {
    let copy = tempdir().unwrap();
    for file in files_under(&fixture(name)) {
        let target = copy.path().join(file.strip_prefix(fixture(name)).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
    copy
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    file_names(path).iter().flat_map(|name| files_under(&path.join(name))).collect()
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

/// Its first segment held the first five entries, a provisional record, and a large request that filled it.
#[test]
fn a_journal_with_a_part_and_a_checkpoint_opens() {
    let (mut expected, mut large) = (support::entries(), support::reply(8, 1));
    large.request.reply_id = Some("x".repeat(8 << 20));
    expected.insert(5, Entry::Request(large));
    expected.insert(10, Entry::Request(support::reply(7, 4)));
    assert!(support::read(copy_of("format-4/crashed").path()) == expected);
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
        ("format-4/crashed/journal.bin", 0x86047f0d),
        ("format-4/crashed/journal.segments/000000/chunks.parquet", 0x93e5242f),
        ("format-4/crashed/journal.segments/000000/requests.parquet", 0x4ba1b302),
        ("format-4/crashed/journal.segments/000000/server.parquet", 0xf0a31c38),
        ("format-4/crashed/journal.segments/000000/timings.parquet", 0x1805b193),
        ("format-4/crashed/journal.segments/000001.bin", 0xed170a94),
        ("format-4/crashed/journal.segments/checkpoint", 0x20804121),
        ("format-4/crashed/run.json", 0xbf430501),
    ];
    for (name, checksum) in checksums {
        assert_eq!(crc32fast::hash(&fs::read(fixture(name)).unwrap()), checksum, "{name}");
    }
    let folders = ["format-1/crashed", "format-1/sealed", "format-2/crashed", "format-4/crashed"];
    let file_count: usize = folders.iter().map(|folder| files_under(&fixture(folder)).len()).sum();
    assert_eq!(file_count, checksums.len(), "a file was added to a fixture");
}
