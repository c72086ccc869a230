//! Writes a run's entries to its Parquet files.

use std::path::Path;

use record::{Entry, StageRecord};

use super::checksum::Checksums;
use super::file::ParquetFile;
use super::{STAGES_KEY, chunk, request, scrape, timing};
use crate::error::{Context, Result};
use crate::layout::{CHUNKS, PARQUET_FILES, REQUESTS, SERVER, TIMINGS};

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
