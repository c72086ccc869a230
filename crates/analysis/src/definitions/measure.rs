//! One latency under a tool's formula, from which any percentile can be read.

use serde::Serialize;

use crate::gap_histogram::GapHistogram;
use crate::{Stat, percentile, stat};

/// A latency in milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Measure {
    /// The tool's own name for it, without a unit.
    pub name: &'static str,
    pub formula: &'static str,
    /// With the tool's weights and its kind of percentile.
    pub ms: Option<Stat>,
    #[serde(skip)]
    values: Values,
}

#[derive(Debug, Clone, PartialEq)]
enum Values {
    /// Ascending values, between which percentiles interpolate.
    Linear(Vec<f64>),
    /// Ascending values, each with the total weight up to and including it.
    Stepwise(Vec<(f64, f64)>),
    /// All gaps between chunks.
    Pooled(GapHistogram),
}

impl Measure {
    pub(super) fn pooled(name: &'static str, formula: &'static str, gaps: GapHistogram) -> Self {
        Self { name, formula, ms: gaps.stat(), values: Values::Pooled(gaps) }
    }

    /// From `(value, weight)` pairs, whose weights are ignored.
    pub(super) fn linear(name: &'static str, formula: &'static str, values: Vec<(f64, f64)>) -> Self {
        let sorted = stat::sorted(values.into_iter().map(|(value, _)| value));
        Self { name, formula, ms: Stat::of_sorted(&sorted), values: Values::Linear(sorted) }
    }

    /// From `(value, weight)` pairs. A percentile is always one of the values, without interpolation.
    pub(super) fn stepwise(name: &'static str, formula: &'static str, mut values: Vec<(f64, f64)>) -> Self {
        values.retain(|&(value, weight)| value.is_finite() && weight > 0.0);
        values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let total: f64 = values.iter().map(|(_, weight)| weight).sum();
        let mean = values.iter().map(|(value, weight)| value * weight).sum::<f64>() / total;
        let variance =
            values.iter().map(|(value, weight)| (value - mean).powi(2) * weight).sum::<f64>() / total;
        let (count, mut cumulative) = (values.len() as u64, 0.0);
        for (_, weight) in &mut values {
            cumulative += *weight;
            *weight = cumulative;
        }
        let mut measure = Self { name, formula, ms: None, values: Values::Stepwise(values) };
        if let [Some(min), Some(p50), Some(p90), Some(p95), Some(p99), Some(max)] =
            [0.0, 50.0, 90.0, 95.0, 99.0, 100.0].map(|percent| measure.percentile(percent))
        {
            measure.ms = Some(Stat { count, mean, min, p50, p90, p95, p99, max, std: variance.sqrt() });
        }
        measure
    }

    /// `percent` runs from 0 to 100.
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        match &self.values {
            Values::Linear(sorted) => percentile(sorted, percent),
            Values::Pooled(gaps) => gaps.percentile(percent),
            Values::Stepwise(steps) => {
                let wanted = steps.last()?.1 * percent / 100.0;
                steps
                    .get(steps.partition_point(|&(_, cumulative)| cumulative < wanted))
                    .or(steps.last())
                    .map(|step| step.0)
            }
        }
    }
}
