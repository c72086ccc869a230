//! Decides whether a new run may have a folder, and takes it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::atomic;
use crate::error::{Context, Error, Result};
use crate::files::{self, Listing};
use crate::journal::{self, Journal};
use crate::layout::{JOURNAL, RUN_INFO, SEGMENTS, finished_files, is_run_file};
use crate::run_location::RunLocation;

const HOLDS_A_RUN: &str =
    "already holds a run, which is never overwritten; choose another --out, or remove it";
const IN_USE: &str = "already holds a run that is still being written or read; choose another --out";
const NOT_WRITABLE: &str = "cannot be written";

/// Starts a journal in the local `folder`. What a run left that was killed before it recorded anything is replaced.
///
/// Of several runs that race for a folder, only the one that gets the journal's lock goes on.
pub fn claim(folder: &Path) -> Result<Journal> {
    let listing = files::list(folder)?.unwrap_or_default();
    let file =
        if listing.has(JOURNAL) { take_over_journal(folder)? } else { create_journal(folder, &listing)? };
    atomic::remove_abandoned(folder);
    Journal::new(folder, file).context(folder, NOT_WRITABLE)
}

/// Fails if `listing`, the contents of `location`, has any file that a run writes.
pub fn refuse_run_files(location: &Path, listing: &Listing) -> Result<()> {
    match listing.files.iter().find(|name| is_run_file(name)) {
        None => Ok(()),
        Some(_) if RunLocation::of(location, listing).is_some() => Err(Error::new(location, HOLDS_A_RUN)),
        Some(name) => Err(would_overwrite(location, name)),
    }
}

fn would_overwrite(location: &Path, name: &str) -> Error {
    let reason =
        format!("already holds {name}, which a run would overwrite; choose another --out, or remove it");
    Error::new(location, reason)
}

fn create_journal(folder: &Path, listing: &Listing) -> Result<File> {
    refuse_run_files(folder, listing)?;
    // The listing leaves out pipes and devices, and a folder of such a name would fail the run at its end.
    if let Some(name) = finished_files().chain([JOURNAL, SEGMENTS]).find(|name| folder.join(name).exists()) {
        return Err(would_overwrite(folder, name));
    }
    let file = match File::create_new(folder.join(JOURNAL)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(Error::new(folder, IN_USE)),
        created => created.context(folder, NOT_WRITABLE)?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::new(folder, IN_USE)),
        // Some cluster file systems have no locks, and a run must still work there.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

fn take_over_journal(folder: &Path) -> Result<File> {
    let path = folder.join(JOURNAL);
    let file = File::options().append(true).open(&path).map_err(|_| Error::new(folder, HOLDS_A_RUN))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(Error::new(folder, IN_USE)),
        // Without locks, a run that is starting looks like one that was killed.
        Err(TryLockError::Error(_)) => return Err(Error::new(folder, HOLDS_A_RUN)),
    }
    // The run that held the lock may have removed its journal since it was opened here.
    let inode = file.metadata().context(&path, "cannot be read")?.ino();
    if !fs::symlink_metadata(&path).is_ok_and(|named| named.ino() == inode)
        || finished_files().any(|name| name != RUN_INFO && folder.join(name).exists())
        || !journal::Reader::has_no_entries(&path)
    {
        return Err(Error::new(folder, HOLDS_A_RUN));
    }
    match fs::remove_file(folder.join(RUN_INFO)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        removed => removed.context(folder, NOT_WRITABLE)?,
    }
    file.set_len(0).context(folder, NOT_WRITABLE)?;
    Ok(file)
}
