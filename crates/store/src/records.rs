//! Reads one run folder's entries, from its journal or its Parquet files, and seals the folder.

use std::fs;
use std::path::{Path, PathBuf};

use record::{Entry, RunInfo};
use tempfile::TempDir;

use crate::error::{Context, Error, Result};
use crate::journal::{self, Loss};
use crate::layout::{DAMAGED_JOURNAL, JOURNAL, PARQUET_FILES, RUN_INFO};
use crate::recovery::{InFlight, update_stage};
use crate::s3::Object;
use crate::{atomic, files, info, run_parquet};

enum Source {
    Journal(journal::Reader),
    Parquet(Box<run_parquet::Reader>),
}

/// A run's entries, read once and in order.
///
/// `Entry::Sent` is never returned. A request that was sent and has no outcome comes at the end of its stage,
/// as cancelled.
pub struct Records {
    /// Complete once the entries have been read, as stage records bring it up to date. Its stages are sorted.
    pub info: RunInfo,
    /// The run folder, or the local copy of one in S3.
    local: PathBuf,
    source: Source,
    in_flight: InFlight,
    /// The Parquet files being written, or why they could not be.
    parquet: Option<Result<run_parquet::Writer>>,
    /// Holds the downloaded files of a run in S3; `None` for a local run.
    staging: Option<TempDir>,
}

impl Records {
    /// Opens the run at `location`, unless it is still being written. Nothing there is changed.
    pub fn open(location: &Path) -> Result<Self> {
        let listing = files::list(location)?.unwrap_or_default();
        let remote = Object::parse(location)?.is_some();
        let staging = remote.then(files::staging_folder).transpose()?;
        let local = staging.as_ref().map_or(location, TempDir::path).to_owned();
        let fetch = |name: &str| {
            Object::parse(&location.join(name))?.map_or(Ok(()), |file| file.download(&local.join(name)))
        };
        let journal = listing
            .has(JOURNAL)
            .then(|| fetch(JOURNAL).and_then(|()| journal::Reader::open(&local.join(JOURNAL))));
        let journal = journal.transpose()?;
        if !listing.has(RUN_INFO) {
            let reason = if journal.is_some() && journal::Reader::has_no_entries(&local.join(JOURNAL)) {
                "its run was stopped before it recorded anything; a new run can use the folder"
            } else {
                "is not a run folder: it holds no run.json"
            };
            return Err(Error::new(location, reason));
        }
        let (info, checksums) = info::read(location)?;
        let parquet = || {
            PARQUET_FILES.into_iter().try_for_each(fetch)?;
            run_parquet::Reader::open(&local, location, &checksums).map(Box::new).map(Source::Parquet)
        };
        // Checksums are written only once the Parquet files are complete. Those are then preferred, as they also
        // hold the entries that a full disk kept out of the journal.
        let source = match journal.map(Source::Journal) {
            Some(journal) if checksums.is_empty() => journal,
            Some(journal) => match parquet() {
                Err(error) if !error.unavailable => journal,
                other => other?,
            },
            None => parquet()?,
        };
        Ok(Self::new(info, &local, source, staging))
    }

    /// Like `open`, but `info` is complete from the start. This costs an extra pass over a journal.
    pub(crate) fn open_with_final_info(location: &Path) -> Result<Self> {
        let mut first = Self::open(location)?;
        if matches!(first.source, Source::Parquet(_)) {
            return Ok(first);
        }
        while first.next_entry()?.is_some() {}
        Ok(Self { info: first.info, ..Self::open(location)? })
    }

    pub(crate) fn from_journal(info: &RunInfo, local: &Path, journal: journal::Reader) -> Self {
        Self::new(info.clone(), local, Source::Journal(journal), None)
    }

    fn new(mut info: RunInfo, local: &Path, source: Source, staging: Option<TempDir>) -> Self {
        info.stages.sort_by_key(|stage| stage.plan.index);
        let (local, in_flight) = (local.to_owned(), InFlight::default());
        Self { info, local, source, in_flight, parquet: None, staging }
    }

    pub(crate) fn local(&self) -> &Path {
        &self.local
    }

    /// Prepares for `seal`: each entry that is read from a local journal is also written to temporary Parquet files.
    pub fn sealing(mut self) -> Self {
        self.remove_abandoned_files();
        if matches!(self.source, Source::Journal(_)) && self.staging.is_none() {
            self.parquet = Some(run_parquet::Writer::new(&self.local));
        }
        self
    }

    /// Removes the temporary files that a kill during an earlier write left in the folder.
    pub(crate) fn remove_abandoned_files(&self) {
        atomic::remove_abandoned(&self.local);
    }

    /// The next entry, or `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(entry) = self.read_entry()? else { return Ok(None) };
        if let Entry::Stage(stage) = &entry {
            update_stage(&mut self.info, stage);
        }
        // Dropping a writer that failed frees its space on the disk.
        if let Some(Ok(writer)) = &mut self.parquet
            && let Err(error) = writer.push(&entry)
        {
            self.parquet = Some(Err(error));
        }
        Ok(Some(entry))
    }

    fn read_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(entry) = self.in_flight.pop() {
                return Ok(Some(entry));
            }
            let entry = match &mut self.source {
                Source::Journal(reader) => reader.next()?,
                Source::Parquet(reader) => return reader.next(),
            };
            let Some(entry) = entry else {
                self.in_flight.finish();
                return Ok(self.in_flight.pop());
            };
            self.in_flight.push(entry);
        }
    }

    fn loss(&self) -> Loss {
        if let Source::Journal(reader) = &self.source { reader.loss } else { Loss::default() }
    }

    /// Messages about entries that could not be read. Complete once all entries have been read.
    pub fn notices(&self) -> Vec<String> {
        let path = self.local.join(JOURNAL);
        self.loss().notices().iter().map(|notice| format!("{}: {notice}", path.display())).collect()
    }

    /// Replaces the journal with Parquet files. Call it after `sealing`, once all entries have been read.
    ///
    /// It saves those files and `run.json`, then calls `write_results` for the summary and the report. The journal
    /// is removed only when all of that is on the disk.
    pub fn seal(&mut self, write_results: impl FnOnce() -> Result<()>) -> Result<()> {
        let journal = self.local.join(JOURNAL);
        let saved = match self.parquet.take() {
            // Parquet files without these entries would hide them from the newer version that can read them.
            Some(_) if self.loss().unknown_entries > 0 => return write_results(),
            Some(parquet) => parquet.and_then(|parquet| self.commit(parquet)),
            // Already sealed, though a crash may have left the journal behind.
            None if self.staging.is_none() && matches!(self.source, Source::Parquet(_)) => Ok(()),
            None => return write_results(),
        };
        saved.and(write_results())?;
        if !journal.exists() {
            return Ok(());
        }
        // Makes the renames durable before the journal is removed. Not every system can sync a folder.
        fs::File::open(&self.local).and_then(|folder| folder.sync_all()).ok();
        fs::remove_file(&journal).context(&journal, "cannot be removed")
    }

    fn commit(&self, parquet: run_parquet::Writer) -> Result<()> {
        if self.loss().damaged_ranges > 0 {
            let kept = self.local.join(DAMAGED_JOURNAL);
            fs::copy(self.local.join(JOURNAL), &kept).context(&kept, "cannot be written")?;
        }
        info::write(&self.local, &self.info, &parquet.commit()?)
    }
}
