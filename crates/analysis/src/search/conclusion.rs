//! Adds the result of a run's search to its summary.

use record::{RunInfo, Search, StageRecord};

use super::findings::Findings;
use super::trial::Trial;
use super::{answer, sweep};
use crate::Summary;
use crate::analyzer::accumulator::StageAccumulator;

/// What one stage gives a capacity search, if the run is one.
pub(crate) struct StageTrial(Option<Trial>);

impl StageTrial {
    /// The stage's rows must be in order of due time.
    pub fn of(record: &StageRecord, accumulator: &StageAccumulator, info: &RunInfo) -> Self {
        let findings = Conclusion::new(info).0.filter(|_| record.error.is_none());
        Self(findings.map(|findings| {
            Trial::of(record, &accumulator.rows, &accumulator.gaps, &accumulator.sessions, &findings.targets)
        }))
    }
}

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

    /// Adds the next stage.
    pub fn add(&mut self, stage: StageTrial) {
        if let Some(findings) = &mut self.0 {
            findings.trials.extend(stage.0);
        }
    }

    pub fn fill(self, summary: &mut Summary, info: &RunInfo) {
        match (info.search, self.0) {
            (Some(Search::Capacity { .. }), Some(findings)) => answer::conclude(summary, &findings, info),
            (Some(Search::Sweep), _) => sweep::conclude(summary, info.max_error_rate),
            _ => {}
        }
    }
}
