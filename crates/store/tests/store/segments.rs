//! A long run's journal, whose segments are replaced by Parquet parts while it is written.

use std::fs;
use std::path::Path;

use record::{Entry, Nanos, Outcome};
use tempfile::{TempDir, tempdir};
use tokometer_store::{Records, RunFolder};

use crate::support::{self, drain, file_names, read, seal};

const SEALED: [&str; 5] =
    ["chunks.parquet", "requests.parquet", "run.json", "server.parquet", "timings.parquet"];

/// Twenty requests of 1 MiB each, which fill two segments of 8 MiB and half of a third.
fn long_run() -> Vec<Entry> {
    let large = (10..30).map(|index| {
        let mut exchange = support::reply(index, 3);
        exchange.request.reply_id = Some("x".repeat(1 << 20));
        Entry::Request(exchange)
    });
    support::entries().into_iter().chain(large).collect()
}

fn create(path: &Path) -> RunFolder {
    let folder = RunFolder::create(path).unwrap();
    folder.write_info(&support::info()).unwrap();
    folder
}

fn append(folder: &RunFolder, entries: &[Entry]) {
    entries.iter().try_for_each(|entry| folder.journal().append(entry)).unwrap();
}

fn compacted() -> TempDir {
    let parent = tempdir().unwrap();
    append(&create(parent.path()), &long_run());
    parent
}

/// A file stands where the first part should go, so no segment is replaced.
fn create_without_compaction(path: &Path) -> RunFolder {
    let folder = create(path);
    fs::create_dir(path.join("journal.segments")).unwrap();
    fs::write(path.join("journal.segments/000000"), "").unwrap();
    folder
}

fn read_error(folder: &Path) -> String {
    let read_all = |mut records: Records| loop {
        if records.next_entry()?.is_none() {
            return Ok(());
        }
    };
    Records::open(folder).and_then(read_all).unwrap_err().to_string()
}

#[test]
fn full_segments_are_replaced_by_parts_and_sealing_leaves_the_usual_files() {
    let folder = compacted();
    assert_eq!(
        file_names(&folder.path().join("journal.segments")),
        ["000000", "000001", "000002.bin", "checkpoint"]
    );
    assert_eq!(fs::read(folder.path().join("journal.bin")).unwrap(), b"tokojournal\n\x04\0\0\0");
    assert!(RunFolder::create(folder.path()).err().unwrap().reason.contains("already holds a run"));
    assert!(read(folder.path()) == long_run());
    seal(folder.path());
    assert_eq!(file_names(folder.path()), SEALED);
    assert!(read(folder.path()) == long_run());
}

#[test]
fn requests_in_flight_are_carried_from_segment_to_segment() {
    let parent = tempdir().unwrap();
    let folder = create(parent.path());
    let sent = |index| Entry::Sent { plan: support::plan(index), due: Nanos(2), at: Nanos(3) };
    append(&folder, &[5, 6, 7].map(sent));
    folder.journal().append_provisional(&support::reply(7, 4)).unwrap();
    append(&folder, &long_run()[10..]);
    append(&folder, &[Entry::Request(support::reply(5, 1))]);
    drop(folder);
    let [Entry::Request(ended), Entry::Request(lost), Entry::Request(provisional)] =
        &read(parent.path())[20..]
    else {
        panic!()
    };
    assert_eq!([ended, provisional], [&support::reply(5, 1), &support::reply(7, 4)]);
    let lost = &lost.request;
    assert_eq!(
        (lost.plan.index, &lost.outcome, lost.ended),
        (6, &Outcome::Cancelled, Nanos::from_millis(190))
    );
}

#[test]
fn a_run_whose_segments_cannot_be_replaced_loses_nothing_and_says_why() {
    let parent = tempdir().unwrap();
    let mut folder = create_without_compaction(parent.path());
    append(&folder, &long_run());
    let mut records = folder.records(&support::info()).unwrap().sealing();
    assert!(drain(&mut records) == long_run());
    assert!(records.notices()[0].contains("000000: cannot be created"), "{:?}", records.notices());
    records.seal(|| Ok(())).unwrap();
    assert_eq!(file_names(parent.path()), SEALED);
}

#[test]
fn a_kill_between_any_two_steps_of_a_replacement_gives_each_entry_once() {
    let (before, after) = (tempdir().unwrap(), compacted());
    append(&create_without_compaction(before.path()), &long_run());
    // The checkpoint was written, and the segments were not yet removed.
    for name in ["journal.bin", "journal.segments/000001.bin"] {
        fs::copy(before.path().join(name), after.path().join(name)).unwrap();
    }
    assert!(read(after.path()) == long_run());
    // The parts were written, and the checkpoint was not.
    fs::remove_file(after.path().join("journal.segments/checkpoint")).unwrap();
    assert!(read(after.path()) == long_run());
    // The final files were written, and only some segments were removed.
    drop(Records::open(after.path()).unwrap().sealing());
    fs::create_dir_all(after.path().join("journal.segments/000001")).unwrap();
    seal(after.path());
    assert!(file_names(after.path()) == SEALED && read(after.path()) == long_run());
}

#[test]
fn a_missing_or_changed_piece_is_an_error_and_never_a_shorter_run() {
    let folder = compacted();
    let (segments, aside) = (folder.path().join("journal.segments"), folder.path().join("aside"));
    for name in ["checkpoint", "000001", "000002.bin"] {
        fs::rename(segments.join(name), &aside).unwrap();
        assert!(read_error(folder.path()).contains(name), "{name}");
        fs::rename(&aside, segments.join(name)).unwrap();
    }
    for name in ["000000/chunks.parquet", "checkpoint"] {
        let mut bytes = fs::read(segments.join(name)).unwrap();
        bytes[20] ^= 1;
        fs::write(segments.join(name), bytes).unwrap();
        assert!(read_error(folder.path()).contains(name), "{name}");
    }
    fs::rename(&segments, &aside).unwrap();
    assert!(read_error(folder.path()).contains("journal.segments: cannot be read"));
}

#[test]
fn a_later_segment_that_is_damaged_loses_only_that_entry_and_is_kept() {
    let folder = compacted();
    let path = folder.path().join("journal.segments/000002.bin");
    let mut bytes = fs::read(&path).unwrap();
    bytes[100] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let mut records = Records::open(folder.path()).unwrap().sealing();
    assert_eq!(drain(&mut records).len(), long_run().len() - 1);
    assert!(records.notices()[0].contains("000002.bin: damaged in 1 place"));
    assert!(fs::read(folder.path().join("journal.damaged.2")).unwrap() == bytes);
}
