//! Reads one run folder's entries, and turns its journal into Parquet files on the way.

use std::fs;
use std::path::{Path, PathBuf};

use record::{Entry, RunInfo};
use tempfile::TempDir;

use crate::error::{At, Error, Result};
use crate::folder::JOURNAL;
use crate::info::{self, INFO};
use crate::journal::{self, Loss};
use crate::recovery::{InFlight, note_stage};
use crate::s3::Object;
use crate::{place, records};

const DAMAGED_JOURNAL: &str = "journal.damaged";

enum Source {
    Journal(journal::Reader),
    Parquet(Box<records::Reader>),
}

/// A run's entries, read once and in order. No `Sent` is among them: one without an outcome is cancelled.
pub struct Records {
    /// Complete once the entries have been read, as stage records bring it up to date.
    pub info: RunInfo,
    local: PathBuf,
    source: Source,
    in_flight: InFlight,
    cancelled: Option<std::vec::IntoIter<Entry>>,
    /// The Parquet files being written, or why they could not be.
    parquet: Option<Result<records::Writer>>,
    staging: Option<TempDir>,
}

impl Records {
    /// Opens the run at `location`, unless it is still being written. Nothing there is changed.
    pub fn open(location: &Path) -> Result<Self> {
        let listing = place::list(location)?.unwrap_or_default();
        let remote = Object::at(location)?.is_some();
        let staging = remote.then(place::staging).transpose()?;
        let local = staging.as_ref().map_or(location, TempDir::path).to_owned();
        let fetch = |name: &str| {
            Object::at(&location.join(name))?.map_or(Ok(()), |file| file.download(&local.join(name)))
        };
        let journal = listing
            .has(JOURNAL)
            .then(|| fetch(JOURNAL).and_then(|()| journal::Reader::open(&local.join(JOURNAL))));
        let journal = journal.transpose()?;
        if !listing.has(INFO) {
            return Err(Error::new(location, "is not a run folder: it holds no run.json"));
        }
        let (info, checksums) = info::read(location)?;
        let parquet = || {
            records::FILES.into_iter().try_for_each(fetch)?;
            records::Reader::open(&local, location, &checksums).map(Box::new).map(Source::Parquet)
        };
        // Checksums mean that the Parquet files are whole. They then hold even what a full disk kept out of
        // the journal.
        let source = match journal.map(Source::Journal) {
            Some(journal) if checksums.is_empty() => journal,
            Some(journal) => parquet().unwrap_or(journal),
            None => parquet()?,
        };
        Ok(Self::new(info, &local, source, staging))
    }

    /// Like `open`, with `info` complete from the start, for which a journal is read twice.
    pub(crate) fn open_described(location: &Path) -> Result<Self> {
        let mut first = Self::open(location)?;
        if matches!(first.source, Source::Parquet(_)) {
            return Ok(first);
        }
        while first.next_entry()?.is_some() {}
        Ok(Self { info: first.info, ..Self::open(location)? })
    }

    pub(crate) fn of_journal(info: &RunInfo, local: &Path, journal: journal::Reader) -> Self {
        Self::new(info.clone(), local, Source::Journal(journal), None)
    }

    fn new(info: RunInfo, local: &Path, source: Source, staging: Option<TempDir>) -> Self {
        let (local, in_flight) = (local.to_owned(), InFlight::default());
        Self { info, local, source, in_flight, cancelled: None, parquet: None, staging }
    }

    /// Makes the reading of a local journal also write its entries to Parquet files, for `seal` to keep.
    pub fn sealing(mut self) -> Self {
        if matches!(self.source, Source::Journal(_)) && self.staging.is_none() {
            self.parquet = Some(records::Writer::new(&self.local));
        }
        self
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(entry) = self.read()? else { return Ok(None) };
        if let Entry::Stage(stage) = &entry {
            note_stage(&mut self.info, stage);
        }
        // Dropping a writer that failed frees its space on the disk.
        if let Some(Ok(writer)) = &mut self.parquet
            && let Err(error) = writer.push(&entry)
        {
            self.parquet = Some(Err(error));
        }
        Ok(Some(entry))
    }

    fn read(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(cancelled) = &mut self.cancelled {
                return Ok(cancelled.next());
            }
            let entry = match &mut self.source {
                Source::Journal(reader) => reader.next()?,
                Source::Parquet(reader) => return reader.next(),
            };
            match entry.map(|entry| self.in_flight.pass(entry)) {
                Some(None) => {}
                Some(entry) => return Ok(entry),
                None => self.cancelled = Some(self.in_flight.cancel().into_iter()),
            }
        }
    }

    fn loss(&self) -> Loss {
        if let Source::Journal(reader) = &self.source { reader.loss } else { Loss::default() }
    }

    /// What the user should know of records that were lost, once all have been read.
    pub fn notices(&self) -> Vec<String> {
        let path = self.local.join(JOURNAL);
        self.loss().notices().iter().map(|notice| format!("{}: {notice}", path.display())).collect()
    }

    /// Once all entries are read, keeps the Parquet files and `run.json`, then calls `results` to write the
    /// files that derive from them. The journal goes only when all of that is on the disk.
    pub fn seal(&mut self, results: impl FnOnce() -> Result<()>) -> Result<()> {
        let journal = self.local.join(JOURNAL);
        let saved = match self.parquet.take() {
            // Parquet files without these entries would hide them from the newer version that can read them.
            Some(_) if self.loss().unknown_entries > 0 => return results(),
            Some(parquet) => parquet.and_then(|parquet| self.commit(parquet)),
            None if self.staging.is_none() && matches!(self.source, Source::Parquet(_)) => Ok(()),
            None => return results(),
        };
        saved.and(results())?;
        if !journal.exists() {
            return Ok(());
        }
        // Makes the new names durable. Not every system can sync a folder.
        fs::File::open(&self.local).and_then(|folder| folder.sync_all()).ok();
        fs::remove_file(&journal).at(&journal, "cannot be removed")
    }

    fn commit(&self, parquet: records::Writer) -> Result<()> {
        if self.loss().damaged_places > 0 {
            let kept = self.local.join(DAMAGED_JOURNAL);
            fs::copy(self.local.join(JOURNAL), &kept).at(&kept, "cannot be written")?;
        }
        info::write(&self.local, &self.info, &parquet.commit()?)
    }
}
