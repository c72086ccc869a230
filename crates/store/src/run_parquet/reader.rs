//! Reads a run's entries from its Parquet files, in their original order.

use std::collections::VecDeque;
use std::path::Path;

use record::{Entry, Exchange, StageRecord};

use super::checksum::{Checksums, checksum};
use super::{STAGES_KEY, chunk, request, scrape, timing};
use crate::columns;
use crate::error::{Context, Error, Result};
use crate::layout::{CHUNKS, REQUESTS, SERVER, TIMINGS};

/// Limits what a damaged count of chunks can make us allocate.
const MAX_PREALLOCATED_CHUNKS: u64 = 1 << 16;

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
            let found = checksum(&path).context(&location, "cannot be read")?;
            if checksums.get(name).is_some_and(|&expected| expected != found) {
                let reason = "does not match its checksum: it is damaged, rewritten or another run's";
                return Err(Error::new(&location, reason));
            }
            columns::Reader::open(&path, &location)
        };
        let requests = open(REQUESTS)?;
        let stages = serde_json::from_str(requests.footer_value(STAGES_KEY).unwrap_or_default())
            .context(&location.join(REQUESTS), "has a damaged list of stages")?;
        Ok(Self { requests, chunks: open(CHUNKS)?, server: open(SERVER)?, timings: open(TIMINGS)?, stages })
    }

    /// The entry with the lowest sequence number that has not been read.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        let stage = self.stages.front().map(|(seq, _)| *seq);
        let (request, scrape) = (peek_seq(&mut self.requests)?, peek_seq(&mut self.server)?);
        let first = [stage, request, scrape, peek_seq(&mut self.timings)?].into_iter().flatten().min();
        let Some(seq) = first else { return Ok(None) };
        Ok(if first == stage {
            self.stages.pop_front().map(|(_, stage)| Entry::Stage(stage))
        } else if first == request {
            self.exchange(seq)?.map(Entry::Request)
        } else if first == scrape {
            self.scrape(seq)?
        } else {
            take_row(&mut self.timings, seq, timing::get)?
        })
    }

    fn exchange(&mut self, seq: u64) -> Result<Option<Exchange>> {
        let Some((request, count)) = take_row(&mut self.requests, seq, request::get)? else {
            return Ok(None);
        };
        let mut chunks = Vec::with_capacity(count.min(MAX_PREALLOCATED_CHUNKS) as usize);
        while let Some(chunk) = take_row(&mut self.chunks, seq, chunk::get)? {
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
        while let Some(sample) = take_row(&mut self.server, seq, scrape::get_sample)? {
            if let Ok(samples) = &mut scrape.samples {
                samples.extend(sample);
            }
        }
        Ok(Some(Entry::Scrape(scrape)))
    }
}

/// The sequence number of the file's next row.
fn peek_seq(file: &mut columns::Reader) -> Result<Option<u64>> {
    file.peek()?.map(|row| row.get("seq")).transpose()
}

/// Takes the file's next row if it belongs to the entry `seq`.
fn take_row<T>(
    file: &mut columns::Reader,
    seq: u64,
    get: fn(&columns::Row) -> Result<T>,
) -> Result<Option<T>> {
    let item = match file.peek()? {
        Some(row) if row.get::<u64>("seq")? == seq => get(&row)?,
        _ => return Ok(None),
    };
    file.advance();
    Ok(Some(item))
}
