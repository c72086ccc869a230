//! Fills in what a crash or damage left out of a journal: the outcomes of requests, and the state of stages.

use std::collections::{HashMap, VecDeque};

use record::{Entry, Exchange, Nanos, Outcome, Planned, RequestRecord, RunInfo, StageRecord};

use crate::journal::Item;

/// The requests that were sent and have no final record so far.
#[derive(Clone, Default)]
pub struct InFlight {
    /// The `Sent` or the provisional record of each.
    requests: HashMap<RequestKey, Item>,
    /// The latest time seen in each stage. It is kept for all stages, as damage can lose an outcome in any of them.
    pub latest: HashMap<u32, Nanos>,
    ready: VecDeque<Entry>,
}

/// Identifies a request. Sorts by stage, with a stage's warm-up requests before its measured ones.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RequestKey {
    stage: u32,
    measured: bool,
    index: u64,
}

fn key(plan: &Planned) -> RequestKey {
    RequestKey { stage: plan.stage, measured: !plan.warmup, index: plan.index }
}

impl InFlight {
    /// Takes the journal's next item. One that a final record should replace is kept, and any other goes to `pop`.
    pub fn push(&mut self, item: Item) {
        match &item {
            Item::Entry(Entry::Sent { plan, at, .. }) => {
                self.update_latest(plan.stage, *at);
                self.requests.insert(key(plan), item);
                return;
            }
            Item::Provisional(Exchange { request, .. }) => {
                self.update_latest(request.plan.stage, request.ended);
                self.requests.insert(key(&request.plan), item);
                return;
            }
            Item::Entry(Entry::Request(Exchange { request, .. })) => {
                self.update_latest(request.plan.stage, request.ended);
                self.requests.remove(&key(&request.plan));
            }
            Item::Entry(Entry::Scrape(scrape)) => self.update_latest(scrape.stage, scrape.at),
            Item::Entry(Entry::Stage(StageRecord { plan, end: Some(_), .. })) => self.end_up_to(plan.index),
            Item::Entry(Entry::Stage(_) | Entry::Timing { .. }) => {}
        }
        if let Item::Entry(entry) = item {
            self.ready.push_back(entry);
        }
    }

    /// The items that it keeps.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.requests.values()
    }

    /// Marks the end of the journal.
    pub fn finish(&mut self) {
        self.end_up_to(u32::MAX);
    }

    /// The next entry for the run's readers.
    pub fn pop(&mut self) -> Option<Entry> {
        self.ready.pop_front()
    }

    fn update_latest(&mut self, stage: u32, time: Nanos) {
        let latest = self.latest.entry(stage).or_default();
        *latest = time.max(*latest);
    }

    /// Ends the requests of the stages up to `last`, in the plan's order. One that has no provisional record is
    /// cancelled at its stage's latest time.
    fn end_up_to(&mut self, last: u32) {
        let mut requests: Vec<_> = self.requests.extract_if(|key, _| key.stage <= last).collect();
        requests.sort_by(|a, b| a.0.cmp(&b.0));
        self.ready.extend(requests.into_iter().map(|(key, item)| match item {
            Item::Entry(Entry::Sent { plan, due, at }) => {
                let ended = self.latest.get(&key.stage).copied().unwrap_or(at);
                let request = RequestRecord {
                    sent: Some(at),
                    ended,
                    ..RequestRecord::new(plan, due, Outcome::Cancelled)
                };
                Entry::Request(Exchange { request, chunks: Vec::new() })
            }
            Item::Entry(entry) => entry,
            Item::Provisional(exchange) => Entry::Request(exchange),
        }));
    }
}

/// Updates `info` with a stage's record from the journal, unless `info` already has that stage's end. Either
/// `run.json` or the journal may be ahead of the other, as a write to either may have failed.
pub fn update_stage(info: &mut RunInfo, stage: &StageRecord) {
    match info.stages.binary_search_by_key(&stage.plan.index, |known| known.plan.index) {
        Ok(at) if info.stages[at].end.is_some() || info.stages[at].error.is_some() => {}
        Ok(at) => info.stages[at].clone_from(stage),
        Err(at) => info.stages.insert(at, stage.clone()),
    }
}
