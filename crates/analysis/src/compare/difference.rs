//! The change in one figure between two sides, with its interval.

use super::Noise;
use super::matching::{Match, Stage};
use crate::estimates::Estimate;
use crate::noise::{Proportion, t_critical};
use crate::{Figure, Interval, stat};

#[derive(Default)]
pub(super) struct Difference {
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<Interval>,
}

/// The variance between runs is used once it has two degrees of freedom, which takes four runs.
pub(super) fn noise_source(base_runs: usize, new_runs: usize) -> Noise {
    if base_runs + new_runs >= 4 { Noise::BetweenRuns } else { Noise::WithinRuns }
}

pub(super) fn difference(matched: &Match, figure: Figure, alpha: f64) -> Difference {
    if figure == Figure::ErrorRate {
        return of_error_rates(matched, alpha);
    }
    let [base, new] = [&matched.base, &matched.new]
        .map(|side| side.iter().filter_map(|stage| stage.estimates.get(figure)).collect::<Vec<_>>());
    let [from, to] = [&base, &new].map(|side| centre(side));
    let change = from.zip(to).filter(|&(from, _)| from > 0.0).map(|(from, to)| to / from - 1.0);
    let is_paired = matches!((&matched.base[..], &matched.new[..]), ([a], [b]) if a.estimates.seed_and_requests == b.estimates.seed_and_requests);
    let variance_and_degrees = match noise_source(base.len(), new.len()) {
        // A rate that fell to zero has no logarithm, and no sampling error to allow for.
        _ if to == Some(0.0) => Some((0.0, 1.0)),
        Noise::BetweenRuns => between_runs(&base, &new),
        Noise::WithinRuns => within_runs(&base, &new, is_paired),
    };
    let interval = change.zip(variance_and_degrees).and_then(|(change, (variance, degrees_of_freedom))| {
        let factor = libm::exp(t_critical(degrees_of_freedom, alpha) * variance.sqrt());
        factor
            .is_finite()
            .then(|| Interval { low: (1.0 + change) / factor - 1.0, high: (1.0 + change) * factor - 1.0 })
    });
    Difference { base: from, new: to, change, interval }
}

fn logs(side: &[&Estimate]) -> Vec<f64> {
    side.iter().map(|estimate| libm::log(estimate.value)).collect()
}

/// The geometric mean, as changes are ratios; the plain mean where a value is zero.
fn centre(side: &[&Estimate]) -> Option<f64> {
    let values: Vec<f64> = side.iter().map(|estimate| estimate.value).collect();
    let geometric =
        stat::moments(logs(side).into_iter()).filter(|_| side.len() > 1).map(|(mean, _)| libm::exp(mean));
    geometric.or(stat::moments(values.into_iter()).map(|(mean, _)| mean))
}

/// The variance of the logarithm of the ratio, and its degrees of freedom, from the pooled spread of the runs.
fn between_runs(base: &[&Estimate], new: &[&Estimate]) -> Option<(f64, f64)> {
    let squares = |side: &[&Estimate]| {
        stat::moments(logs(side).into_iter()).map(|(_, variance)| variance * side.len() as f64)
    };
    let degrees_of_freedom = (base.len() + new.len() - 2) as f64;
    let pooled = (squares(base)? + squares(new)?) / degrees_of_freedom;
    Some((pooled * (1.0 / base.len() as f64 + 1.0 / new.len() as f64), degrees_of_freedom))
}

/// The same from the noise within each run. Runs with the same arrival times and lengths are paired, so that the noise
/// from those cancels.
fn within_runs(base: &[&Estimate], new: &[&Estimate], is_paired: bool) -> Option<(f64, f64)> {
    if let ([base], [new], true) = (base, new, is_paired) {
        let projections = new.projections.as_ref()?.minus(base.projections.as_ref()?);
        return Some((projections.variance(), projections.degrees_of_freedom()));
    }
    let (mut variance, mut welch_denominator) = (0.0, 0.0);
    for side in [base, new] {
        for estimate in side {
            let projections = estimate.projections.as_ref()?;
            let part = projections.variance() / (side.len() as f64).powi(2);
            variance += part;
            welch_denominator += part * part / projections.degrees_of_freedom();
        }
    }
    // Welch and Satterthwaite's approximation.
    Some((variance, if welch_denominator > 0.0 { variance * variance / welch_denominator } else { 1.0 }))
}

/// Newcombe's interval for a difference of shares.
fn of_error_rates(matched: &Match, alpha: f64) -> Difference {
    let (base, new) = (errors(&matched.base), errors(&matched.new));
    let interval = base.zip(new).map(|(base, new)| {
        let (of_base, of_new, change) = (base.interval(alpha), new.interval(alpha), new.share - base.share);
        Interval {
            low: change - libm::hypot(new.share - of_new.low, of_base.high - base.share),
            high: change + libm::hypot(of_new.high - new.share, base.share - of_base.low),
        }
    });
    let [base, new] = [base, new].map(|side| side.map(|errors| errors.share));
    Difference { base, new, change: base.zip(new).map(|(base, new)| new - base), interval }
}

/// The error rate over all runs of a side. Runs that differ by more than chance lower its effective sample size.
fn errors(side: &[Stage]) -> Option<Proportion> {
    let runs: Vec<Proportion> = side.iter().filter_map(|stage| stage.estimates.errors).collect();
    let (share, variance) = stat::moments(runs.iter().map(|run| run.share))?;
    let count = runs.len() as f64;
    let within = count * count / runs.iter().map(|run| 1.0 / run.effective_size).sum::<f64>();
    let between = if variance > 0.0 { share * (1.0 - share) * (count - 1.0) / variance } else { within };
    Some(Proportion { share, effective_size: within.min(between) })
}
