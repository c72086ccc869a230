//! Turns the stamps of a TensorRT-LLM record into phases.

use std::collections::BTreeMap;

use record::Phase;

use super::stamps::*;

/// The segments of each phase so far. A phase is unknown if one of them runs backwards.
#[derive(Default)]
struct Segments(BTreeMap<Phase, Option<f64>>);

impl Segments {
    fn add_ms(&mut self, phase: Phase, ms: Option<f64>, tolerance_ms: f64) {
        if let Some(ms) = ms {
            let sum = self.0.entry(phase).or_insert(Some(0.0));
            *sum = sum.filter(|_| ms >= -tolerance_ms).map(|sum| sum + ms);
        }
    }

    /// A segment on one machine's clock.
    fn add(&mut self, phase: Phase, of: Stamps, from: &'static str, to: &'static str) {
        self.add_ms(phase, of.get(from).until(of.get(to)), 0.0);
    }

    /// From `from` until the first token left the worker. That of a reply that is not streamed leaves after the
    /// last is made, and the decoding in between has its own phase.
    fn add_until_sent(&mut self, phase: Phase, of: Stamps, from: &'static str) {
        let sent = of.get(SERVER_FIRST_TOKEN);
        let is_held = of.get(LAST_TOKEN).until(sent).is_some_and(|ms| ms >= 0.0);
        let decode = of.get(FIRST_TOKEN).until(of.get(LAST_TOKEN)).filter(|ms| is_held && *ms > 0.0);
        self.add_ms(phase, of.get(from).until(sent).map(|ms| ms - decode.unwrap_or(0.0)), 0.0);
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

/// A lone record with transfer stamps comes from a generation worker's own log.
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
        segments.add_ms(phase, from.until(to), tolerance_ms);
    }
    segments.phases()
}
