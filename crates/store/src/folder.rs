//! A new run's folder, from its creation to its upload.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use record::RunInfo;

use crate::claim::{claim, refuse_run_files};
use crate::compaction::Compactor;
use crate::error::{Context, Error, Result};
use crate::files::Listing;
use crate::journal::Journal;
use crate::layout::{JOURNAL, RUN_INFO, TEXTS, finished_files, server_log};
use crate::records::Records;
use crate::run_parquet::{Checksums, TextWriter};
use crate::s3::Object;
use crate::{files, info, unsealed};

/// A new run's folder. For a location in S3 it is a local one, which `close` uploads.
pub struct RunFolder {
    location: PathBuf,
    local: PathBuf,
    journal: Journal,
    /// `None` once the run has stopped recording.
    compactor: Option<Compactor>,
    /// The local folder did not exist before this run, so it is removed if nothing is recorded.
    created: bool,
    /// The names of the servers' logs.
    logs: Mutex<BTreeSet<String>>,
}

impl RunFolder {
    /// Claims `location`, a path or `s3://BUCKET/PREFIX`, and checks that it can be written.
    ///
    /// A folder that is dropped before any entry was recorded is removed again.
    pub fn create(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        let (local, created) = if let Some(prefix) = Object::parse(location)? {
            refuse_existing_run(&prefix, location)?;
            Object::parse(&location.join(".tokometer-test"))?.map_or(Ok(()), |test| test.check_writable())?;
            (files::staging_folder()?.keep(), true)
        } else {
            let created = !location.exists();
            fs::create_dir_all(location).context(location, "cannot be created as a folder")?;
            (location.to_owned(), created)
        };
        let journal = claim(&local)?;
        let mut folder = Self {
            location: location.to_owned(),
            local,
            journal,
            compactor: None,
            created,
            logs: Mutex::default(),
        };
        folder.journal.flush()?;
        let compactor = Compactor::start(&folder.local, &folder.journal);
        folder.compactor = Some(compactor.context(location, "no thread can be started to write it")?);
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

    /// Opens the log of an arm's server for appending, and says where it will be.
    pub fn server_log(&self, arm: usize) -> Result<(File, PathBuf)> {
        let name = server_log(arm);
        let (path, location) = (self.local.join(&name), self.location.join(&name));
        let file =
            File::options().create(true).append(true).open(&path).context(&path, "cannot be written")?;
        self.logs.lock().unwrap_or_else(PoisonError::into_inner).insert(name);
        Ok((file, location))
    }

    /// Starts `texts.parquet`.
    pub fn texts(&self) -> Result<TextWriter> {
        TextWriter::new(&self.local)
    }

    /// A handle through which entries are appended.
    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// Reads back every entry that was appended, including those that a full disk refused.
    pub fn records(&mut self, info: &RunInfo) -> Result<Records> {
        let notices = self.finish_compaction().err().map(|error| {
            format!("{error}. The run took more disk than usual, as its journal could not be compacted.")
        });
        let journal = unsealed::Reader::of_own(&self.local, &self.journal)?;
        Ok(Records::from_journal(info, &self.local, journal, notices.into_iter().collect()))
    }

    fn finish_compaction(&mut self) -> Result<()> {
        self.compactor.take().map_or(Ok(()), Compactor::finish)
    }

    /// Ends the run, and uploads it if its location is in S3. A failed upload keeps the local folder.
    pub fn close(self) -> Result<()> {
        let Some(prefix) = Object::parse(&self.location)? else { return Ok(()) };
        let logs = self.logs.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let texts = self.local.join(TEXTS).exists().then_some(TEXTS);
        let mut names = logs.into_iter().chain(texts.into_iter().chain(finished_files()).map(str::to_owned));
        let upload = |name: &str| files::upload(&self.local.join(name), &self.location.join(name));
        let uploaded = refuse_existing_run(&prefix, &self.location)
            .and_then(|()| names.try_for_each(|name| upload(&name)));
        uploaded.map_err(|error| files::mention_local_copy(error, &self.local))?;
        fs::remove_dir_all(&self.local).ok();
        Ok(())
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        self.journal.flush().ok();
        self.finish_compaction().ok();
        if self.journal.is_empty() && self.local.join(JOURNAL).exists() {
            // The journal goes last, as a kill that left only `run.json` would block the folder.
            fs::remove_file(self.local.join(RUN_INFO)).ok();
            fs::remove_file(self.local.join(JOURNAL)).ok();
            if self.created {
                fs::remove_dir(&self.local).ok();
            }
        }
        self.journal.unlock();
    }
}

fn refuse_existing_run(prefix: &Object, location: &Path) -> Result<()> {
    let (files, _) = prefix.list().map_err(|error| Error {
        reason: format!("cannot be checked for an earlier run: {}", error.reason),
        ..error
    })?;
    refuse_run_files(location, &Listing { files, folders: Vec::new() })
}
