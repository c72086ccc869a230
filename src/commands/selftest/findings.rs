//! The verdict of a self-test, as text and as JSON.

use serde::Serialize;

use super::level::{Level, Limit, MEAN_LIMIT_MS, P99_LIMIT_MS};

#[derive(Serialize)]
pub struct Findings {
    /// The most streams that held.
    pub streams: Option<u32>,
    limit: Limit,
    separate_cores: bool,
    verdict: String,
    levels: Vec<Level>,
}

impl Findings {
    /// `ended_by` is the limit if the last level held.
    pub fn new(levels: Vec<Level>, ended_by: Limit, separate_cores: bool) -> Self {
        let held = levels.iter().rposition(|level| level.failure().is_none());
        let next = levels.get(held.map_or(0, |index| index + 1));
        let limit = next.and_then(Level::failure).map_or(ended_by, |(limit, _)| limit);
        let best = held.map(|index| &levels[index]);
        let found = match best {
            Some(level) => format!(
                "This machine can time {} streams at once, with a TTFT error of {} ms at the mean and {} ms at p99.",
                level.streams,
                signed(level.ttft_error_mean_ms),
                signed(level.ttft_error_p99_ms),
            ),
            None => format!(
                "No stream count held. That takes a client that keeps up, with an error within \
                 {MEAN_LIMIT_MS} ms at the mean and {P99_LIMIT_MS} ms at p99."
            ),
        };
        let next = next.map_or(0, |level| level.streams);
        let beyond = match limit {
            Limit::Client => {
                format!("At {next} the client was the limit; close other programs, or give it more cores.")
            }
            Limit::Simulator => {
                format!("At {next} the simulator was the limit, so the client may manage more.")
            }
            Limit::OpenFiles => "The limit on open files allows no more; raise it with `ulimit -n`.".into(),
            Limit::Streams => "No more were tried; see --streams.".into(),
            Limit::Budget => "There was no time to try more; see --budget.".into(),
            Limit::Interrupted => "The test was interrupted.".into(),
        };
        let shared = if separate_cores {
            ""
        } else {
            "\nThe client and the simulator shared cores, which adds error."
        };
        let verdict = format!("{found}\n{beyond}{shared}");
        Self { streams: best.map(|level| level.streams), limit, separate_cores, verdict, levels }
    }

    pub fn text(&self) -> String {
        let mut text = format!("{:36}TTFT error (ms)\n", "");
        text += "Streams  Requests  Chunks/s      mean       p99     worst  Result\n";
        for level in &self.levels {
            text += &format!(
                "{:>7}  {:>8}  {:>8}  {:>8}  {:>8}  {:>8}  {}\n",
                level.streams,
                level.requests,
                level.chunks_per_s.map_or("–".into(), |rate| format!("{rate:.0}")),
                signed(level.ttft_error_mean_ms),
                signed(level.ttft_error_p99_ms),
                level.ttft_error_worst_ms.map_or("–".into(), |error| format!("{error:.3}")),
                level.failure().map_or("ok", |(_, how)| how),
            );
        }
        format!("{text}\n{}", self.verdict)
    }
}

fn signed(ms: Option<f64>) -> String {
    ms.map_or("–".into(), |ms| format!("{ms:+.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(streams: u32, error: f64, late: f64) -> Level {
        let error = Some(error);
        Level {
            streams,
            ttft_error_mean_ms: error,
            ttft_error_p99_ms: error,
            simulator_late_ms: Some(late),
            ..Level::default()
        }
    }

    fn verdict(levels: &[Level]) -> (Option<u32>, Limit) {
        let findings = Findings::new(levels.to_vec(), Limit::Streams, true);
        (findings.streams, findings.limit)
    }

    #[test]
    fn the_verdict_names_the_most_streams_that_held_and_what_stopped_the_next() {
        let good = level(10, 0.02, 0.1);
        assert_eq!(verdict(&[good.clone(), level(100, -0.2, 0.1)]), (Some(10), Limit::Client));
        assert_eq!(verdict(&[good.clone(), level(100, 0.02, 500.0)]), (Some(10), Limit::Simulator));
        assert_eq!(verdict(&[level(10, 0.2, 0.1), level(100, 0.02, 0.1)]), (Some(100), Limit::Streams));
        for bad in
            [Level { failed: 1, ..good.clone() }, Level { client_overloaded: true, ..good }, Level::default()]
        {
            assert_eq!(verdict(&[bad]), (None, Limit::Client));
        }
    }
}
