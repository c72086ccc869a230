//! The timing error at one number of streams, and whether it is small enough.

use std::collections::HashMap;
use std::time::Duration;

use analysis::{StageSummary, Stat, WarningCode};
use serde::Serialize;
use sim::GroundTruth;

/// The simulator's time for each token.
pub const TOKEN_GAP: Duration = Duration::from_millis(20);
/// A level holds if its errors in TTFT are within these.
pub const MEAN_LIMIT_MS: f64 = 0.1;
pub const P99_LIMIT_MS: f64 = 0.25;

/// The findings at one stream count. An error is the reported figure less the true one.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Level {
    pub streams: u32,
    pub requests: u64,
    pub failed: u64,
    pub chunks_per_s: Option<f64>,
    pub ttft_error_mean_ms: Option<f64>,
    pub ttft_error_p99_ms: Option<f64>,
    /// The largest error of any one request, in either direction.
    pub ttft_error_worst_ms: Option<f64>,
    pub client_overloaded: bool,
    /// The median of how far behind its own plan the simulator ended a reply.
    pub simulator_late_ms: Option<f64>,
}

/// Why the test did not show that more streams can be timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Client,
    Simulator,
    OpenFiles,
    Streams,
    Budget,
    Interrupted,
}

impl Level {
    /// `reported` and `truth` hold the same stage's successful requests, by id.
    pub fn new(
        streams: u32,
        stage: &StageSummary,
        reported: &HashMap<String, f64>,
        truth: &[GroundTruth],
    ) -> Self {
        let pairs: Vec<_> =
            truth.iter().filter_map(|it| Some((it, *reported.get(it.request_id.as_ref()?)?))).collect();
        let stat = |value: fn(&GroundTruth, f64) -> Option<f64>| {
            Stat::of(pairs.iter().filter_map(|&(it, ttft)| value(it, ttft)))
        };
        let both =
            stage.ttft_ms.zip(stat(|it, _| it.ttft_ms)).filter(|(ours, truth)| ours.count == truth.count);
        Self {
            streams,
            requests: stage.requests.planned,
            failed: stage.requests.planned - stage.requests.ok,
            chunks_per_s: stage.output_tokens_per_s,
            ttft_error_mean_ms: both.map(|(ours, truth)| ours.mean - truth.mean),
            ttft_error_p99_ms: both.map(|(ours, truth)| ours.p99 - truth.p99),
            ttft_error_worst_ms: stat(|it, ttft| Some((ttft - it.ttft_ms?).abs())).map(|stat| stat.max),
            client_overloaded: stage
                .warnings
                .iter()
                .any(|warning| warning.code == WarningCode::ClientOverloaded),
            simulator_late_ms: stat(|it, _| it.late_ms).map(|stat| stat.p50),
        }
    }

    /// If this level did not hold: what was the limit, and a few words for the table.
    pub fn failure(&self) -> Option<(Limit, &'static str)> {
        let within = |error: Option<f64>, limit| error.is_some_and(|error| error.abs() <= limit);
        // The client is not to blame for a load that did not come as planned.
        if self.simulator_late_ms.is_some_and(|late| late > TOKEN_GAP.as_secs_f64() * 1e3) {
            Some((Limit::Simulator, "simulator behind"))
        } else if self.failed > 0 {
            Some((Limit::Client, "requests failed"))
        } else if !within(self.ttft_error_mean_ms, MEAN_LIMIT_MS)
            || !within(self.ttft_error_p99_ms, P99_LIMIT_MS)
        {
            Some((Limit::Client, "error too large"))
        } else {
            self.client_overloaded.then_some((Limit::Client, "client overloaded"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_taken_over_the_same_requests_without_the_preflight_ones() {
        let truth = [("preflight", 900.0), ("a", 200.0), ("b", 210.0)].map(|(id, ttft)| GroundTruth {
            request_id: Some(id.into()),
            ttft_ms: Some(ttft),
            ..GroundTruth::default()
        });
        let reported = HashMap::from([("a".to_owned(), 199.5), ("b".to_owned(), 211.5)]);
        let stage = StageSummary { ttft_ms: Stat::of([199.5, 211.5]), ..StageSummary::default() };
        let level = Level::new(2, &stage, &reported, &truth);
        assert_eq!((level.ttft_error_mean_ms, level.ttft_error_worst_ms), (Some(0.5), Some(1.5)));
        assert_eq!(Level::new(2, &stage, &reported, &truth[..2]).ttft_error_mean_ms, None);
    }
}
