//! A run folder from its creation to its Parquet files, and after a crash.

use std::fs;
use std::path::Path;

use record::{Entry, Nanos, Outcome, RunInfo};
use tempfile::tempdir;
use tokometer_store::{Records, RunFolder};

use crate::support::{self, crashed, drain, entries, file_names, read, seal};

fn open_error(folder: &Path) -> String {
    Records::open(folder).err().unwrap().to_string()
}

#[test]
fn parquet_gives_back_every_entry_in_order() {
    let folder = tempdir().unwrap();
    // Enough rows for several batches and pages, with requests that straddle them.
    let many = (3..3000).map(|index| Entry::Request(support::reply(index, index as u32 % 23)));
    let entries: Vec<_> = entries().into_iter().chain(many).collect();
    crashed(folder.path(), &entries);
    seal(folder.path());
    let files = ["chunks.parquet", "requests.parquet", "run.json", "server.parquet", "timings.parquet"];
    assert_eq!(file_names(folder.path()), files);
    assert!(read(folder.path()) == entries);
}

#[test]
fn a_run_is_never_overwritten() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    assert!(RunFolder::create(folder.path()).err().unwrap().reason.contains("already holds a run"));
    assert_eq!(read(folder.path()), entries());
    seal(folder.path());
    assert!(RunFolder::create(folder.path()).is_err());
}

#[test]
fn a_location_that_cannot_hold_a_folder_is_refused() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file"), "kept").unwrap();
    for location in
        [folder.path().join("file"), folder.path().join("file/run"), "gs://a/b".into(), "s3:///b".into()]
    {
        assert_eq!(RunFolder::create(&location).err().unwrap().location, location);
    }
}

#[test]
fn a_run_that_never_began_leaves_its_location_free() {
    let parent = tempdir().unwrap();
    crashed(&parent.path().join("run"), &[]);
    crashed(parent.path(), &[]);
    assert_eq!(file_names(parent.path()), [""; 0]);
}

fn journal_of(entries: &[Entry]) -> Vec<u8> {
    let folder = tempdir().unwrap();
    crashed(folder.path(), entries);
    fs::read(folder.path().join("journal.bin")).unwrap()
}

#[test]
fn a_run_that_was_killed_before_its_first_whole_entry_leaves_its_folder_usable() {
    let journal = journal_of(&entries()[..1]);
    for length in [0, 5, 16, 17, journal.len() - 1] {
        for has_info in [false, true] {
            let folder = tempdir().unwrap();
            fs::write(folder.path().join("journal.bin"), &journal[..length]).unwrap();
            fs::write(folder.path().join(".tokometer-abc123.tmp"), "{").unwrap();
            if has_info {
                fs::write(folder.path().join("run.json"), serde_json::to_vec(&support::info()).unwrap())
                    .unwrap();
            } else {
                assert!(open_error(folder.path()).contains("a new run can use the folder"));
            }
            let next = RunFolder::create(folder.path()).unwrap();
            assert_eq!(file_names(folder.path()), ["journal.bin"]);
            entries().iter().try_for_each(|entry| next.journal().append(entry)).unwrap();
            drop(next);
            assert!(fs::read(folder.path().join("journal.bin")).unwrap() == journal_of(&entries()));
        }
    }
}

#[test]
fn a_file_that_may_hold_results_is_never_taken_for_a_run_that_recorded_nothing() {
    let whole = journal_of(&entries()[..1]);
    let mut damaged = whole.clone();
    damaged[30] ^= 1;
    for (name, bytes, says) in [
        ("journal.bin", whole.as_slice(), "already holds a run"),
        ("journal.bin", &damaged, "already holds a run"),
        ("journal.bin", b"another program's", "already holds a run"),
        ("run.json", b"{}", "already holds run.json"),
        ("summary.json", b"{}", "already holds summary.json"),
    ] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join(name), bytes).unwrap();
        assert!(RunFolder::create(folder.path()).err().unwrap().reason.contains(says), "{name}");
        assert_eq!(file_names(folder.path()), [name]);
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), bytes);
    }
}

#[test]
fn a_live_run_keeps_its_folder_before_it_has_recorded_anything() {
    let parent = tempdir().unwrap();
    let folder = RunFolder::create(parent.path()).unwrap();
    folder.write_info(&support::info()).unwrap();
    assert!(RunFolder::create(parent.path()).err().unwrap().reason.contains("still being written"));
    assert_eq!(file_names(parent.path()), ["journal.bin", "run.json"]);
}

#[test]
fn sealing_removes_abandoned_temporary_files_and_no_others() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    for name in [".tokometer-abc123.tmp", ".tokometer-in-use.tmp", "notes.tmp"] {
        fs::write(folder.path().join(name), "PAR1").unwrap();
    }
    let in_use = fs::File::open(folder.path().join(".tokometer-in-use.tmp")).unwrap();
    in_use.lock().unwrap();
    seal(folder.path());
    let left: Vec<_> = file_names(folder.path()).into_iter().filter(|name| name.ends_with(".tmp")).collect();
    assert_eq!(left, [".tokometer-in-use.tmp", "notes.tmp"]);
}

