//! A run's entries as four Parquet files, and back, with nothing lost.
//!
//! Each entry has a number, `seq`, which restores their order across the files. Stage records are few, and
//! travel in the footer of `requests.parquet`.

mod chunk;
mod request;
mod scrape;
mod timing;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;
use record::{Entry, Exchange, StageRecord};

use crate::atomic::Draft;
use crate::columns::{self, Cells};
use crate::error::{At, Error, Result};

pub const REQUESTS: &str = "requests.parquet";
const CHUNKS: &str = "chunks.parquet";
const SERVER: &str = "server.parquet";
const TIMINGS: &str = "timings.parquet";
pub const FILES: [&str; 4] = [REQUESTS, CHUNKS, SERVER, TIMINGS];

const RUN_KEY: &str = "tokometer.run";
const STAGES_KEY: &str = "tokometer.stages";

/// A Parquet file that is being written.
struct Table {
    path: PathBuf,
    rows: columns::Writer<Draft>,
}

impl Table {
    fn new(path: PathBuf, run: &str, example: fn(&mut Cells)) -> Result<Self> {
        let draft = Draft::new(&path).at(&path, "cannot be written")?;
        let mut rows = columns::Writer::new(draft, example).map_err(|error| unwritable(&path, error))?;
        rows.note(RUN_KEY, run.to_owned());
        Ok(Self { path, rows })
    }

    fn row(&mut self, fill: impl FnOnce(&mut Cells)) -> Result<()> {
        self.rows.row(fill).map_err(|error| unwritable(&self.path, error))
    }

    fn commit(self) -> Result<()> {
        let draft = self.rows.finish().map_err(|error| unwritable(&self.path, error))?;
        draft.commit().at(&self.path, "cannot be written")
    }
}

fn unwritable(path: &Path, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => Error::new(path, format_args!("cannot be written: {cause}")),
        other => Error::new(path, format_args!("cannot be written: {other}")),
    }
}

pub struct Writer {
    requests: Table,
    chunks: Table,
    server: Table,
    timings: Table,
    stages: Vec<(u64, StageRecord)>,
    seq: u64,
}

impl Writer {
    pub fn new(folder: &Path, run: &str) -> Result<Self> {
        Ok(Self {
            requests: Table::new(folder.join(REQUESTS), run, request::example)?,
            chunks: Table::new(folder.join(CHUNKS), run, chunk::example)?,
            server: Table::new(folder.join(SERVER), run, scrape::example)?,
            timings: Table::new(folder.join(TIMINGS), run, timing::example)?,
            stages: Vec::new(),
            seq: 0,
        })
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        let seq = self.seq;
        self.seq += 1;
        match entry {
            Entry::Stage(stage) => self.stages.push((seq, stage.clone())),
            Entry::Sent { .. } => {}
            Entry::Request(exchange) => {
                self.requests.row(|row| request::put(row, seq, exchange))?;
                for chunk in &exchange.chunks {
                    self.chunks.row(|row| chunk::put(row, seq, chunk))?;
                }
            }
            Entry::Scrape(scrape) => {
                let samples = scrape.samples.as_deref().unwrap_or_default();
                for index in 0..samples.len().max(1) {
                    self.server.row(|row| scrape::put(row, seq, scrape, samples.get(index)))?;
                }
            }
            Entry::Timing { stage, timing } => {
                self.timings.row(|row| timing::put(row, seq, *stage, timing))?
            }
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        let stages = serde_json::to_string(&self.stages).at(&self.requests.path, "cannot be written")?;
        self.requests.rows.note(STAGES_KEY, stages);
        [self.chunks, self.server, self.timings, self.requests].into_iter().try_for_each(Table::commit)
    }
}

pub struct Reader {
    requests: columns::Reader,
    chunks: columns::Reader,
    server: columns::Reader,
    timings: columns::Reader,
    stages: VecDeque<(u64, StageRecord)>,
}

impl Reader {
    /// Opens the files of the run `run` in the local `folder`, which messages call `location`.
    pub fn open(folder: &Path, location: &Path, run: &str) -> Result<Self> {
        let open = |name| {
            let reader = columns::Reader::open(&folder.join(name), &location.join(name))?;
            if reader.note(RUN_KEY) != Some(run) {
                return Err(
                    reader.error("belongs to another run than run.json, or another program rewrote it")
                );
            }
            Ok(reader)
        };
        let requests = open(REQUESTS)?;
        let stages = serde_json::from_str(requests.note(STAGES_KEY).unwrap_or_default())
            .at(&location.join(REQUESTS), "has a damaged list of stages")?;
        Ok(Self { requests, chunks: open(CHUNKS)?, server: open(SERVER)?, timings: open(TIMINGS)?, stages })
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        let stage = self.stages.front().map(|(seq, _)| *seq);
        let (request, scrape) = (seq(&mut self.requests)?, seq(&mut self.server)?);
        let first = [stage, request, scrape, seq(&mut self.timings)?].into_iter().flatten().min();
        let Some(number) = first else { return Ok(None) };
        Ok(if first == stage {
            self.stages.pop_front().map(|(_, stage)| Entry::Stage(stage))
        } else if first == request {
            self.exchange(number)?.map(Entry::Request)
        } else if first == scrape {
            self.scrape(number)?
        } else {
            take(&mut self.timings, number, timing::get)?
        })
    }

    fn exchange(&mut self, seq: u64) -> Result<Option<Exchange>> {
        let Some((request, count)) = take(&mut self.requests, seq, request::get)? else { return Ok(None) };
        let mut chunks = Vec::with_capacity(count.min(1 << 16) as usize);
        while let Some(chunk) = take(&mut self.chunks, seq, chunk::get)? {
            chunks.push(chunk);
        }
        if chunks.len() as u64 != count {
            return Err(self.chunks.error("is damaged: its rows do not match those of requests.parquet"));
        }
        Ok(Some(Exchange { request, chunks }))
    }

    fn scrape(&mut self, seq: u64) -> Result<Option<Entry>> {
        let Some(row) = self.server.peek()? else { return Ok(None) };
        let mut scrape = scrape::get(&row)?;
        while let Some(sample) = take(&mut self.server, seq, scrape::get_sample)? {
            if let Ok(samples) = &mut scrape.samples {
                samples.extend(sample);
            }
        }
        Ok(Some(Entry::Scrape(scrape)))
    }
}

fn seq(file: &mut columns::Reader) -> Result<Option<u64>> {
    file.peek()?.map(|row| row.get("seq")).transpose()
}

/// Takes the file's next row if it belongs to the entry `seq`.
fn take<T>(file: &mut columns::Reader, seq: u64, get: fn(&columns::Row) -> Result<T>) -> Result<Option<T>> {
    let item = match file.peek()? {
        Some(row) if row.get::<u64>("seq")? == seq => get(&row)?,
        _ => return Ok(None),
    };
    file.advance();
    Ok(Some(item))
}
