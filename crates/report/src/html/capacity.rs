//! The chart of a capacity search: the figure that binds against the offered load.

use analysis::summary::TrialKind;
use serde::Serialize;

use crate::content::{self, LabelledStage, targets};
use record::printable;

#[derive(Serialize)]
pub struct CapacityChart {
    /// Such as `TTFT p95`.
    figure: String,
    /// `ms` or `share`.
    unit: String,
    limit: f64,
    load_unit: &'static str,
    value: Option<f64>,
    low: Option<f64>,
    high: Option<f64>,
    /// Each trial's `index`, its offered load and its figure, which is null where failures make it endless.
    trials: Vec<(u32, f64, Option<f64>)>,
}

impl CapacityChart {
    /// `stages` are those of one run. Where no target binds, it draws the first.
    pub fn of(stages: &[LabelledStage]) -> Option<Self> {
        let capacity = stages.first()?.run.summary.capacity.as_ref()?;
        let trials = stages.iter().filter_map(|labelled| {
            let (trial, slo) =
                (labelled.stage.trial.filter(|it| it.kind == TrialKind::Load)?, labelled.stage.slo.as_ref()?);
            let binding =
                slo.targets.iter().find(|verdict| Some(&verdict.target) == capacity.binding.as_ref());
            Some((labelled.stage.index, trial.offered, binding.or(slo.targets.first())?))
        });
        let (.., first) = trials.clone().next()?;
        Some(Self {
            figure: printable(&targets::label(first)),
            unit: first.unit.clone(),
            limit: first.limit,
            load_unit: content::load_unit(capacity),
            value: capacity.value,
            low: capacity.low,
            high: capacity.high,
            trials: trials.map(|(index, offered, verdict)| (index, offered, verdict.value)).collect(),
        })
    }
}
