//! One arm under one load, as the comparison needs it.

use record::{ArmInfo, RunInfo};

use crate::analyzer::blocks::BlockLog;
use crate::compare::matching::Stage;
use crate::{Estimates, Figure, StageDetail, StageSummary};

#[derive(Clone, Copy)]
pub(crate) struct ArmStage<'a> {
    pub summary: &'a StageSummary,
    estimates: &'a Estimates,
    pub log: &'a BlockLog,
}

impl<'a> ArmStage<'a> {
    pub fn new(summary: &'a StageSummary, detail: &'a StageDetail, log: &'a BlockLog) -> Self {
        Self { summary, estimates: &detail.estimates, log }
    }

    pub fn name(&self) -> &'a str {
        self.summary.arm.as_deref().unwrap_or_default()
    }

    pub fn arm<'i>(&self, info: &'i RunInfo) -> Option<&'i ArmInfo> {
        info.versus.as_ref()?.arms.iter().find(|arm| arm.name == self.name())
    }

    pub fn value(&self, figure: Figure) -> Option<f64> {
        self.estimates.get(figure).map(|estimate| estimate.value)
    }

    /// Whether it ran, and any of its requests succeeded or failed.
    pub fn was_measured(&self) -> bool {
        self.summary.error.is_none() && self.summary.error_rate.is_some()
    }

    /// As one side of a comparison of whole stages.
    pub fn as_side(&self) -> [Stage<'a>; 1] {
        [Stage { summary: self.summary, estimates: self.estimates }]
    }
}
