//! Quantile curves and histograms.

use serde::Serialize;

use crate::Metric;
use crate::gap_histogram::GapHistogram;
use crate::spool::Sorted;

const BINS: usize = 40;
/// Bins end here, so that one outlier does not squeeze the rest into a single bar.
const LAST_BINNED_PERCENT: f64 = 99.5;

const CHARTED: [Metric; 14] = [
    Metric::FirstAudio,
    Metric::Underrun,
    Metric::Rtfx,
    Metric::Ttft,
    Metric::Ttfo,
    Metric::Tpot,
    Metric::E2e,
    Metric::LongestStall,
    Metric::TtftFromDue,
    Metric::ReasoningRate,
    Metric::AnswerRate,
    Metric::InputTokens,
    Metric::OutputTokens,
    Metric::ReasoningTokens,
];

/// The points of a quantile curve, which are denser in the upper tail.
fn percents() -> Vec<f64> {
    let body = (0..90).step_by(2).chain(90..100).map(f64::from);
    body.chain([LAST_BINNED_PERCENT, 99.9, 100.0]).collect()
}

pub(crate) fn distribution(metric: Metric, sorted: &Sorted) -> Option<Distribution> {
    if !CHARTED.contains(&metric) {
        return None;
    }
    let quantiles = percents().into_iter().filter_map(|percent| Some((percent, sorted.percentile(percent)?)));
    binned(quantiles.collect(), sorted.iter().map(|value| (value, 1)))
}

pub(crate) fn itl_distribution(gaps: &GapHistogram) -> Option<Distribution> {
    binned(percents().into_iter().zip(gaps.percentiles(&percents())).collect(), gaps.bins())
}

fn binned(quantiles: Vec<(f64, f64)>, values: impl Iterator<Item = (f64, u64)>) -> Option<Distribution> {
    let low = quantiles.first()?.1;
    let high = quantiles.iter().find(|(percent, _)| *percent == LAST_BINNED_PERCENT)?.1;
    let bins = if high > low { BINS } else { 1 };
    let width = (high - low) / bins as f64;
    let mut counts = vec![0; bins];
    for (value, count) in values {
        counts[(((value - low) / width) as usize).min(bins - 1)] += count;
    }
    Some(Distribution {
        quantiles,
        edges: (0..=bins).map(|edge| low + width * edge as f64).collect(),
        counts,
    })
}

/// One metric's quantile curve and histogram.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Distribution {
    /// `(percent, value)`, ascending from 0 to 100, denser in the upper tail.
    pub quantiles: Vec<(f64, f64)>,
    /// Bin `i` spans `edges[i]` to `edges[i + 1]`. The last bin also holds the tail beyond the 99.5th percentile.
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
}
