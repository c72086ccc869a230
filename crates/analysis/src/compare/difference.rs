//! The change in one figure between two sides, with its interval.

use super::Noise;
use super::matching::Stage;
use crate::estimates::Estimate;
use crate::noise::{Proportion, t_critical};
use crate::{Figure, Interval, stat};

/// Where fewer requests than this share are good, a ratio of goodputs swings too widely to be of use.
const MIN_GOOD_SHARE_FOR_RATIO: f64 = 0.2;

#[derive(Default)]
pub(crate) struct Difference {
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<Interval>,
    /// The interval of `new − base`, where that says more than the ratio.
    pub absolute: Option<Interval>,
}

/// The variance between runs is used once it has two degrees of freedom, which takes four runs.
pub(super) fn noise_source(base_runs: usize, new_runs: usize) -> Noise {
    if base_runs + new_runs >= 4 { Noise::BetweenRuns } else { Noise::WithinRuns }
}

pub(crate) fn difference(base: &[Stage], new: &[Stage], figure: Figure, alpha: f64) -> Difference {
    if figure == Figure::ErrorRate {
        return of_error_rates(base, new, alpha);
    }
    let absolute = if figure == Figure::Goodput { of_low_goodputs(base, new, alpha) } else { None };
    let is_paired =
        matches!((base, new), ([a], [b]) if a.estimates.seed_and_requests == b.estimates.seed_and_requests);
    let [base, new] = [base, new]
        .map(|side| side.iter().filter_map(|stage| stage.estimates.get(figure)).collect::<Vec<_>>());
    let [from, to] = [&base, &new].map(|side| centre(side));
    let change = from.zip(to).filter(|&(from, _)| from > 0.0).map(|(from, to)| to / from - 1.0);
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
    Difference { base: from, new: to, change, interval, absolute }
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

fn of_error_rates(base: &[Stage], new: &[Stage], alpha: f64) -> Difference {
    let [base, new] = [base, new].map(|side| pooled(side.iter().filter_map(|stage| stage.estimates.errors)));
    let interval = base.zip(new).map(|(base, new)| of_shares((base, 1.0), (new, 1.0), alpha));
    let [base, new] = [base, new].map(|side| side.map(|errors| errors.share));
    let change = base.zip(new).map(|(base, new)| new - base);
    Difference { base, new, change, interval, absolute: None }
}

/// The interval of the difference in goodput, if few of a side's requests were good. The noise is then that of the
/// share of good requests, far more than that of their rate.
fn of_low_goodputs(base: &[Stage], new: &[Stage], alpha: f64) -> Option<Interval> {
    let share_and_rate = |side: &[Stage]| {
        let rates = side
            .iter()
            .filter_map(|stage| Some(stage.summary.requests_per_s? / (1.0 - stage.summary.error_rate?)));
        Some((pooled(side.iter().filter_map(|stage| stage.estimates.good))?, stat::moments(rates)?.0))
    };
    let (base, new) = (share_and_rate(base)?, share_and_rate(new)?);
    (base.0.share.min(new.0.share) < MIN_GOOD_SHARE_FOR_RATIO).then(|| of_shares(base, new, alpha))
}

/// Newcombe's interval for a difference of two shares, each times a scale.
fn of_shares(base: (Proportion, f64), new: (Proportion, f64), alpha: f64) -> Interval {
    let [(base, below_base, above_base), (new, below_new, above_new)] = [base, new].map(|(side, scale)| {
        let bounds = side.interval(alpha);
        (side.share * scale, (side.share - bounds.low) * scale, (bounds.high - side.share) * scale)
    });
    Interval {
        low: new - base - libm::hypot(below_new, above_base),
        high: new - base + libm::hypot(above_new, below_base),
    }
}

/// A share over all runs of a side. Runs that differ by more than chance lower its effective sample size.
fn pooled(runs: impl Iterator<Item = Proportion>) -> Option<Proportion> {
    let runs: Vec<Proportion> = runs.collect();
    let (share, variance) = stat::moments(runs.iter().map(|run| run.share))?;
    let count = runs.len() as f64;
    let within = count * count / runs.iter().map(|run| 1.0 / run.effective_size).sum::<f64>();
    let between = if variance > 0.0 { share * (1.0 - share) * (count - 1.0) / variance } else { within };
    Some(Proportion { share, effective_size: within.min(between) })
}
