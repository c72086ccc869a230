//! The plan for a bare URL: a few levels of concurrency, sized so that the answer comes in about a minute.

use std::collections::VecDeque;

use inspect::engines::profile;
use protocol::Feature;
use record::{Entry, Load, Nanos, Outcome, RunInfo};

use super::interface::Strategy;
use crate::arm::Arm;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::level::{Level, requests_per_stream};
use crate::observer::Observer;

const CONCURRENCIES: [u32; 3] = [1, 4, 16];
const STAGE_DURATION: Nanos = Nanos::from_millis(12_000);
const TIME_BUDGET: Nanos = Nanos::from_millis(65_000);
/// A fast server has shown enough after this many requests on each stream.
const REQUESTS_PER_STREAM: u64 = 50;
/// Input and output lengths. The first pair is used that keeps a request within `MAX_REQUEST_TIME`.
const LENGTHS: [(u32, u32); 3] = [(512, 128), (128, 32), (64, 16)];
const MAX_REQUEST_TIME: Nanos = Nanos::from_millis(5000);

pub(super) struct QuickLook {
    remaining: VecDeque<Level>,
    began: Option<Nanos>,
    /// The slowest request of the latest stage.
    slowest: Nanos,
    has_failures: bool,
}

pub(super) fn levels(checked: &CheckedSpec) -> impl Iterator<Item = Level> {
    let per_stream = requests_per_stream(REQUESTS_PER_STREAM, &checked.workload);
    CONCURRENCIES.into_iter().map(move |streams| Level {
        requests: Some(per_stream.saturating_mul(streams.into())),
        duration: Some(STAGE_DURATION),
        ..Level::new(Load::Concurrency(streams))
    })
}

impl QuickLook {
    pub fn new(checked: &CheckedSpec, arm: &Arm) -> Self {
        let is_rerank = arm.stage.encoder.descriptor().has(Feature::Documents);
        let inputs =
            checked.spec.workload.classes.iter().map(|class| class.spec.inputs_per_request(is_rerank)).max();
        let (prefill, decode) =
            (arm.calibration.prefill_per_word.secs(), arm.calibration.decode_per_token.secs());
        let is_quick = |&(input, output): &(u32, u32)| {
            prefill * f64::from(input) * f64::from(inputs.unwrap_or(1)) + decode * f64::from(output)
                <= MAX_REQUEST_TIME.secs()
        };
        let default_lengths =
            (!is_quick(&LENGTHS[0])).then(|| LENGTHS.into_iter().find(is_quick).unwrap_or(LENGTHS[2]));
        // A hosted API charges for its tokens, so it is spared the last level.
        let count = CONCURRENCIES.len() - usize::from(profile(arm.server.target.engine).hosted);
        let remaining = levels(checked).take(count).map(|level| Level { default_lengths, ..level }).collect();
        Self { remaining, began: None, slowest: Nanos::ZERO, has_failures: false }
    }
}

impl Strategy for QuickLook {
    fn levels_to_check(&self) -> Vec<Level> {
        self.remaining.front().into_iter().cloned().collect()
    }

    fn next(&mut self, run: &RunContext<'_>, _: &RunInfo) -> Option<Level> {
        let began = *self.began.get_or_insert_with(|| {
            run.recorder
                .note("no load was given, so this is a quick look; choose one with --concurrency or --rate");
            run.now()
        });
        // Where nothing is batched, four times the streams take four times as long.
        let next_duration = STAGE_DURATION + Nanos(std::mem::take(&mut self.slowest).0.saturating_mul(4));
        self.remaining
            .pop_front()
            .filter(|_| !self.has_failures && run.now() - began + next_duration <= TIME_BUDGET)
    }
}

impl Observer for QuickLook {
    fn observe(&mut self, entry: &Entry) {
        if let Entry::Request(exchange) = entry {
            self.slowest = self.slowest.max(exchange.request.ended - exchange.request.due);
            self.has_failures |= matches!(exchange.request.outcome, Outcome::Failed(_));
        }
    }
}
