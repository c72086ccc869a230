//! Completes the record of a run that did not end in order.

use std::collections::HashMap;

use record::{Entry, Exchange, Nanos, Outcome, Planned, RequestRecord, RunInfo, StageRecord};

/// The requests that were sent and have no outcome so far.
#[derive(Default)]
pub struct InFlight {
    requests: HashMap<(u32, bool, u64), RequestRecord>,
    /// The last known moment of each stage. Damage can take an outcome from any stage, not only from the last.
    latest: HashMap<u32, Nanos>,
}

fn key(plan: &Planned) -> (u32, bool, u64) {
    (plan.stage, !plan.warmup, plan.index)
}

impl InFlight {
    /// Holds back a `Sent`, and passes on every other entry.
    pub fn pass(&mut self, entry: Entry) -> Option<Entry> {
        match entry {
            Entry::Sent { plan, due, at } => {
                self.advance(plan.stage, at);
                let request = RequestRecord::new(plan, due, Outcome::Cancelled);
                self.requests.insert(key(&request.plan), RequestRecord { sent: Some(at), ..request });
                return None;
            }
            Entry::Request(ref exchange) => {
                self.advance(exchange.request.plan.stage, exchange.request.ended);
                self.requests.remove(&key(&exchange.request.plan));
            }
            Entry::Scrape(ref scrape) => self.advance(scrape.stage, scrape.at),
            Entry::Stage(_) | Entry::Timing { .. } => {}
        }
        Some(entry)
    }

    fn advance(&mut self, stage: u32, to: Nanos) {
        let latest = self.latest.entry(stage).or_default();
        *latest = to.max(*latest);
    }

    /// The requests still in flight, as cancelled at their stage's last known moment, in the plan's order.
    pub fn cancel(&mut self) -> Vec<Entry> {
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

/// Brings `info` up to date with a stage's record. Either may be the later, as either write may have failed.
pub fn note_stage(info: &mut RunInfo, stage: &StageRecord) {
    match info.stages.iter_mut().find(|known| known.plan.index == stage.plan.index) {
        Some(known) if known.end.is_some() || known.error.is_some() => {}
        Some(known) => known.clone_from(stage),
        None => {
            info.stages.push(stage.clone());
            info.stages.sort_by_key(|stage| stage.plan.index);
        }
    }
}
