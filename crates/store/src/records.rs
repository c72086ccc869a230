//! Reads one run folder's entries, from its journal or its Parquet files, and seals the folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use record::{Entry, RunInfo};
use tempfile::TempDir;

use crate::error::{Context, Error, Result};
use crate::layout::{self, DAMAGED_JOURNAL, JOURNAL, PARQUET_FILES, RUN_INFO, SEGMENTS};
use crate::recovery::update_stage;
use crate::s3::Object;
use crate::{atomic, files, info, journal, run_parquet, unsealed};

enum Source {
    Journal(Box<unsealed::Reader>),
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
    /// Why `sealing` could not write the Parquet files.
    failure: Option<Error>,
    /// Those that `source` does not give itself.
    notices: Vec<String>,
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
        let first_segment = listing
            .has(JOURNAL)
            .then(|| fetch(JOURNAL).and_then(|()| journal::Reader::open(&local.join(JOURNAL))));
        let first_segment = first_segment.transpose()?;
        if !listing.has(RUN_INFO) {
            let reason = if first_segment.is_some() && journal::Reader::has_no_entries(&local.join(JOURNAL)) {
                "its run was stopped before it recorded anything; a new run can use the folder"
            } else {
                "is not a run folder: it holds no run.json"
            };
            return Err(Error::new(location, reason));
        }
        let is_segmented = first_segment.as_ref().is_some_and(|first| first.is_continued)
            || listing.folders.iter().any(|name| name == SEGMENTS);
        // The segments are listed before `run.json` is read, as another process that seals the folder removes them
        // after it has written that file.
        let journal = first_segment.map(|first| {
            if remote && is_segmented {
                let reason =
                    "holds a long run that was cut short; copy it to a local folder, and run `report` there";
                return Err(Error::unavailable(location, reason));
            }
            unsealed::Reader::open(&local, first, is_segmented).map(Box::new).map(Source::Journal)
        });
        let (info, checksums) = info::read(location)?;
        let parquet = || {
            PARQUET_FILES.into_iter().try_for_each(fetch)?;
            run_parquet::Reader::open(&local, location, &checksums).map(Box::new).map(Source::Parquet)
        };
        // Checksums are written only once the Parquet files are complete. Those are then preferred, as they also
        // hold the entries that a full disk kept out of the journal. From then on, segments may have been removed.
        let source = match journal {
            Some(journal) if checksums.is_empty() => journal?,
            Some(journal) if !is_segmented => match parquet() {
                Err(error) if !error.unavailable => journal?,
                other => other?,
            },
            _ => parquet()?,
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

    pub(crate) fn from_journal(
        info: &RunInfo,
        local: &Path,
        journal: unsealed::Reader,
        notices: Vec<String>,
    ) -> Self {
        Self { notices, ..Self::new(info.clone(), local, Source::Journal(Box::new(journal)), None) }
    }

    fn new(mut info: RunInfo, local: &Path, source: Source, staging: Option<TempDir>) -> Self {
        info.stages.sort_by_key(|stage| stage.plan.index);
        Self { info, local: local.to_owned(), source, failure: None, notices: Vec::new(), staging }
    }

    pub(crate) fn local(&self) -> &Path {
        &self.local
    }

    /// The first half of `seal`: copies the entries of a local journal into the final Parquet files, and reads those
    /// from then on. If that fails, the journal is read instead, and `seal` gives the error.
    pub fn sealing(mut self) -> Self {
        self.remove_abandoned_files();
        if let (Source::Journal(journal), None) = (&self.source, &self.staging) {
            self.failure = journal.reopen().and_then(|journal| self.write_parquet(journal)).err();
        }
        // The analysis may need the room that the segments take.
        if self.is_in_local_parquet() && self.local.join(JOURNAL).exists() {
            // The renames must be durable before anything is removed.
            atomic::sync_folder(&self.local);
            let segments = self.local.join(SEGMENTS);
            self.failure =
                unless_absent(fs::remove_dir_all(&segments)).context(&segments, "cannot be removed").err();
        }
        self
    }

    fn write_parquet(&mut self, mut journal: unsealed::Reader) -> Result<()> {
        let mut parquet = run_parquet::Writer::new(&self.local)?;
        while let Some(entry) = journal.next()? {
            if let Entry::Stage(stage) = &entry {
                update_stage(&mut self.info, stage);
            }
            parquet.push(&entry)?;
        }
        if journal.losses.iter().any(|(_, loss)| loss.unknown_entries > 0) {
            // Parquet files without these entries would hide them from the newer version that can read them.
            return Ok(());
        }
        for &(index, _) in journal.losses.iter().filter(|(_, loss)| loss.damaged_ranges > 0) {
            let name = if index == 0 { DAMAGED_JOURNAL.into() } else { format!("{DAMAGED_JOURNAL}.{index}") };
            let kept = self.local.join(name);
            fs::copy(layout::segment(&self.local, index), &kept).context(&kept, "cannot be written")?;
        }
        let checksums = parquet.commit()?;
        atomic::sync_folder(&self.local);
        info::write(&self.local, &self.info, &checksums)?;
        self.source =
            Source::Parquet(Box::new(run_parquet::Reader::open(&self.local, &self.local, &checksums)?));
        self.notices.extend(journal.notices());
        Ok(())
    }

    fn is_in_local_parquet(&self) -> bool {
        self.staging.is_none() && matches!(self.source, Source::Parquet(_))
    }

    /// Removes the temporary files that a kill during an earlier write left in the folder.
    pub(crate) fn remove_abandoned_files(&self) {
        atomic::remove_abandoned(&self.local);
    }

    /// The next entry, or `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let entry = match &mut self.source {
            Source::Journal(reader) => reader.next()?,
            Source::Parquet(reader) => reader.next()?,
        };
        if let Some(Entry::Stage(stage)) = &entry {
            update_stage(&mut self.info, stage);
        }
        Ok(entry)
    }

    /// Messages about entries that could not be read. Complete once all entries have been read.
    pub fn notices(&self) -> Vec<String> {
        let of_source =
            if let Source::Journal(reader) = &self.source { reader.notices() } else { Vec::new() };
        [self.notices.clone(), of_source].concat()
    }

    /// Completes the folder after `sealing`. It calls `write_results` for the summary and the report, and removes
    /// `journal.bin` only when all is on the disk.
    pub fn seal(&mut self, write_results: impl FnOnce() -> Result<()>) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err).and(write_results())?;
        let journal = self.local.join(JOURNAL);
        if !self.is_in_local_parquet() || !journal.exists() {
            return Ok(());
        }
        atomic::sync_folder(&self.local);
        unless_absent(fs::remove_file(&journal)).context(&journal, "cannot be removed")
    }
}

fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
