//! The change in one figure between two sides, with its interval.

use super::Noise;
use super::matching::{Match, Stage};
use crate::estimates::Estimate;
use crate::noise::{Proportion, student};
use crate::{Figure, Interval, stat};

#[derive(Default)]
pub(super) struct Difference {
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<Interval>,
}

/// The spread between runs needs two degrees of freedom to say anything.
pub(super) fn noise(base_runs: usize, new_runs: usize) -> Noise {
    if base_runs + new_runs >= 4 { Noise::BetweenRuns } else { Noise::WithinRuns }
}

pub(super) fn difference(found: &Match, figure: Figure, alpha: f64) -> Difference {
    if figure == Figure::ErrorRate {
        return of_error_rates(found, alpha);
    }
    let [base, new] = [&found.base, &found.new]
        .map(|side| side.iter().filter_map(|stage| stage.estimates.get(figure)).collect::<Vec<_>>());
    let [from, to] = [&base, &new].map(|side| centre(side));
    let change = from.zip(to).filter(|&(from, _)| from > 0.0).map(|(from, to)| to / from - 1.0);
    let same_draw =
        matches!((&found.base[..], &found.new[..]), ([a], [b]) if a.estimates.draw == b.estimates.draw);
    let spread = match noise(base.len(), new.len()) {
        // A rate that fell to nothing has no noise.
        _ if to == Some(0.0) => Some((0.0, 1.0)),
        Noise::BetweenRuns => between_runs(&base, &new),
        Noise::WithinRuns => within_runs(&base, &new, same_draw),
    };
    let interval = change.zip(spread).and_then(|(change, (variance, freedom))| {
        let factor = libm::exp(student(freedom, alpha) * variance.sqrt());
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
    let geometric = stat::moments(&logs(side)).filter(|_| side.len() > 1).map(|(mean, _)| libm::exp(mean));
    geometric.or(stat::moments(&values).map(|(mean, _)| mean))
}

/// The variance of the logarithm of the ratio, and its degrees of freedom, from the pooled spread of the runs.
fn between_runs(base: &[&Estimate], new: &[&Estimate]) -> Option<(f64, f64)> {
    let squares =
        |side: &[&Estimate]| stat::moments(&logs(side)).map(|(_, variance)| variance * side.len() as f64);
    let freedom = (base.len() + new.len() - 2) as f64;
    let pooled = (squares(base)? + squares(new)?) / freedom;
    Some((pooled * (1.0 / base.len() as f64 + 1.0 / new.len() as f64), freedom))
}

/// The same from the noise within each run. Runs that drew the same arrivals and lengths are paired along their
/// course, so that the noise of the draw cancels.
fn within_runs(base: &[&Estimate], new: &[&Estimate], same_draw: bool) -> Option<(f64, f64)> {
    if let ([base], [new], true) = (base, new, same_draw) {
        let swings = new.swings.as_ref()?.minus(base.swings.as_ref()?);
        return Some((swings.variance(), swings.freedom()));
    }
    let (mut variance, mut inverse_freedom) = (0.0, 0.0);
    for side in [base, new] {
        for estimate in side {
            let swings = estimate.swings.as_ref()?;
            let part = swings.variance() / (side.len() as f64).powi(2);
            variance += part;
            inverse_freedom += part * part / swings.freedom();
        }
    }
    // Welch and Satterthwaite's approximation.
    Some((variance, if inverse_freedom > 0.0 { variance * variance / inverse_freedom } else { 1.0 }))
}

/// Newcombe's interval for a difference of shares.
fn of_error_rates(found: &Match, alpha: f64) -> Difference {
    let (base, new) = (errors(&found.base), errors(&found.new));
    let interval = base.zip(new).map(|(base, new)| {
        let (ours, theirs, change) = (base.interval(alpha), new.interval(alpha), new.share - base.share);
        Interval {
            low: change - libm::hypot(new.share - theirs.low, ours.high - base.share),
            high: change + libm::hypot(theirs.high - new.share, base.share - ours.low),
        }
    });
    let [base, new] = [base, new].map(|side| side.map(|errors| errors.share));
    Difference { base, new, change: base.zip(new).map(|(base, new)| new - base), interval }
}

/// A side's failures together. Runs that differ more than chance allows are worth fewer trials.
fn errors(side: &[Stage]) -> Option<Proportion> {
    let runs: Vec<Proportion> = side.iter().filter_map(|stage| stage.estimates.errors).collect();
    let (share, variance) = stat::moments(&runs.iter().map(|run| run.share).collect::<Vec<_>>())?;
    let count = runs.len() as f64;
    let within = count * count / runs.iter().map(|run| 1.0 / run.trials).sum::<f64>();
    let between = if variance > 0.0 { share * (1.0 - share) * (count - 1.0) / variance } else { within };
    Some(Proportion { share, trials: within.min(between) })
}
