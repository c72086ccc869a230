//! A run's entries as four Parquet files, and back, with nothing lost.
//!
//! Each entry has a number, `seq`, which restores their order across the files. Stage records are few, and
//! travel in the footer of `requests.parquet`.

mod chunk;
mod request;
mod scrape;
mod timing;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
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

const STAGES_KEY: &str = "tokometer.stages";

/// The CRC-32 of each file. Parquet itself would read many a changed byte as a plausible value.
pub type Checksums = BTreeMap<String, u32>;

fn checksum(path: &Path) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    let mut sum = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        sum.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(sum.finalize())
}

/// A Parquet file that is being written.
struct Table {
    path: PathBuf,
    rows: columns::Writer<Draft>,
}

impl Table {
    fn new(path: PathBuf, example: fn(&mut Cells)) -> Result<Self> {
        let draft = Draft::new(&path).at(&path, "cannot be written")?;
        let rows = columns::Writer::new(draft, example).map_err(|error| unwritable(&path, error))?;
        Ok(Self { path, rows })
    }

    fn row(&mut self, fill: impl FnOnce(&mut Cells)) -> Result<()> {
        self.rows.row(fill).map_err(|error| unwritable(&self.path, error))
    }

    fn commit(self) -> Result<u32> {
        let draft = self.rows.finish().map_err(|error| unwritable(&self.path, error))?;
        draft.commit().and_then(|()| checksum(&self.path)).at(&self.path, "cannot be written")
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
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            requests: Table::new(folder.join(REQUESTS), request::example)?,
            chunks: Table::new(folder.join(CHUNKS), chunk::example)?,
            server: Table::new(folder.join(SERVER), scrape::example)?,
            timings: Table::new(folder.join(TIMINGS), timing::example)?,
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

    pub fn commit(mut self) -> Result<Checksums> {
        let stages = serde_json::to_string(&self.stages).at(&self.requests.path, "cannot be written")?;
        self.requests.rows.note(STAGES_KEY, stages);
        let tables = FILES.into_iter().zip([self.requests, self.chunks, self.server, self.timings]);
        tables.map(|(name, table)| Ok((name.to_owned(), table.commit()?))).collect()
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
    /// Opens the files in the local `folder`, which messages call `location`.
    pub fn open(folder: &Path, location: &Path, checksums: &Checksums) -> Result<Self> {
        let open = |name: &str| {
            let (path, location) = (folder.join(name), location.join(name));
            let found = checksum(&path).at(&location, "cannot be read")?;
            if checksums.get(name).is_some_and(|&expected| expected != found) {
                let reason =
                    "does not match its checksum in run.json: it is damaged, rewritten or another run's";
                return Err(Error::new(&location, reason));
            }
            columns::Reader::open(&path, &location)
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
