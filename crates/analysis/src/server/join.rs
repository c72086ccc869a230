//! Sets the server's timing of each request beside the client's, to find the time that it leaves unexplained.

use std::collections::{HashSet, VecDeque};

use record::{Outcome, RequestRecord, ServerTiming};

use super::breakdown::BreakdownBuilder;
use super::summary::{Breakdown, Matching};

/// A poll can overtake the record of its request, so this many timings wait to learn if theirs is warm-up.
const HELD_BACK: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Timings {
    in_reply: BreakdownBuilder,
    polled: BreakdownBuilder,
    /// By the engine's id: milliseconds as the client measured them, and as the server explains them.
    measured: Vec<(u64, f32)>,
    explained: Vec<(u64, f32)>,
    warmup_ids: HashSet<u64>,
    held: VecDeque<ServerTiming>,
}

impl Timings {
    pub fn push_request(&mut self, request: &RequestRecord) {
        let id = request.reply_id.as_deref().and_then(engine_id);
        if request.plan.warmup {
            self.warmup_ids.extend(id);
            return;
        }
        let (Outcome::Ok, Some(sent)) = (&request.outcome, request.sent) else { return };
        // A server's clock runs on to the end of its reply, which may come well after the last token chunk.
        let latency_ms = (request.ended - sent).ms();
        self.measured.extend(id.map(|id| (id, latency_ms as f32)));
        if let Some(timing) = &request.server {
            self.in_reply.push(timing);
            if let Some(ms) = explained_ms(timing) {
                self.in_reply.push_unexplained(latency_ms - ms);
            }
        }
    }

    pub fn push_polled(&mut self, timing: &ServerTiming) {
        self.held.push_back(timing.clone());
        if self.held.len() > HELD_BACK
            && let Some(oldest) = self.held.pop_front()
        {
            self.count_polled(&oldest);
        }
    }

    fn count_polled(&mut self, timing: &ServerTiming) {
        let id = timing.id.as_deref().and_then(engine_id);
        if !id.is_some_and(|id| self.warmup_ids.remove(&id)) {
            self.polled.push(timing);
            self.explained.extend(id.zip(explained_ms(timing).map(|ms| ms as f32)));
        }
    }

    /// A server that gives both kinds describes each request twice; the polled records say more.
    pub fn finish(mut self) -> (Breakdown, Option<Matching>) {
        std::mem::take(&mut self.held).iter().for_each(|timing| self.count_polled(timing));
        if self.polled.is_empty() {
            let matching = (!self.in_reply.is_empty()).then_some(Matching::InReply);
            return (self.in_reply.finish(), matching);
        }
        let measured = unambiguous(self.measured);
        let mut matching = Matching::Unmatched;
        for (id, explained) in unambiguous(self.explained) {
            if let Ok(found) = measured.binary_search_by_key(&id, |(id, _)| *id) {
                self.polled.push_unexplained(f64::from(measured[found].1 - explained));
                matching = Matching::ById;
            }
        }
        (self.polled.finish(), Some(matching))
    }
}

/// The number in `chatcmpl-7`, `cmpl-7` or `7`.
fn engine_id(id: &str) -> Option<u64> {
    id.split_once('-').map_or(id, |(_, number)| number).parse().ok()
}

fn explained_ms(timing: &ServerTiming) -> Option<f64> {
    timing.broken.is_empty().then(|| timing.phases_ms.values().sum())
}

/// The rows whose id occurs once, sorted by it. Each worker numbers its own requests, so ids can repeat.
fn unambiguous(mut rows: Vec<(u64, f32)>) -> Vec<(u64, f32)> {
    rows.sort_unstable_by_key(|(id, _)| *id);
    rows.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1).map(|same| same[0]).collect()
}
