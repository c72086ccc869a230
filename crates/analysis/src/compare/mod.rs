//! Decides whether a change made the server worse, allowing for noise.

pub(crate) mod difference;
pub(crate) mod gates;
pub(crate) mod judge;
pub(crate) mod matching;
mod other_tool;
mod verdict;

pub use gates::{DEFAULT_GATES, Thresholds, parse_gate};
pub use matching::Run;
pub use other_tool::{UNLIMITED, of_other_tool};
use record::words;
use serde::Serialize;
pub use verdict::{NoMatch, Options, compare};

pub use crate::summary::{Change, Verdict};

/// The result of `compare`, as its JSON output holds it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Comparison {
    /// The names of the runs on each side.
    pub base: Vec<String>,
    pub new: Vec<String>,
    /// The smallest relative change that counts as a regression, from 0 to 1, for figures that have none of their own.
    pub threshold: f64,
    /// A gated figure is worse beyond both the noise and the threshold.
    pub regressed: bool,
    /// No gated figure regressed, but for some the noise leaves room for a regression.
    pub inconclusive: bool,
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
