//! Merges the raw records of a run's shards into one stream on one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use analysis::Summary;
use record::{ClientHealth, Entry, Nanos, RunInfo, Shard, StageEnd, StageRecord, Stop};

use super::check::{self, LeftOut};
use super::reader::ShardReader;
use crate::atomic;
use crate::error::{Error, Result};
use crate::layout::parse_shard_folder;
use crate::records::Records;

/// The entries of several shards as one stream, with times counted from the earliest shard's origin.
pub struct MergedShards {
    location: PathBuf,
    readers: Vec<ShardReader>,
    left_out: LeftOut,
    /// For each stage, the index of the one reader whose scrapes are used. All shards scrape the same server, so
    /// the others' scrapes would be duplicates.
    scrape_source: BTreeMap<u32, usize>,
}

impl MergedShards {
    /// Opens the shard `folders` of the run at `location`. Damaged and mismatched shards are left out. A shard
    /// that may be intact but cannot be read now fails the merge.
    pub fn open(location: &Path, folders: &[PathBuf]) -> Result<Self> {
        // A shard that is read from its journal keeps that file open.
        net::raise_open_files();
        let (mut readers, mut unreadable) = (Vec::new(), Vec::new());
        for folder in folders {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let Some(shard) = parse_shard_folder(&name) else { continue };
            match Records::open_with_final_info(folder) {
                Ok(records) => readers.push(ShardReader::new(name, records)),
                Err(error) if error.unavailable => return Err(error),
                Err(error) => unreadable.push((shard, error)),
            }
        }
        readers.sort_by_key(|reader| (reader.shard.count, reader.shard.index));
        let mismatched = check::remove_mismatched(&mut readers);
        let Some(origin) = readers.iter().map(|reader| reader.records.info.origin_unix_ns).min() else {
            let first = unreadable.into_iter().next().map(|(_, error)| error);
            return Err(first.unwrap_or_else(|| Error::new(location, "holds no shard")));
        };
        for reader in &mut readers {
            reader.offset = Nanos(reader.records.info.origin_unix_ns) - Nanos(origin);
            reader.advance()?;
        }
        Ok(Self {
            location: location.to_owned(),
            readers,
            left_out: LeftOut { mismatched, unreadable },
            scrape_source: BTreeMap::new(),
        })
    }

    pub fn location(&self) -> &Path {
        &self.location
    }

    pub fn records(&self) -> impl Iterator<Item = &Records> {
        self.readers.iter().map(|reader| &reader.records)
    }

    /// See `Records::remove_abandoned_files`.
    pub fn remove_abandoned_files(&self) {
        atomic::remove_abandoned(&self.location);
        self.records().for_each(Records::remove_abandoned_files);
    }

    /// The first shard, if the merged requests are not exactly one server's load: a shard is missing, or used other
    /// URLs. Given a shard, the analysis does not compare the server's counters with the requests.
    pub fn shard_if_partial(&self) -> Option<Shard> {
        let first = self.readers.first()?;
        let one_server = self.records().all(|records| records.info.urls == first.records.info.urls);
        (first.shard.count as usize > self.readers.len() || !one_server).then_some(first.shard)
    }

    /// The description of the whole run.
    pub fn info(&self) -> RunInfo {
        let Some(first) = self.readers.first() else { return RunInfo::default() };
        let mut info = first.records.info.clone();
        let stages = self.records().flat_map(|records| &records.info.stages);
        let indices: BTreeSet<u32> = stages.map(|stage| stage.plan.index).collect();
        info.stages = indices.into_iter().filter_map(|index| self.stage(index)).collect();
        info.id += "-merged";
        info.shard = None;
        info.origin_unix_ns = (Nanos(info.origin_unix_ns) - first.offset).0;
        info.start_at = self
            .readers
            .iter()
            .filter_map(|reader| Some(reader.records.info.start_at? + reader.offset))
            .min();
        info
    }

    /// A stage lasts from its first start to its last end, and has ended only if it has in every shard.
    fn stage(&self, index: u32) -> Option<StageRecord> {
        let mut merged =
            self.readers.iter().filter_map(|reader| reader.stage(index)).reduce(|a, b| StageRecord {
                started: a.started.min(b.started),
                end: a.end.zip(b.end).map(|(a, b)| StageEnd {
                    at: a.at.max(b.at),
                    stop: if a.stop == Stop::Done { b.stop } else { a.stop },
                    client: ClientHealth {
                        workers: a.client.workers.saturating_add(b.client.workers),
                        busy: a.client.busy.max(b.client.busy),
                    },
                }),
                error: a.error.or(b.error),
                plan: a.plan,
            })?;
        merged.end = merged.end.filter(|_| self.readers.iter().all(|reader| reader.stage(index).is_some()));
        Some(merged)
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            let heads = self.readers.iter().enumerate();
            let keys = heads.filter_map(|(index, reader)| Some((merge_key(reader.head.as_ref()?), index)));
            let Some((_, earliest)) = keys.min() else { return Ok(None) };
            match self.readers[earliest].advance()? {
                Some(Entry::Scrape(scrape))
                    if *self.scrape_source.entry(scrape.stage).or_insert(earliest) != earliest => {}
                Some(Entry::Stage(stage)) => {
                    let index = stage.plan.index;
                    // The stage must not appear ended while any shard still has entries of it.
                    let has_more = |reader: &ShardReader| {
                        reader.head.as_ref().is_some_and(|head| merge_key(head).0 == index)
                    };
                    let mut merged = self.stage(index).unwrap_or(stage);
                    merged.end = merged.end.filter(|_| !self.readers.iter().any(has_more));
                    return Ok(Some(Entry::Stage(merged)));
                }
                other => return Ok(other),
            }
        }
    }

    /// Adds to `summary` the shards that are missing, mismatched, late or unfinished.
    pub fn add_warnings(&self, summary: &mut Summary) {
        check::add_warnings(&self.readers, &self.left_out, summary);
    }
}

/// The stage and the time by which entries are merged. The time is when the entry was recorded.
fn merge_key(entry: &Entry) -> (u32, Nanos) {
    match entry {
        Entry::Stage(stage) => (stage.plan.index, stage.end.map_or(stage.started, |end| end.at)),
        Entry::Sent { plan, at, .. } => (plan.stage, *at),
        Entry::Request(exchange) => (exchange.request.plan.stage, exchange.request.ended),
        Entry::Scrape(scrape) => (scrape.stage, scrape.at),
        Entry::Timing { stage, .. } => (*stage, Nanos::ZERO),
    }
}
