//! The input of the checks that raise warnings.

use record::{PreflightFindings, RunInfo, StageRecord};

use crate::analyzer::accumulator::StageAccumulator;
use crate::{Figure, Metric, Slo, StageSummary};

/// What a check may look at.
pub(crate) struct Evidence<'a> {
    pub stage: &'a StageSummary,
    pub accumulator: &'a StageAccumulator,
    pub record: &'a StageRecord,
    pub info: &'a RunInfo,
    pub slo: Option<&'a Slo>,
}

impl Evidence<'_> {
    /// What the preflight requests found out about this stage's model.
    pub(super) fn preflight(&self) -> Option<&PreflightFindings> {
        self.info.preflight.get(&self.stage.model)
    }

    /// Whether `--slo` has a target for one of `metrics`.
    pub(super) fn has_target(&self, metrics: &[Metric]) -> bool {
        let mut figures = self.slo.iter().flat_map(|slo| &slo.targets).map(|target| target.figure);
        figures.any(|figure| matches!(figure, Figure::Latency(metric, _) if metrics.contains(&metric)))
    }
}
