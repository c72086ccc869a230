//! Writes a run's entries to its Parquet files.

use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;
use record::{Entry, StageRecord};

use super::checksum::{Checksums, checksum};
use super::{STAGES_KEY, chunk, request, scrape, timing};
use crate::atomic::AtomicFile;
use crate::columns::{self, RowWriter};
use crate::error::{Context, Error, Result};
use crate::layout::{CHUNKS, PARQUET_FILES, REQUESTS, SERVER, TIMINGS};

/// A Parquet file that is being written.
struct ParquetFile {
    path: PathBuf,
    rows: columns::Writer<AtomicFile>,
}

impl ParquetFile {
    fn new(path: PathBuf, declare_columns: fn(&mut RowWriter)) -> Result<Self> {
        let file = AtomicFile::new(&path).context(&path, "cannot be written")?;
        let rows = columns::Writer::new(file, declare_columns).map_err(|error| write_error(&path, error))?;
        Ok(Self { path, rows })
    }

    fn write_row(&mut self, fill: impl FnOnce(&mut RowWriter)) -> Result<()> {
        self.rows.write_row(fill).map_err(|error| write_error(&self.path, error))
    }

    /// Gives the file its name, and returns its checksum.
    fn commit(self) -> Result<u32> {
        let file = self.rows.finish().map_err(|error| write_error(&self.path, error))?;
        file.commit().and_then(|()| checksum(&self.path)).context(&self.path, "cannot be written")
    }
}

fn write_error(path: &Path, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => Error::new(path, format_args!("cannot be written: {cause}")),
        other => Error::new(path, format_args!("cannot be written: {other}")),
    }
}

/// Writes to temporary files, which get their names on `commit`.
pub struct Writer {
    requests: ParquetFile,
    chunks: ParquetFile,
    server: ParquetFile,
    timings: ParquetFile,
    stages: Vec<(u64, StageRecord)>,
    next_seq: u64,
}

impl Writer {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            requests: ParquetFile::new(folder.join(REQUESTS), request::declare_columns)?,
            chunks: ParquetFile::new(folder.join(CHUNKS), chunk::declare_columns)?,
            server: ParquetFile::new(folder.join(SERVER), scrape::declare_columns)?,
            timings: ParquetFile::new(folder.join(TIMINGS), timing::declare_columns)?,
            stages: Vec::new(),
            next_seq: 0,
        })
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        let seq = self.next_seq;
        self.next_seq += 1;
        match entry {
            Entry::Stage(stage) => self.stages.push((seq, stage.clone())),
            Entry::Sent { .. } => {}
            Entry::Request(exchange) => {
                self.requests.write_row(|row| request::put(row, seq, exchange))?;
                for chunk in &exchange.chunks {
                    self.chunks.write_row(|row| chunk::put(row, seq, chunk))?;
                }
            }
            Entry::Scrape(scrape) => {
                let samples = scrape.samples.as_deref().unwrap_or_default();
                for index in 0..samples.len().max(1) {
                    self.server.write_row(|row| scrape::put(row, seq, scrape, samples.get(index)))?;
                }
            }
            Entry::Timing { stage, timing } => {
                self.timings.write_row(|row| timing::put(row, seq, *stage, timing))?
            }
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<Checksums> {
        let stages = serde_json::to_string(&self.stages).context(&self.requests.path, "cannot be written")?;
        self.requests.rows.add_to_footer(STAGES_KEY, stages);
        let files = PARQUET_FILES.into_iter().zip([self.requests, self.chunks, self.server, self.timings]);
        files.map(|(name, file)| Ok((name.to_owned(), file.commit()?))).collect()
    }
}
