//! Brings each stage of a search into line with the trial that it was.

use record::By;

use super::findings::Findings;
use super::load::rounded;
use crate::summary::{MissCause, TrialKind, TrialSummary};
use crate::{Capacity, Level, StageSummary, WarningCode};

/// Makes each stage's verdict agree with its trial's, which also counts requests that were cancelled when already late.
/// Drops the warnings that short, overloading trials raise by design.
pub(super) fn reconcile_stages(stages: &mut [StageSummary], findings: &Findings, capacity: &Capacity) {
    let largest_stage = stages.iter().max_by_key(|stage| stage.requests.ok).map(|stage| stage.index);
    for stage in stages {
        let Some(trial) = findings.trials.iter().find(|trial| trial.stage == stage.index) else { continue };
        let kind = match trial.load.is_closed_loop() {
            _ if trial.is_health_check => TrialKind::RecoveryCheck,
            true if findings.by == By::Rate => TrialKind::Baseline,
            _ => TrialKind::Load,
        };
        let contradicts = match trial.passed() {
            true => capacity.high.is_some_and(|high| rounded(trial.offered) > high),
            false => capacity.low.is_some_and(|low| rounded(trial.offered) < low) && !trial.client_bound,
        };
        stage.trial = Some(TrialSummary {
            kind,
            offered: trial.offered,
            queue_grew: trial.saturated_at().is_some(),
            client_bound: trial.client_bound,
            outweighed: kind == TrialKind::Load && contradicts,
        });
        if let Some(slo) = &mut stage.slo {
            for (verdict, margin) in slo.targets.iter_mut().zip(&trial.margins) {
                verdict.missed_by = match margin.missed() {
                    true => verdict.missed_by.or(Some(MissCause::Unfinished)),
                    // A short trial may have no request of a rare class.
                    false if margin.requests == 0 && trial.ok > 0 => None,
                    false => verdict.missed_by,
                };
                verdict.met = verdict.missed_by.is_none();
            }
            slo.met = slo.targets.iter().all(|verdict| verdict.met)
                && !trial.missed()
                && trial.saturated_at().is_none();
        }
        stage.warnings.retain(|warning| match warning.code {
            WarningCode::RateNotReached | WarningCode::NotSteady => {
                trial.passed() && largest_stage == Some(trial.stage)
            }
            WarningCode::TooFewSamples | WarningCode::SessionsCutOff => largest_stage == Some(trial.stage),
            // A load that fails is not one that the answer relies on.
            WarningCode::BeyondEvidence => trial.passed(),
            _ => true,
        });
        // The answer does not rest on the time of a session, and short trials have a warning of their own.
        let cut_off = stage.warnings.iter_mut().filter(|warning| warning.code == WarningCode::SessionsCutOff);
        cut_off.for_each(|warning| warning.level = Level::Note);
    }
}
