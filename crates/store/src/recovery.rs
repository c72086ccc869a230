//! Fills in what a crash or damage left out of a journal: the outcomes of requests, and the state of stages.

use std::collections::{HashMap, VecDeque};

use record::{Entry, Exchange, Nanos, Outcome, Planned, RequestRecord, RunInfo, StageRecord};

/// The requests that were sent and have no outcome so far.
#[derive(Default)]
pub struct InFlight {
    requests: HashMap<RequestKey, RequestRecord>,
    /// The latest time seen in each stage. It is kept for all stages, as damage can lose an outcome in any of them.
    latest: HashMap<u32, Nanos>,
    ready: VecDeque<Entry>,
}

/// Identifies a request. Sorts by stage, with a stage's warm-up requests before its measured ones.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RequestKey {
    stage: u32,
    measured: bool,
    index: u64,
}

fn key(plan: &Planned) -> RequestKey {
    RequestKey { stage: plan.stage, measured: !plan.warmup, index: plan.index }
}

impl InFlight {
    /// Takes the journal's next entry. A `Sent` is kept until its outcome comes, and any other is passed on to `pop`.
    pub fn push(&mut self, entry: Entry) {
        match entry {
            Entry::Sent { plan, due, at } => {
                self.update_latest(plan.stage, at);
                let request = RequestRecord::new(plan, due, Outcome::Cancelled);
                self.requests.insert(key(&request.plan), RequestRecord { sent: Some(at), ..request });
                return;
            }
            Entry::Request(ref exchange) => {
                self.update_latest(exchange.request.plan.stage, exchange.request.ended);
                self.requests.remove(&key(&exchange.request.plan));
            }
            Entry::Scrape(ref scrape) => self.update_latest(scrape.stage, scrape.at),
            Entry::Stage(StageRecord { ref plan, end: Some(_), .. }) => self.cancel_up_to(plan.index),
            Entry::Stage(_) | Entry::Timing { .. } => {}
        }
        self.ready.push_back(entry);
    }

    /// Marks the end of the journal.
    pub fn finish(&mut self) {
        self.cancel_up_to(u32::MAX);
    }

    /// The next entry for the run's readers.
    pub fn pop(&mut self) -> Option<Entry> {
        self.ready.pop_front()
    }

    fn update_latest(&mut self, stage: u32, time: Nanos) {
        let latest = self.latest.entry(stage).or_default();
        *latest = time.max(*latest);
    }

    /// Ends the requests of the stages up to `last`, as cancelled at their stage's latest time, in the plan's order.
    fn cancel_up_to(&mut self, last: u32) {
        let mut requests: Vec<_> = self.requests.extract_if(|key, _| key.stage <= last).collect();
        requests.sort_by(|a, b| a.0.cmp(&b.0));
        for (key, request) in requests {
            let ended = self.latest.get(&key.stage).copied().unwrap_or(request.ended);
            let request = RequestRecord { ended, ..request };
            self.ready.push_back(Entry::Request(Exchange { request, chunks: Vec::new() }));
        }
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
