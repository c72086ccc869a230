//! Merges the shards of one run, by their raw records, onto one clock.

mod check;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use analysis::Summary;
use record::{ClientHealth, Entry, Nanos, RunInfo, Shard, StageEnd, StageRecord, Stop};

use crate::error::{Error, Result};
use crate::place::Listing;
use crate::replay::Records;

/// The folder that a shard writes inside the run's location.
pub fn shard_folder(shard: Shard) -> String {
    format!("shard-{}-of-{}", shard.index, shard.count)
}

pub(crate) fn parse_name(name: &str) -> Option<Shard> {
    let (index, count) = name.strip_prefix("shard-")?.split_once("-of-")?;
    Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? })
        .filter(|shard| shard.index < shard.count)
}

/// The shard folders that `location` holds.
pub(crate) fn folders(location: &Path, listing: &Listing) -> Vec<PathBuf> {
    listing.folders.iter().filter(|name| parse_name(name).is_some()).map(|name| location.join(name)).collect()
}

struct Part {
    name: String,
    shard: Shard,
    records: Records,
    /// What moves its moments onto the merged clock.
    offset: Nanos,
    /// Its next entry, already moved.
    head: Option<Entry>,
}

impl Part {
    fn advance(&mut self) -> Result<Option<Entry>> {
        let mut next = self.records.next_entry()?;
        next.iter_mut().for_each(|entry| shift(entry, self.offset));
        Ok(std::mem::replace(&mut self.head, next))
    }

    fn stage(&self, index: u32) -> Option<StageRecord> {
        let mut stage = self.records.info.stages.iter().find(|stage| stage.plan.index == index)?.clone();
        shift_stage(&mut stage, self.offset);
        Some(stage)
    }
}

pub struct Merged {
    parts: Vec<Part>,
    left_out: check::LeftOut,
    /// For each stage, the one part whose scrapes count. All of them watch the same server.
    scraper: BTreeMap<u32, usize>,
}

impl Merged {
    pub fn open(location: &Path, folders: &[PathBuf]) -> Result<Self> {
        // Each shard keeps four files open.
        net::raise_open_files();
        let (mut parts, mut unreadable) = (Vec::new(), Vec::new());
        for folder in folders {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let Some(named) = parse_name(&name) else { continue };
            match Records::open_described(folder) {
                Ok(records) => {
                    let shard = records.info.shard.unwrap_or(Shard::WHOLE);
                    parts.push(Part { name, shard, records, offset: Nanos::ZERO, head: None });
                }
                Err(error) if error.passing => return Err(error),
                Err(error) => unreadable.push((named, error)),
            }
        }
        parts.sort_by_key(|part| (part.shard.count, part.shard.index));
        let mismatched = check::remove_mismatched(&mut parts);
        let Some(origin) = parts.iter().map(|part| part.records.info.origin_unix_ns).min() else {
            let first = unreadable.into_iter().next().map(|(_, error)| error);
            return Err(first.unwrap_or_else(|| Error::new(location, "holds no shard")));
        };
        for part in &mut parts {
            part.offset = Nanos(part.records.info.origin_unix_ns) - Nanos(origin);
            part.advance()?;
        }
        Ok(Self { parts, left_out: check::LeftOut { mismatched, unreadable }, scraper: BTreeMap::new() })
    }

    pub fn records(&self) -> impl Iterator<Item = &Records> {
        self.parts.iter().map(|part| &part.records)
    }

    /// One of its shards, if the server's counters cannot be held against the merged requests: a shard is
    /// missing, or went to another server.
    pub fn incomplete(&self) -> Option<Shard> {
        let first = self.parts.first()?;
        let one_server = self.records().all(|records| records.info.urls == first.records.info.urls);
        (first.shard.count as usize > self.parts.len() || !one_server).then_some(first.shard)
    }

    /// The description of the whole run.
    pub fn info(&self) -> RunInfo {
        let Some(first) = self.parts.first() else { return RunInfo::default() };
        let mut info = first.records.info.clone();
        let stages = self.records().flat_map(|records| &records.info.stages);
        let indices: std::collections::BTreeSet<u32> = stages.map(|stage| stage.plan.index).collect();
        info.stages = indices.into_iter().filter_map(|index| self.stage(index)).collect();
        info.id += "-merged";
        info.shard = None;
        info.origin_unix_ns = (Nanos(info.origin_unix_ns) - first.offset).0;
        info.start_at =
            self.parts.iter().filter_map(|part| Some(part.records.info.start_at? + part.offset)).min();
        info
    }

    /// A stage lasts from its first start to its last end, and has ended only if it has in every shard.
    fn stage(&self, index: u32) -> Option<StageRecord> {
        let mut merged =
            self.parts.iter().filter_map(|part| part.stage(index)).reduce(|a, b| StageRecord {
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
        merged.end = merged.end.filter(|_| self.parts.iter().all(|part| part.stage(index).is_some()));
        Some(merged)
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            let heads =
                self.parts.iter().enumerate().filter_map(|(at, part)| Some((order(part.head.as_ref()?), at)));
            let Some((_, at)) = heads.min() else { return Ok(None) };
            match self.parts[at].advance()? {
                Some(Entry::Scrape(scrape)) if *self.scraper.entry(scrape.stage).or_insert(at) != at => {}
                Some(Entry::Stage(stage)) => {
                    let index = stage.plan.index;
                    let more = |part: &Part| part.head.as_ref().is_some_and(|head| order(head).0 == index);
                    let mut merged = self.stage(index).unwrap_or(stage);
                    merged.end = merged.end.filter(|_| !self.parts.iter().any(more));
                    return Ok(Some(Entry::Stage(merged)));
                }
                other => return Ok(other),
            }
        }
    }

    /// Adds what is wrong with the set of shards to the summary of their records.
    pub fn judge(&self, summary: &mut Summary) {
        check::judge(&self.parts, &self.left_out, summary);
    }
}

/// Entries merge stage by stage, and within a stage by when they became known.
fn order(entry: &Entry) -> (u32, Nanos) {
    match entry {
        Entry::Stage(stage) => (stage.plan.index, stage.end.map_or(stage.started, |end| end.at)),
        Entry::Sent { plan, at, .. } => (plan.stage, *at),
        Entry::Request(exchange) => (exchange.request.plan.stage, exchange.request.ended),
        Entry::Scrape(scrape) => (scrape.stage, scrape.at),
        Entry::Timing { stage, .. } => (*stage, Nanos::ZERO),
    }
}

fn shift(entry: &mut Entry, offset: Nanos) {
    let later = |moment: &mut Nanos| *moment = *moment + offset;
    match entry {
        Entry::Stage(stage) => shift_stage(stage, offset),
        Entry::Sent { due, at, .. } => [due, at].into_iter().for_each(later),
        Entry::Request(exchange) => {
            let request = &mut exchange.request;
            [&mut request.due, &mut request.ended].into_iter().chain(&mut request.sent).for_each(later);
            exchange.chunks.iter_mut().map(|chunk| &mut chunk.at).for_each(later);
        }
        Entry::Scrape(scrape) => later(&mut scrape.at),
        Entry::Timing { .. } => {}
    }
}

fn shift_stage(stage: &mut StageRecord, offset: Nanos) {
    stage.started = stage.started + offset;
    stage.end = stage.end.map(|end| StageEnd { at: end.at + offset, ..end });
}
