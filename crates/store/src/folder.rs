//! A run folder: its creation, its records, and the step from journal to Parquet.

use std::fs;
use std::path::{Path, PathBuf};

use record::{Entry, RunInfo};
use tempfile::TempDir;

use crate::error::{At, Error, Result, check_format};
use crate::journal::{self, Journal, Loss};
use crate::recovery::{InFlight, note_stage};
use crate::s3::Object;
use crate::{atomic, place, records};

pub const INFO: &str = "run.json";
pub const SUMMARY: &str = "summary.json";
pub const REPORT: &str = "report.html";
const JOURNAL: &str = "journal.bin";
const DAMAGED_JOURNAL: &str = "journal.damaged";
const TAKEN: &str = "already holds a run, which is never overwritten; choose another --out, or remove it";

/// Every file of a finished run. `run.json` is last, so in S3 its presence means that the rest has arrived.
fn finished_files() -> impl Iterator<Item = &'static str> {
    records::FILES.into_iter().chain([SUMMARY, REPORT, INFO])
}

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
        write_info(&self.local, info)
    }

    pub fn journal(&self) -> Journal {
        self.journal.clone()
    }

    /// Everything that the journal was given.
    pub fn records(&self, info: &RunInfo) -> Result<Records> {
        Ok(Records::new(info.clone(), &self.local, Source::Journal(self.journal.read()?), None))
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

fn write_info(folder: &Path, info: &RunInfo) -> Result<()> {
    let path = folder.join(INFO);
    let json = serde_json::to_string_pretty(info).at(&path, "cannot be written")? + "\n";
    atomic::write(&path, json.as_bytes()).at(&path, "cannot be written")
}

pub(crate) fn read_info(location: &Path) -> Result<RunInfo> {
    let location = location.join(INFO);
    let bytes = fs::read(place::fetch(&location)?.path).at(&location, "cannot be read")?;
    let json: serde_json::Value = serde_json::from_slice(&bytes).at(&location, "is damaged")?;
    let format =
        json["format"].as_u64().ok_or_else(|| Error::new(&location, "does not describe a Tokometer run"))?;
    check_format(&location, format)?;
    serde_json::from_value(json).at(&location, "is damaged")
}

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
        // While a journal is there, the Parquet files may be incomplete.
        let journal = listing
            .has(JOURNAL)
            .then(|| fetch(JOURNAL).and_then(|()| journal::Reader::open(&local.join(JOURNAL))));
        let journal = journal.transpose()?;
        if !listing.has(INFO) {
            return Err(Error::new(location, "is not a run folder: it holds no run.json"));
        }
        let info = read_info(location)?;
        let source = match journal {
            Some(journal) => Source::Journal(journal),
            None => {
                records::FILES.into_iter().try_for_each(fetch)?;
                Source::Parquet(Box::new(records::Reader::open(&local, location, &info.id)?))
            }
        };
        Ok(Self::new(info, &local, source, staging))
    }

    fn new(info: RunInfo, local: &Path, source: Source, staging: Option<TempDir>) -> Self {
        let (local, in_flight) = (local.to_owned(), InFlight::default());
        Self { info, local, source, in_flight, cancelled: None, parquet: None, staging }
    }

    /// Makes the reading of a local journal also write its entries to Parquet files, for `seal` to keep.
    pub fn sealing(mut self) -> Self {
        if matches!(self.source, Source::Journal(_)) && self.staging.is_none() {
            self.parquet = Some(records::Writer::new(&self.local, &self.info.id));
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

    fn loss(&self) -> Option<Loss> {
        if let Source::Journal(reader) = &self.source { reader.loss } else { None }
    }

    /// What the user should know of records that were lost, once all have been read.
    pub fn notice(&self) -> Option<String> {
        let Loss { bytes, torn } = self.loss()?;
        let path = self.local.join(JOURNAL);
        Some(match torn {
            true => format!("{}: the last {bytes} bytes were cut short, and are left out", path.display()),
            false => format!("{}: damaged; its last {bytes} bytes are left out", path.display()),
        })
    }

    /// Once all entries are read, keeps the Parquet files and `run.json`, then calls `results` to write the
    /// files that derive from them. The journal goes only when all of that is on the disk.
    pub fn seal(&mut self, results: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(parquet) = self.parquet.take() else { return results() };
        let saved = write_info(&self.local, &self.info).and(parquet.and_then(records::Writer::commit));
        saved.and(results())?;
        // Makes the new names durable. Not every system can sync a folder.
        fs::File::open(&self.local).and_then(|folder| folder.sync_all()).ok();
        let journal = self.local.join(JOURNAL);
        match self.loss() {
            Some(Loss { torn: false, .. }) => fs::rename(&journal, self.local.join(DAMAGED_JOURNAL)),
            _ => fs::remove_file(&journal),
        }
        .at(&journal, "cannot be removed")
    }
}
