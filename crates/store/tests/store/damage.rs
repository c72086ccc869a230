//! A run whose journal lost an entry, or holds one from a newer version.

use std::fs;
use std::path::Path;

use record::{Entry, Nanos, Outcome, StageRecord};
use tempfile::tempdir;
use tokometer_store::{Records, RunLocation, SavedRun};

use crate::support::{self, crashed, drain, read};

/// Two stages a minute apart. Each has a start, two requests with their sends, and an end.
fn two_stages() -> Vec<Entry> {
    let mut entries = Vec::new();
    for index in 0..2 {
        let offset = Nanos::from_millis(60_000 * i64::from(index));
        let stage = |ended| {
            let mut stage = StageRecord { started: offset, ..support::stage(ended) };
            stage.plan.index = index;
            stage.end.iter_mut().for_each(|end| end.at = end.at + offset);
            Entry::Stage(stage)
        };
        entries.push(stage(false));
        for request in 0..2 {
            let mut reply = support::reply(request, 0);
            let (request, at) = (&mut reply.request, offset + Nanos::from_millis(100));
            (request.plan.stage, request.due, request.sent) = (index, at, Some(at));
            request.ended = offset + Nanos::from_millis(150);
            entries.push(Entry::Sent { plan: request.plan.clone(), due: at, at });
            entries.push(Entry::Request(reply));
        }
        entries.push(stage(true));
    }
    entries
}

/// Leaves `entries` in `folder`, with one bit flipped in the entry at index `lost`.
fn damage(folder: &Path, entries: &[Entry], lost: usize) {
    let shorter = tempdir().unwrap();
    crashed(shorter.path(), &entries[..=lost]);
    let end = fs::read(shorter.path().join("journal.bin")).unwrap().len();
    crashed(folder, entries);
    let mut bytes = fs::read(folder.join("journal.bin")).unwrap();
    bytes[end - 10] ^= 1;
    fs::write(folder.join("journal.bin"), bytes).unwrap();
}

#[test]
fn whichever_entry_is_lost_every_stage_and_request_is_still_counted() {
    let entries = two_stages();
    for (lost, entry) in entries.iter().enumerate() {
        let folder = tempdir().unwrap();
        damage(folder.path(), &entries, lost);
        let mut run = SavedRun::open(&RunLocation::find(folder.path()).unwrap().unwrap()).unwrap();
        let stages = run.analyse().unwrap().1.summary.stages;
        let counts: Vec<_> =
            stages.iter().map(|stage| (stage.requests.ok, stage.requests.cancelled)).collect();
        let mut expected = [(2, 0); 2];
        if let Entry::Request(exchange) = entry {
            expected[exchange.request.plan.stage as usize] = (1, 1);
        }
        assert_eq!(counts, expected, "entry {lost}");
        let [notice] = &run.notices()[..] else { panic!("entry {lost}") };
        assert!(notice.contains("journal.bin: damaged in 1 place;"), "{notice}");
    }
}

#[test]
fn a_request_whose_outcome_is_lost_ends_within_its_own_stage() {
    let folder = tempdir().unwrap();
    damage(folder.path(), &two_stages(), 2);
    let [_, _, Entry::Request(lost), Entry::Stage(ended), ..] = &read(folder.path())[..] else { panic!() };
    assert_eq!((ended.plan.index, ended.end.is_some()), (0, true));
    assert_eq!((&lost.request.outcome, lost.request.ended), (&Outcome::Cancelled, Nanos::from_millis(150)));
}

#[test]
fn a_journal_with_entries_of_a_newer_version_stays_for_that_version() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &support::entries());
    // A frame of kind 200 with an empty body.
    let contents = [crc32fast::hash(&[200]).to_le_bytes().as_slice(), &[200]].concat();
    let mut frame = [0xA5; 9];
    cobs::encode_with_sentinel(&contents, &mut frame[2..8], 0xA5);
    let path = folder.path().join("journal.bin");
    let journal = [fs::read(&path).unwrap(), frame.to_vec()].concat();
    fs::write(&path, &journal).unwrap();

    let mut records = Records::open(folder.path()).unwrap().sealing();
    assert_eq!(drain(&mut records), support::entries());
    assert!(records.notices()[0].ends_with("left out 1 entry that only a newer Tokometer can read"));
    records.seal(|| Ok(())).unwrap();
    assert_eq!(fs::read(&path).unwrap(), journal);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_request_that_comes_long_after_its_stage_is_not_left_out_silently() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &[two_stages(), vec![Entry::Request(support::reply(2, 0))]].concat());
    let mut run = SavedRun::open(&RunLocation::find(folder.path()).unwrap().unwrap()).unwrap();
    assert!(run.analyse().unwrap_err().reason.contains("1 of its records"));
}
