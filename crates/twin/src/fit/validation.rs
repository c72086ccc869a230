//! Predicts each load from the others, by the model and by plain interpolation.

use super::parts::Part;
use super::search::{Search, in_parallel};
use crate::file::{Figures, Validation};
use crate::model::Model;

/// The times are fitted anew without each part. The limits and variants stay, as a limit often shows in one load only.
pub(super) fn leave_each_out(parts: &[Part], model: &Model) -> Vec<Validation> {
    in_parallel(parts, |left_out| {
        let others: Vec<_> = parts.iter().filter(|part| !std::ptr::eq(*part, left_out)).collect();
        let found = validate(&Search::new(&others).refit_times(model), left_out);
        let interpolation_error =
            interpolate(&others, left_out).map(|figures| figures.errors_against(&found.measured));
        Validation { interpolation_error, ..found }
    })
}

/// How well `model` predicts `part`.
pub fn validate(model: &Model, part: &Part) -> Validation {
    let measured = part.measured_figures();
    Validation {
        load: part.label.clone(),
        requests: part.requests().count() as u64,
        measured,
        error: part.predicted_figures(model).errors_against(&measured),
        interpolation_error: None,
    }
}

/// The tokens that were asked for in each millisecond of sending.
fn offered_load(part: &Part) -> f64 {
    let tokens: f64 =
        part.requests().map(|it| f64::from(it.input_tokens) + f64::from(it.output_tokens)).sum();
    let sends = || part.requests().map(|request| request.sent_ms);
    tokens / (sends().fold(f64::MIN, f64::max) - sends().fold(f64::MAX, f64::min)).max(1.0)
}

/// A straight line between the loads on either side, or the nearest load where there is only one side.
fn interpolate(others: &[&Part], part: &Part) -> Option<Figures> {
    let (load, points) =
        (offered_load(part), || others.iter().map(|other| (offered_load(other), other.measured_figures())));
    let below = points().filter(|point| point.0 <= load).max_by(|a, b| a.0.total_cmp(&b.0));
    let above = points().filter(|point| point.0 > load).min_by(|a, b| a.0.total_cmp(&b.0));
    let Some(((low_load, low), (high_load, high))) = below.zip(above) else {
        return below.or(above).map(|point| point.1);
    };
    let between = |low: f64, high: f64| low + (high - low) * (load - low_load) / (high_load - low_load);
    Some(Figures {
        ttft_p50_ms: between(low.ttft_p50_ms, high.ttft_p50_ms),
        ttft_p90_ms: between(low.ttft_p90_ms, high.ttft_p90_ms),
        tpot_mean_ms: low.tpot_mean_ms.zip(high.tpot_mean_ms).map(|(low, high)| between(low, high)),
        e2e_mean_ms: between(low.e2e_mean_ms, high.e2e_mean_ms),
    })
}
