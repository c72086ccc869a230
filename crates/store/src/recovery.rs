//! Fills in what a crash or damage left out of a journal: the outcomes of requests, and the state of stages.

use std::collections::HashMap;

use record::{Entry, Exchange, Nanos, Outcome, Planned, RequestRecord, RunInfo, StageRecord};

/// The requests that were sent and have no outcome so far.
#[derive(Default)]
pub struct InFlight {
    requests: HashMap<RequestKey, RequestRecord>,
    /// The latest time seen in each stage. It is kept for all stages, as damage can lose an outcome in any of them.
    latest: HashMap<u32, Nanos>,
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
    /// Keeps a `Sent` until its outcome comes, and returns `None` for it. Returns every other entry unchanged.
    pub fn track(&mut self, entry: Entry) -> Option<Entry> {
        match entry {
            Entry::Sent { plan, due, at } => {
                self.update_latest(plan.stage, at);
                let request = RequestRecord::new(plan, due, Outcome::Cancelled);
                self.requests.insert(key(&request.plan), RequestRecord { sent: Some(at), ..request });
                return None;
            }
            Entry::Request(ref exchange) => {
                self.update_latest(exchange.request.plan.stage, exchange.request.ended);
                self.requests.remove(&key(&exchange.request.plan));
            }
            Entry::Scrape(ref scrape) => self.update_latest(scrape.stage, scrape.at),
            Entry::Stage(_) | Entry::Timing { .. } => {}
        }
        Some(entry)
    }

    fn update_latest(&mut self, stage: u32, time: Nanos) {
        let latest = self.latest.entry(stage).or_default();
        *latest = time.max(*latest);
    }

    /// The requests still in flight, as cancelled at their stage's latest time, in the plan's order.
    pub fn cancel_remaining(&mut self) -> Vec<Entry> {
        let mut requests: Vec<_> = self.requests.drain().map(|(_, request)| request).collect();
        requests.sort_by_key(|request| key(&request.plan));
        let end = |request: RequestRecord| {
            let ended = self.latest.get(&request.plan.stage).copied().unwrap_or(request.ended);
            RequestRecord { ended, ..request }
        };
        requests
            .into_iter()
            .map(|request| Entry::Request(Exchange { request: end(request), chunks: vec![] }))
            .collect()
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
