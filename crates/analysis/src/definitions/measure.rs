//! One latency under a tool's formula, with its percentiles.

use serde::Serialize;

use crate::Stat;
use crate::gap_histogram::GapHistogram;
use crate::spool::{Sorted, Spool};

/// A latency in milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Measure {
    /// The tool's own name for it, without a unit.
    pub name: &'static str,
    pub formula: &'static str,
    /// With the tool's weights and its kind of percentile.
    pub ms: Option<Stat>,
    /// The value at each whole percent; empty without a value.
    #[serde(skip)]
    percentiles: Vec<f64>,
}

fn whole_percents() -> impl Iterator<Item = f64> {
    (0..=100).map(f64::from)
}

impl Measure {
    pub(super) fn pooled(name: &'static str, formula: &'static str, gaps: &GapHistogram) -> Self {
        Self {
            name,
            formula,
            ms: gaps.stat(),
            percentiles: gaps.percentiles(&Vec::from_iter(whole_percents())),
        }
    }

    /// From `(value, weight)` pairs, whose weights are ignored.
    pub(super) fn linear(name: &'static str, formula: &'static str, values: &Spool<(f64, f64)>) -> Self {
        let sorted = Sorted::of(values.scratch(), values.iter().map(|(value, _)| value));
        let percentiles = whole_percents().filter_map(|percent| sorted.percentile(percent)).collect();
        Self { name, formula, ms: sorted.stat(), percentiles }
    }

    /// From `(value, weight)` pairs. A percentile is always one of the values, without interpolation.
    pub(super) fn stepwise(name: &'static str, formula: &'static str, values: &Spool<(f64, f64)>) -> Self {
        let usable = values.iter().filter(|&(value, weight)| value.is_finite() && weight > 0.0);
        let mut values = Spool::of(values.scratch(), usable);
        values.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let total: f64 = values.iter().map(|(_, weight)| weight).sum();
        let mean = values.iter().map(|(value, weight)| value * weight).sum::<f64>() / total;
        let variance =
            values.iter().map(|(value, weight)| (value - mean).powi(2) * weight).sum::<f64>() / total;

        let mut wanted = whole_percents().map(|percent| (total * percent / 100.0).min(total)).peekable();
        let (mut percentiles, mut cumulative) = (Vec::new(), 0.0);
        for (value, weight) in values.iter() {
            cumulative += weight;
            while wanted.next_if(|&wanted| wanted <= cumulative).is_some() {
                percentiles.push(value);
            }
        }
        let mut measure = Self { name, formula, ms: None, percentiles };
        if let [Some(min), Some(p50), Some(p90), Some(p95), Some(p99), Some(max)] =
            [0, 50, 90, 95, 99, 100].map(|percent| measure.percentile(percent))
        {
            let (count, std) = (values.len() as u64, variance.sqrt());
            measure.ms = Some(Stat { count, mean, min, p50, p90, p95, p99, max, std });
        }
        measure
    }

    /// `percent` runs from 0 to 100.
    pub fn percentile(&self, percent: u8) -> Option<f64> {
        self.percentiles.get(usize::from(percent)).copied()
    }
}
