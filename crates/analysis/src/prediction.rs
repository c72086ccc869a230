//! What sets the results of a twin's prediction apart: wider intervals, and a warning where it had no evidence.

use record::{Prediction, RunInfo};

use crate::{Interval, StageSummary, Warning, WarningCode};

/// `interval` with room for an error of this share on either side.
pub(crate) fn widened(Interval { low, high }: Interval, error: f64) -> Interval {
    Interval { low: low / (1.0 + error), high: high * (1.0 + error) }
}

/// The twin's error in the figure with this key.
fn error_of(prediction: &Prediction, key: &str) -> f64 {
    match key {
        "error_rate" => 0.0,
        _ if key.starts_with("ttf") => prediction.ttft_error,
        _ if key.starts_with("tpot") => prediction.tpot_error,
        _ => prediction.e2e_error,
    }
}

/// It does nothing to a stage that was measured.
pub(crate) fn qualify(stage: &mut StageSummary, info: &RunInfo) {
    let Some(prediction) = &info.prediction else { return };
    stage
        .intervals
        .iter_mut()
        .for_each(|(key, interval)| *interval = widened(*interval, error_of(prediction, key)));
    for verdict in stage.slo.iter_mut().flat_map(|slo| &mut slo.targets) {
        verdict.interval =
            verdict.interval.map(|interval| widened(interval, error_of(prediction, &verdict.figure)));
    }
    let beyond = prediction.beyond_evidence.get(&stage.index).map(|ways| {
        Warning::new(
            WarningCode::BeyondEvidence,
            format!("The twin was asked for {}. The real server may reach a limit there.", ways.join("; ")),
            "Fit again with a run of such a load, or confirm these figures on the server.",
        )
    });
    stage.warnings.splice(..0, beyond);
}
