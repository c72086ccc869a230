//! Decides whether a change made the server worse, allowing for noise.

mod difference;
mod matching;
mod verdict;

pub use matching::Run;
use record::words;
use serde::Serialize;
pub use verdict::{DEFAULT_GATES, NoMatch, Options, compare, parse_gate};

use crate::Interval;

/// The result of `compare`, as its JSON output holds it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Comparison {
    /// The names of the runs on each side.
    pub base: Vec<String>,
    pub new: Vec<String>,
    /// The smallest relative change that counts as a regression, from 0 to 1.
    pub threshold: f64,
    /// A gated figure is worse beyond both the noise and the threshold.
    pub regressed: bool,
    /// Why a gate could not be checked at all, so that the lack of a regression proves nothing.
    pub undecided: Option<String>,
    pub stages: Vec<StageComparison>,
    /// What limits the verdict, as sentences: differing workloads, unmatched stages, noise left out.
    pub notes: Vec<String>,
}

/// The changes under one model and load.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StageComparison {
    /// The model and the load.
    pub label: String,
    /// How many runs or repeats each side has.
    pub base_runs: usize,
    pub new_runs: usize,
    pub noise: Noise,
    pub changes: Vec<Change>,
}

words! {
    /// Where the estimate of noise comes from.
    Noise {
        WithinRuns = "within_runs",
        BetweenRuns = "between_runs",
    }
}

/// One figure on both sides.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    /// Its key, such as `ttft_ms.p50`.
    pub figure: String,
    /// The name shown in reports, such as `TTFT p50`.
    pub label: String,
    /// `ms`, `tokens/s`, `req/s`, or `share` for a value from 0 to 1.
    pub unit: &'static str,
    pub base: Option<f64>,
    pub new: Option<f64>,
    /// `new / base − 1`; for a `share`, `new − base`.
    pub change: Option<f64>,
    /// The interval of `change`, widened for the number of figures tested.
    pub interval: Option<Interval>,
    pub verdict: Verdict,
    /// Whether this figure can fail the comparison.
    pub gated: bool,
    /// It is gated, and worse beyond both the noise and the threshold.
    pub regression: bool,
}

words! {
    /// What the interval of a change shows.
    Verdict {
        Better = "better",
        Worse = "worse",
        NoClearChange = "no clear change",
        /// A side lacks the figure, or has too few requests to show its noise.
        Unknown = "unknown",
    }
}