#[test]
fn a_provisional_record_stands_only_if_no_final_one_follows() {
    let (parent, [counted, uncounted]) = (tempdir().unwrap(), [0, 1].map(|index| support::reply(index, 5)));
    let folder = RunFolder::create(parent.path()).unwrap();
    folder.write_info(&support::info()).unwrap();
    for exchange in [&support::reply(0, 2), &uncounted] {
        let sent = Entry::Sent { plan: exchange.request.plan.clone(), due: Nanos(2), at: Nanos(3) };
        folder.journal().append(&sent).unwrap();
        folder.journal().append_provisional(exchange).unwrap();
    }
    folder.journal().append(&Entry::Request(counted.clone())).unwrap();
    drop(folder);
    assert_eq!(read(parent.path()), [counted, uncounted].map(Entry::Request));
}

#[test]
fn a_run_that_is_being_written_is_refused() {
    let parent = tempdir().unwrap();
    let folder = RunFolder::create(parent.path()).unwrap();
    folder.write_info(&support::info()).unwrap();
    assert!(open_error(parent.path()).contains("still being written"));
}

#[test]
fn a_request_in_flight_at_a_crash_is_cancelled_at_the_last_known_moment() {
    let folder = tempdir().unwrap();
    let sent = |index| Entry::Sent { plan: support::plan(index), due: Nanos(2), at: Nanos(3) };
    let done = Entry::Request(support::reply(1, 5));
    crashed(folder.path(), &[Entry::Stage(support::stage(false)), sent(0), sent(1), done.clone()]);
    let [_, first, Entry::Request(second)] = &read(folder.path())[..] else { panic!() };
    let lost = &second.request;
    assert_eq!((first, lost.plan.index, &lost.outcome), (&done, 0, &Outcome::Cancelled));
    assert_eq!((lost.due, lost.sent, lost.ended), (Nanos(2), Some(Nanos(3)), Nanos::from_millis(200)));
}

#[test]
fn the_journal_updates_the_stages_of_an_outdated_run_json() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    seal(folder.path());
    let info: RunInfo = serde_json::from_slice(&fs::read(folder.path().join("run.json")).unwrap()).unwrap();
    assert_eq!(info.stages, [support::stage(true)]);
}

#[test]
fn the_journal_stays_until_everything_is_saved() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    fs::create_dir_all(folder.path().join("server.parquet/in-the-way")).unwrap();
    let mut records = Records::open(folder.path()).unwrap().sealing();
    assert_eq!(drain(&mut records), entries());
    assert!(records.seal(|| Ok(())).unwrap_err().location.ends_with("server.parquet"));
    assert_eq!(
        file_names(folder.path()),
        ["chunks.parquet", "journal.bin", "requests.parquet", "run.json", "server.parquet"]
    );
    assert_eq!(read(folder.path()), entries());
}

#[test]
fn whole_parquet_files_are_preferred_to_a_journal_that_a_full_disk_cut_short() {
    let (folder, short) = (tempdir().unwrap(), tempdir().unwrap());
    crashed(folder.path(), &entries());
    seal(folder.path());
    crashed(short.path(), &entries()[..3]);
    fs::copy(short.path().join("journal.bin"), folder.path().join("journal.bin")).unwrap();
    seal(folder.path());
    assert_eq!(read(folder.path()), entries());
    assert!(!folder.path().join("journal.bin").exists());
}

#[test]
fn a_journal_that_is_damaged_inside_is_kept() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    let mut bytes = fs::read(folder.path().join("journal.bin")).unwrap();
    bytes[200] ^= 1;
    fs::write(folder.path().join("journal.bin"), &bytes).unwrap();
    seal(folder.path());
    assert_eq!(fs::read(folder.path().join("journal.damaged")).unwrap(), bytes);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    seal(folder.path());
    fs::write(folder.path().join("run.json"), r#"{"format": 2, "stages": "changed"}"#).unwrap();
    assert!(open_error(folder.path()).contains("run.json: has format 2"));
}

#[test]
fn a_changed_byte_in_a_parquet_file_is_noticed() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    seal(folder.path());
    let path = folder.path().join("chunks.parquet");
    let mut bytes = fs::read(&path).unwrap();
    bytes[70] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(open_error(folder.path()).contains("chunks.parquet: does not match its checksum"));
}

#[test]
fn a_parquet_file_that_cannot_be_read_now_is_not_called_damaged() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    seal(folder.path());
    let mut records = Records::open(folder.path()).unwrap();
    fs::write(folder.path().join("requests.parquet"), "replaced").unwrap();
    assert_eq!(records.next_entry().unwrap_err().reason, "cannot be read: it was changed meanwhile");
}

#[test]
fn a_short_journal_does_not_stand_in_for_parquet_files_that_cannot_be_read_now() {
    let folder = tempdir().unwrap();
    crashed(folder.path(), &entries());
    seal(folder.path());
    fs::write(folder.path().join("journal.bin"), journal_of(&entries()[..3])).unwrap();
    // A link to itself gives an error of the system, even to root.
    fs::remove_file(folder.path().join("chunks.parquet")).unwrap();
    std::os::unix::fs::symlink("chunks.parquet", folder.path().join("chunks.parquet")).unwrap();
    assert!(open_error(folder.path()).contains("chunks.parquet: cannot be read"));
}
