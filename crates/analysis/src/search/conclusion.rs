//! Adds the result of a run's search to its summary.

use record::{RunInfo, Search, StageRecord};

use super::findings::Findings;
use super::trial::Trial;
use super::{answer, sweep};
use crate::Summary;
use crate::analyzer::accumulator::StageAccumulator;

/// Rebuilds a search's findings from its stages, so that saved records give the same answer as the live run.
pub(crate) struct Conclusion(Option<Findings>);

impl Conclusion {
    pub fn new(info: &RunInfo) -> Self {
        Self(if let Some(Search::Capacity { by, .. }) = info.search {
            Some(Findings::new(by, info))
        } else {
            None
        })
    }

    /// Adds a stage, whose rows must be in order of due time.
    pub fn add(&mut self, record: &StageRecord, accumulator: &StageAccumulator) {
        if let Some(findings) = self.0.as_mut().filter(|_| record.error.is_none()) {
            findings.trials.push(Trial::of(record, &accumulator.rows, &accumulator.gaps, &findings.targets));
        }
    }

    pub fn fill(self, summary: &mut Summary, info: &RunInfo) {
        match (info.search, self.0) {
            (Some(Search::Capacity { demand, .. }), Some(findings)) => {
                answer::conclude(summary, &findings, demand)
            }
            (Some(Search::Sweep), _) => sweep::conclude(summary, info.max_error_rate),
            _ => {}
        }
    }
}
