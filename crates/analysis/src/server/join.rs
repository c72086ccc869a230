//! Joins the server's timing of each request with the client's, to find the time that the server does not account for.

use std::collections::BTreeSet;

use itertools::{EitherOrBoth, Itertools};
use record::{Exchange, Outcome, Phase, ServerTiming};

use super::breakdown::BreakdownBuilder;
use super::summary::{Breakdown, Matching};
use crate::spool::{Scratch, Spool};

/// Only the last records of a warm-up can still be on the server, so only this many of the highest ids are kept.
const MAX_WARMUP_IDS: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct Timings {
    in_reply: BreakdownBuilder,
    polled: BreakdownBuilder,
    /// Each request's id in the engine, with its latency in milliseconds as the client measured it.
    measured: Spool<(u64, f32)>,
    /// Each polled record's id, with the sum of its phases in milliseconds.
    explained: Spool<(u64, f32)>,
    /// A server stores a record after its reply has ended, so records of the warm-up may be polled during the stage.
    warmup_ids: BTreeSet<u64>,
    /// The sum and the number of the TPOTs that timings in replies give.
    tpot_sum_ms: f64,
    tpot_count: u64,
}

impl Timings {
    pub fn new(scratch: &Scratch) -> Self {
        Self {
            in_reply: BreakdownBuilder::new(scratch),
            polled: BreakdownBuilder::new(scratch),
            measured: Spool::new(scratch),
            explained: Spool::new(scratch),
            ..Self::default()
        }
    }

    pub fn push_request(&mut self, Exchange { request, chunks }: &Exchange) {
        let id = request.reply_id.as_deref().and_then(engine_id);
        if request.plan.warmup {
            self.warmup_ids.extend(id);
            if self.warmup_ids.len() > MAX_WARMUP_IDS {
                self.warmup_ids.pop_first();
            }
            return;
        }
        let (Outcome::Ok, Some(sent)) = (&request.outcome, request.sent) else { return };
        // A server's clock runs on to the end of its reply, which may come well after the last token chunk.
        let latency_ms = (request.ended - sent).ms();
        self.measured.extend(id.map(|id| (id, latency_ms as f32)));
        if let Some(timing) = &request.server {
            let timing = &without_sampling(timing, chunks.first().map(|first| (first.at - sent).ms()));
            self.in_reply.push(timing);
            let later_tokens = request.output_tokens.map_or(0, |count| count.tokens.saturating_sub(1));
            if let Some(decode) = timing.phases_ms.get(&Phase::Decode).filter(|_| later_tokens > 0) {
                self.tpot_sum_ms += decode / f64::from(later_tokens);
                self.tpot_count += 1;
            }
            if let Some(ms) = explained_ms(timing) {
                self.in_reply.push_unexplained(latency_ms - ms);
            }
        }
    }

    pub fn push_polled(&mut self, timing: &ServerTiming) {
        let id = timing.id.as_deref().and_then(engine_id);
        if !id.is_some_and(|id| self.warmup_ids.remove(&id)) {
            self.polled.push(timing);
            self.explained.extend(id.zip(explained_ms(timing).map(|ms| ms as f32)));
        }
    }

    pub fn mean_tpot(&self) -> Option<f64> {
        (self.tpot_count > 0).then(|| self.tpot_sum_ms / self.tpot_count as f64)
    }

    /// Where a server gives both timings in replies and polled records, the polled ones are used, as they have more
    /// detail.
    pub fn finish(mut self) -> (Breakdown, Option<Matching>) {
        if self.polled.is_empty() {
            let matching = (!self.in_reply.is_empty()).then_some(Matching::InReply);
            return (self.in_reply.finish(), matching);
        }
        let (measured, explained) = (unambiguous(&mut self.measured), unambiguous(&mut self.explained));
        let mut matching = Matching::Unmatched;
        for pair in measured.merge_join_by(explained, |a, b| a.0.cmp(&b.0)) {
            if let EitherOrBoth::Both((_, measured), (_, explained)) = pair {
                self.polled.push_unexplained(f64::from(measured - explained));
                matching = Matching::ById;
            }
        }
        (self.polled.finish(), Some(matching))
    }
}

/// Corrects Ollama's queue time. (It is the only server that reports a load phase.)
///
/// Ollama does not time its queue, so that phase is whatever remains of its total, which includes sampling every token.
/// The part that does not fit before the first token is moved to decoding.
fn without_sampling(timing: &ServerTiming, ttft_ms: Option<f64>) -> ServerTiming {
    let mut timing = timing.clone();
    let phases = &mut timing.phases_ms;
    if phases.contains_key(&Phase::Load)
        && let Some(rest) = phases.remove(&Phase::Queue)
        && let Some(ttft_ms) = ttft_ms
    {
        let room = ttft_ms - phases.range(..Phase::Decode).map(|(_, ms)| ms).sum::<f64>();
        let queue = rest.min(room).max(0.0);
        phases.insert(Phase::Queue, queue);
        *phases.entry(Phase::Decode).or_default() += rest - queue;
    }
    timing
}

/// The number in `chatcmpl-7`, `cmpl-7` or `7`.
fn engine_id(id: &str) -> Option<u64> {
    id.split_once('-').map_or(id, |(_, number)| number).parse().ok()
}

fn explained_ms(timing: &ServerTiming) -> Option<f64> {
    timing.broken.is_empty().then(|| timing.phases_ms.values().sum())
}

/// The rows whose id occurs once, sorted by it. Each worker numbers its own requests, so ids can repeat.
fn unambiguous(rows: &mut Spool<(u64, f32)>) -> impl Iterator<Item = (u64, f32)> {
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    rows.iter().dedup_by_with_count(|a, b| a.0 == b.0).filter(|(count, _)| *count == 1).map(|(_, row)| row)
}
