//! The conditions that decide a run's exit code.

use record::RunInfo;

use crate::StageSummary;
use crate::summary::{Gate, GateFailure, MissCause, SloVerdict};
use crate::wording::{ms, percent};

/// The gates that the run failed.
pub(super) fn failures(stages: &[StageSummary], info: &RunInfo) -> Vec<GateFailure> {
    let mut failures = Vec::new();
    let any_success = stages.iter().any(|stage| stage.requests.ok > 0);
    if !any_success {
        failures.push(GateFailure {
            gate: Gate::NoSuccess,
            stage: None,
            message: "no request succeeded".into(),
        });
    }
    // Arms are tried in order to find one that meets the targets.
    let has_good_arm = info.versus.is_some() && stages.iter().flat_map(|stage| &stage.slo).any(|slo| slo.met);
    for stage in stages {
        let mut fail = |gate, what: String| {
            let message = format!(
                "{} at {}: {what}",
                stage.arm.as_ref().unwrap_or(&stage.model),
                stage.load.in_words()
            );
            failures.push(GateFailure { gate, stage: Some(stage.index), message });
        };
        if let Some(error) = &stage.error {
            fail(Gate::ModelFailed, error.clone());
            continue;
        }
        // A search overloads the server on purpose.
        if info.search.is_some() {
            continue;
        }
        if any_success && stage.requests.ok == 0 && stage.requests.failed > 0 {
            fail(Gate::NoSuccess, "no request succeeded".into());
        }
        if let (Some(rate), Some(limit)) = (stage.error_rate, info.max_error_rate)
            && rate > limit
        {
            let what =
                format!("{} of requests failed; --max-error-rate is {}", percent(rate), percent(limit));
            fail(Gate::ErrorRate, what);
        }
        for verdict in
            stage.slo.iter().flat_map(|slo| &slo.targets).filter(|verdict| !verdict.met && !has_good_arm)
        {
            fail(Gate::Slo, format!("{} was missed: {}", verdict.target, shortfall(verdict)));
        }
    }
    failures
}

/// Says how a target was missed.
fn shortfall(verdict: &SloVerdict) -> String {
    match (verdict.value, verdict.within) {
        (_, Some(within)) if verdict.unit == "ms" && verdict.missed_by == Some(MissCause::Failures) => {
            format!("failed requests count as misses, and {} were in time", percent(within))
        }
        (Some(value), _) if verdict.unit == "ms" => format!("{} is {}", verdict.figure, ms(value)),
        (Some(value), _) => format!("{} is {}", verdict.figure, percent(value)),
        (None, Some(within)) => {
            format!(
                "requests that failed or gave no answer count as misses, and {} were in time",
                percent(within)
            )
        }
        (None, None) => format!("{} was not measured", verdict.figure),
    }
}
