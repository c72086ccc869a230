//! Searches over load levels: which stage to run next, and what the stages found.

mod answer;
mod backlog;
mod findings;
mod fit;
mod margin;
mod seeker;
mod sweep;
#[cfg(test)]
mod tests;
mod trial;
mod watch;

use record::{By, Load, RunInfo, Search, StageRecord};
use schemars::JsonSchema;
pub use seeker::{Bounds, Plan, Seeker};
use serde::{Deserialize, Serialize};
pub use sweep::next_level;
pub use watch::{Order, Watch};

use self::findings::Findings;
use self::trial::Trial;
use crate::Summary;
use crate::analyzer::stage::StageFold;

/// Gathers what a run's search found from its stages, so that saved records give the same answer again.
pub(crate) struct Conclusion(Option<Findings>);

impl Conclusion {
    pub fn new(info: &RunInfo) -> Self {
        Self(if let Some(Search::Capacity { by, .. }) = info.search {
            Some(Findings::new(by, info))
        } else {
            None
        })
    }

    /// The fold's rows are in order of due time.
    pub fn add(&mut self, record: &StageRecord, fold: &StageFold) {
        if let Some(found) = self.0.as_mut().filter(|_| record.error.is_none()) {
            found.trials.push(Trial::of(record, &fold.rows, &fold.gaps, &found.targets));
        }
    }

    pub fn fill(self, summary: &mut Summary, info: &RunInfo) {
        match (info.search, self.0) {
            (Some(Search::Capacity { demand, .. }), Some(found)) => answer::conclude(summary, &found, demand),
            (Some(Search::Sweep), _) => sweep::conclude(summary, info.max_error_rate),
            _ => {}
        }
    }
}

/// A load as one number.
fn level(load: Load) -> f64 {
    match load {
        Load::Concurrency(streams) => streams.into(),
        Load::Rate { rate, .. } => rate,
        Load::Replay => 0.0,
    }
}

/// The highest load that meets the targets, in the unit of `by`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub by: By,
    /// Null where no load met the targets.
    pub value: Option<f64>,
    /// With `high`, an interval that allows for noise.
    pub low: Option<f64>,
    /// Null where no load missed them.
    pub high: Option<f64>,
    /// The target that fails first as the load rises. Null where the queue grows without bound before any does.
    pub binding: Option<String>,
    /// What the server's own figures say of the cause.
    pub evidence: Vec<String>,
    /// The load that a fleet must carry, and how many such servers that takes.
    pub demand: Option<f64>,
    pub replicas: Option<u64>,
    /// What limits the answer, such as a client that gave out before the server.
    pub note: Option<String>,
}

/// The stage of a sweep beyond which more load buys little throughput for much latency.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Knee {
    /// The stage's `index`.
    pub stage: u32,
    pub by: By,
    pub value: f64,
}
