//! Turns the timestamps of a TensorRT-LLM record into phases. A phase is the sum of one or more segments, each
//! between two timestamps.

use std::collections::BTreeMap;

use record::Phase;

use super::stamps::*;

/// The total of each phase so far, in milliseconds. It is `None` if one of the phase's segments ends before it
/// starts.
#[derive(Default)]
struct Segments(BTreeMap<Phase, Option<f64>>);

impl Segments {
    /// Adds a segment of `ms`, which may be negative by up to `tolerance_ms`.
    fn add_ms(&mut self, phase: Phase, ms: Option<f64>, tolerance_ms: f64) {
        if let Some(ms) = ms {
            let sum = self.0.entry(phase).or_insert(Some(0.0));
            *sum = sum.filter(|_| ms >= -tolerance_ms).map(|sum| sum + ms);
        }
    }

    /// Adds a segment between two timestamps of one machine.
    fn add(&mut self, phase: Phase, stamps: Stamps, from: &'static str, to: &'static str) {
        self.add_ms(phase, stamps.get(from).ms_until(stamps.get(to)), 0.0);
    }

    /// Adds the segment from `from` until the worker sent its first token. A reply that is not streamed is sent only
    /// after its last token, so the decoding time is subtracted: it has a phase of its own.
    fn add_until_sent(&mut self, phase: Phase, stamps: Stamps, from: &'static str) {
        let sent = stamps.get(SERVER_FIRST_TOKEN);
        let is_sent_after_decode = stamps.get(LAST_TOKEN).ms_until(sent).is_some_and(|ms| ms >= 0.0);
        let decode = stamps
            .get(FIRST_TOKEN)
            .ms_until(stamps.get(LAST_TOKEN))
            .filter(|ms| is_sent_after_decode && *ms > 0.0);
        self.add_ms(phase, stamps.get(from).ms_until(sent).map(|ms| ms - decode.unwrap_or(0.0)), 0.0);
    }

    fn add_context(&mut self, worker: Stamps) {
        self.add(Phase::Preprocessing, worker, SERVER_ARRIVAL, ARRIVAL);
        self.add(Phase::Queue, worker, ARRIVAL, SCHEDULED);
        self.add(Phase::Prefill, worker, SCHEDULED, FIRST_TOKEN);
    }

    fn add_generation(&mut self, worker: Stamps) {
        self.add(Phase::Preprocessing, worker, SERVER_ARRIVAL, ARRIVAL);
        if worker.has_transfer() {
            self.add(Phase::DecodeQueue, worker, ARRIVAL, TRANSFER_START);
            self.add(Phase::KvTransfer, worker, TRANSFER_START, TRANSFER_END);
            self.add(Phase::DecodeQueue, worker, TRANSFER_END, SCHEDULED);
        } else {
            self.add(Phase::DecodeQueue, worker, ARRIVAL, SCHEDULED);
        }
        self.add_until_sent(Phase::Postprocessing, worker, SCHEDULED);
        self.add(Phase::Decode, worker, FIRST_TOKEN, LAST_TOKEN);
    }

    /// Clocks that disagree within the tolerance can leave a short phase below zero.
    fn phases(self) -> BTreeMap<Phase, f64> {
        self.0.into_iter().filter_map(|(phase, ms)| Some((phase, ms?.max(0.0)))).collect()
    }
}

/// The phases of a single worker's record. If it has a KV transfer, it comes from a generation worker's own log.
pub fn aggregated(worker: Stamps) -> BTreeMap<Phase, f64> {
    let mut segments = Segments::default();
    if worker.has_transfer() {
        segments.add_generation(worker);
    } else {
        segments.add_context(worker);
        segments.add_until_sent(Phase::Relay, worker, FIRST_TOKEN);
        segments.add(Phase::Decode, worker, FIRST_TOKEN, LAST_TOKEN);
    }
    segments.phases()
}

/// The phases of a disaggregated record. `tolerance_ms` applies to the segments between two machines.
pub fn disaggregated(parts: &Disaggregated, tolerance_ms: f64) -> BTreeMap<Phase, f64> {
    let Disaggregated { front, context, generation, .. } = *parts;
    let mut segments = Segments::default();
    segments.add_context(context);
    segments.add(Phase::Relay, context, FIRST_TOKEN, SERVER_FIRST_TOKEN);
    segments.add_generation(generation);
    for (phase, from, to) in [
        (Phase::Routing, front.get(FRONT_ARRIVAL), context.get(SERVER_ARRIVAL)),
        (Phase::Relay, context.get(SERVER_FIRST_TOKEN), generation.get(SERVER_ARRIVAL)),
        (Phase::Postprocessing, generation.get(SERVER_FIRST_TOKEN), front.get(FRONT_FIRST_TOKEN)),
    ] {
        segments.add_ms(phase, from.ms_until(to), tolerance_ms);
    }
    segments.phases()
}
