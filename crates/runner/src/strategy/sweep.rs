//! A sweep: a curve of latency against throughput for each pair of lengths, up to saturation.

use std::collections::VecDeque;

use analysis::search::next_level;
use analysis::{Analyzer, StageSummary};
use record::{Entry, Load, Nanos, RunInfo};

use super::interface::Strategy;
use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::error::{Result, require};
use crate::level::{Level, requests_per_stream};
use crate::observer::Observer;
use crate::spec::{MAX_STREAMS, StageLength};

/// Where the user gives no length, a level lasts at least this long, and at least as long as `MIN_ROUNDS` requests
/// took one after another at the level below.
const MIN_DURATION: Nanos = Nanos::from_millis(10_000);
const MIN_ROUNDS: f64 = 8.0;
/// A fast server has shown enough after this many requests in all, and this many on each stream.
const ENOUGH_REQUESTS: u64 = 200;
const ENOUGH_REQUESTS_PER_STREAM: u64 = 20;

pub(super) struct Sweep {
    length: StageLength,
    max_streams: u32,
    requests_per_stream: u64,
    /// One level for each curve that is not finished. The first is the current one.
    curves: VecDeque<Level>,
    /// The current curve so far.
    stages: Vec<StageSummary>,
    /// The analysis of the stage that is running, with that stage's index.
    running: Option<(Analyzer, u32)>,
}

pub(super) fn check(checked: &CheckedSpec) -> Result<()> {
    require!(
        checked.spec.load.shard.is_none(),
        "shards cannot agree on the levels of a sweep; list them with --concurrency"
    );
    require!(!checked.has_replay_speed(), "--speed replays the file's own times, which --sweep replaces");
    Ok(())
}

pub(super) fn description(checked: &CheckedSpec) -> String {
    let curves = match checked.workload.grid().len() {
        1 => String::new(),
        count => format!(", for each of {count} pairs of lengths"),
    };
    format!("concurrency 1, 2, 4 and so on until past saturation{curves}")
}

impl Sweep {
    pub fn new(checked: &CheckedSpec, length: StageLength) -> Self {
        // With fewer than two requests for each stream, a level is all ramp-up and drain.
        let by_requests = length.requests.map_or(u64::MAX, |requests| requests / 2);
        let max_streams =
            by_requests.min(checked.max_connections() as u64 / 3 * 2).min(MAX_STREAMS.into()) as u32;
        let curves = checked
            .workload
            .grid()
            .into_iter()
            .map(|lengths| Level { lengths, ..Level::one_stream() })
            .collect();
        let requests_per_stream = requests_per_stream(ENOUGH_REQUESTS_PER_STREAM, &checked.workload);
        Self { length, max_streams, requests_per_stream, curves, stages: Vec::new(), running: None }
    }

    /// The number of requests and the duration of the level with `streams`.
    fn length_of(&self, streams: u32) -> (Option<u64>, Option<Nanos>) {
        if self.length != StageLength::default() {
            return (self.length.requests, self.length.duration.map(Nanos::from));
        }
        let below = self.stages.iter().rfind(|stage| stage.load.concurrency < Some(streams));
        let request_ms = below.and_then(|stage| stage.e2e_ms).map_or(0.0, |e2e| e2e.mean);
        let duration = MIN_DURATION.max(Nanos::from_secs_f64(request_ms / 1e3 * MIN_ROUNDS));
        (Some(ENOUGH_REQUESTS.max(self.requests_per_stream.saturating_mul(streams.into()))), Some(duration))
    }

    fn end_curve(&mut self) {
        self.curves.pop_front();
        self.stages.clear();
    }
}

impl Strategy for Sweep {
    fn levels_to_check(&self) -> Vec<Level> {
        self.curves.iter().cloned().collect()
    }

    fn next(&mut self, run: &RunContext<'_>, info: &RunInfo) -> Option<Level> {
        if let Some((mut analyzer, index)) = self.running.take() {
            match analyzer.so_far(index) {
                Some(stage) => self.stages.push(stage),
                None => self.end_curve(),
            }
        }
        loop {
            let curve = self.curves.front()?.clone();
            let Some(streams) = next_level(&self.stages, self.max_streams) else {
                self.end_curve();
                continue;
            };
            self.running = Some((Analyzer::new(info, &run.scratch), info.stages.len() as u32));
            let (requests, duration) = self.length_of(streams);
            return Some(Level { load: Load::Concurrency(streams), requests, duration, ..curve });
        }
    }
}

impl Observer for Sweep {
    fn observe(&mut self, entry: &Entry) {
        self.running.iter_mut().for_each(|(analyzer, _)| analyzer.push(entry));
    }
}
