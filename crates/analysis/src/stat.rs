//! Descriptive statistics: percentiles, moments and slopes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A distribution in a few figures. Percentiles interpolate linearly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stat {
    pub count: u64,
    pub mean: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
    /// The population standard deviation.
    pub std: f64,
}

impl Stat {
    /// `None` where there is no finite value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let sorted = sorted(values);
        Self::of_sorted(sorted.len(), sorted.iter().copied(), |percent| percentile(&sorted, percent))
    }

    pub(crate) fn of_sorted(
        count: usize,
        values: impl Iterator<Item = f64> + Clone,
        percentile: impl Fn(f64) -> Option<f64>,
    ) -> Option<Self> {
        let (mean, variance) = moments(values)?;
        Some(Self {
            count: count as u64,
            mean,
            min: percentile(0.0)?,
            p50: percentile(50.0)?,
            p90: percentile(90.0)?,
            p95: percentile(95.0)?,
            p99: percentile(99.0)?,
            max: percentile(100.0)?,
            std: variance.sqrt(),
        })
    }
}

/// A confidence interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// The `percent`th percentile of ascending values, interpolated linearly as NumPy does by default.
pub fn percentile(sorted: &[f64], percent: f64) -> Option<f64> {
    interpolate(sorted.len(), percent, |rank| sorted.get(rank).copied())
}

/// The same for `count` values that are looked up by their rank.
pub(crate) fn interpolate(count: usize, percent: f64, at: impl Fn(usize) -> Option<f64>) -> Option<f64> {
    let rank = (percent / 100.0).clamp(0.0, 1.0) * count.checked_sub(1)? as f64;
    let (below, above) = (at(rank.floor() as usize)?, at(rank.ceil() as usize)?);
    Some(if below == above { below } else { below + (above - below) * rank.fract() })
}

/// The finite values, ascending.
pub(crate) fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The mean and the population variance.
pub(crate) fn moments(values: impl Iterator<Item = f64> + Clone) -> Option<(f64, f64)> {
    let first = values.clone().next()?;
    // Summing offsets keeps the mean of equal values exact.
    let (count, offsets) =
        values.clone().fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + (value - first)));
    let mean = first + offsets / count;
    let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / count;
    variance.is_finite().then_some((mean, variance))
}

/// The least-squares slope of `(x, y, weight)` points.
pub(crate) fn slope(points: impl Iterator<Item = (f64, f64, f64)> + Clone) -> Option<f64> {
    let sum = |term: &dyn Fn(f64, f64) -> f64| {
        points.clone().map(|(x, y, weight)| weight * term(x, y)).sum::<f64>()
    };
    let weight = sum(&|_, _| 1.0);
    let (mean_x, mean_y) = (sum(&|x, _| x) / weight, sum(&|_, y| y) / weight);
    Some(sum(&|x, y| (x - mean_x) * (y - mean_y)) / sum(&|x, _| (x - mean_x).powi(2)))
        .filter(|slope| slope.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate_linearly() {
        let stat = Stat::of([50.0, 10.0, 40.0, 20.0, 30.0]).unwrap();
        assert_eq!((stat.count, stat.min, stat.mean, stat.p50, stat.max), (5, 10.0, 30.0, 30.0, 50.0));
        assert!((stat.p90 - 46.0).abs() < 1e-9 && (stat.p99 - 49.6).abs() < 1e-9);
        assert_eq!(stat.std, 200f64.sqrt());
    }

    #[test]
    fn no_finite_value_gives_no_figures() {
        assert_eq!([Stat::of([]), Stat::of([f64::NAN, f64::INFINITY])], [None, None]);
    }
}
