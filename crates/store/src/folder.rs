//! A new run's folder, from its creation to its upload.

use std::fs;
use std::path::{Path, PathBuf};

use record::RunInfo;

use crate::error::{At, Error, Result};
use crate::info::{self, INFO};
use crate::journal::Journal;
use crate::records::Checksums;
use crate::replay::Records;
use crate::s3::Object;
use crate::{place, records};

pub const SUMMARY: &str = "summary.json";
pub const REPORT: &str = "report.html";
pub(crate) const JOURNAL: &str = "journal.bin";
const TAKEN: &str = "already holds a run, which is never overwritten; choose another --out, or remove it";

/// Every file of a finished run. `run.json` is last, so in S3 its presence means that the rest has arrived.
fn finished_files() -> impl Iterator<Item = &'static str> {
    records::FILES.into_iter().chain([SUMMARY, REPORT, INFO])
}

/// Whether a run folder holds a file of this name.
pub(crate) fn is_run_file(name: &str) -> bool {
    name == JOURNAL || finished_files().any(|file| file == name)
}

/// A new run's folder. For a location in S3 it is a local one, which `close` uploads.
pub struct RunFolder {
    location: PathBuf,
    local: PathBuf,
    journal: Journal,
    /// The local folder was made for this run.
    made: bool,
}

impl RunFolder {
    /// Claims `location`, a path or `s3://BUCKET/PREFIX`, and shows that it can be written.
    ///
    /// A folder that is dropped with no entry and no results is removed again.
    pub fn create(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        let (local, made) = if let Some(prefix) = Object::at(location)? {
            refuse_taken(&prefix, location)?;
            Object::at(&location.join(".tokometer-test"))?.map_or(Ok(()), |test| test.try_writing())?;
            (place::staging()?.keep(), true)
        } else {
            let made = !location.exists();
            fs::create_dir_all(location).at(location, "cannot be created as a folder")?;
            if finished_files().chain([JOURNAL]).any(|name| location.join(name).exists()) {
                return Err(Error::new(location, TAKEN));
            }
            (location.to_owned(), made)
        };
        let journal = Journal::create(&local.join(JOURNAL)).at(&local, "cannot be written")?;
        let folder = Self { location: location.to_owned(), local, journal, made };
        folder.journal.flush()?;
        Ok(folder)
    }

    /// Where the user asked for the results.
    pub fn location(&self) -> &Path {
        &self.location
    }

    /// Where the files are while the run lasts, and where `report` finds them after a crash.
    pub fn local(&self) -> &Path {
        &self.local
    }

    /// Replaces `run.json` in one step.
    pub fn write_info(&self, info: &RunInfo) -> Result<()> {
        info::write(&self.local, info, &Checksums::new())
    }

    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// Everything that the journal was given.
    pub fn records(&self, info: &RunInfo) -> Result<Records> {
        Ok(Records::of_journal(info, &self.local, self.journal.read()?))
    }

    /// Ends the run, and uploads it if its location is in S3. A failed upload keeps the local folder.
    pub fn close(self) -> Result<()> {
        let Some(prefix) = Object::at(&self.location)? else { return Ok(()) };
        let upload = |name| place::upload(&self.local.join(name), &self.location.join(name));
        let uploaded =
            refuse_taken(&prefix, &self.location).and_then(|()| finished_files().try_for_each(upload));
        uploaded.map_err(|error| place::kept(error, &self.local))?;
        fs::remove_dir_all(&self.local).ok();
        Ok(())
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        self.journal.flush().ok();
        if self.journal.is_empty() && fs::remove_file(self.local.join(JOURNAL)).is_ok() {
            fs::remove_file(self.local.join(INFO)).ok();
            if self.made {
                fs::remove_dir(&self.local).ok();
            }
        }
        self.journal.unlock();
    }
}

fn refuse_taken(prefix: &Object, location: &Path) -> Result<()> {
    let (files, _) = prefix.list()?;
    if files.iter().any(|name| is_run_file(name)) { Err(Error::new(location, TAKEN)) } else { Ok(()) }
}
