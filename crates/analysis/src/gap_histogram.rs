//! A histogram of the gaps between token chunks (ITL), whose size does not grow with their number.

use hdrhistogram::Histogram;
use record::{Chunk, Exchange, Nanos};

use crate::Stat;

/// Longer gaps are clamped to this, which is about 13 days.
const MAX_GAP_NS: i64 = 1 << 50;
const SIGNIFICANT_DIGITS: u8 = 3;

/// Percentiles are within 0.05%; the count, mean, extremes and deviation are exact.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GapHistogram {
    /// Allocated when the first gap is added.
    histogram: Option<Histogram<u64>>,
    min: u64,
    max: u64,
    sum: u128,
    sum_of_squares: u128,
}

impl GapHistogram {
    /// Adds the gaps of a reply, unless it has several choices, whose chunks are interleaved.
    pub(crate) fn add_reply(&mut self, exchange: &Exchange) {
        if exchange.request.choices.is_none() {
            self.add_between(&exchange.chunks);
        }
    }

    /// Adds the gap between each chunk and the next.
    pub(crate) fn add_between(&mut self, chunks: &[Chunk]) {
        for (before, after) in chunks.iter().zip(chunks.iter().skip(1)) {
            self.add(after.at - before.at);
        }
    }

    fn add(&mut self, gap: Nanos) {
        let gap = gap.0.clamp(0, MAX_GAP_NS) as u64;
        if self.histogram.is_none() {
            (self.histogram, self.min) = (Histogram::new(SIGNIFICANT_DIGITS).ok(), gap);
        }
        if self.histogram.as_mut().is_some_and(|histogram| histogram.record(gap).is_ok()) {
            (self.min, self.max) = (self.min.min(gap), self.max.max(gap));
            self.sum += u128::from(gap);
            self.sum_of_squares = self.sum_of_squares.saturating_add(u128::from(gap) * u128::from(gap));
        }
    }

    pub fn count(&self) -> u64 {
        self.histogram.as_ref().map_or(0, Histogram::len)
    }

    /// Each distinct gap in milliseconds, ascending, with how often it occurred.
    pub(crate) fn bins(&self) -> impl Iterator<Item = (f64, u64)> {
        self.histogram.iter().flat_map(move |histogram| {
            histogram.iter_recorded().map(move |bin| {
                let middle = histogram.median_equivalent(bin.value_iterated_to());
                (middle.clamp(self.min, self.max) as f64 / 1e6, bin.count_at_value())
            })
        })
    }

    /// Several percentiles in milliseconds, interpolated linearly; empty without a gap.
    pub(crate) fn percentiles(&self, percents: &[f64]) -> Vec<f64> {
        let Some(last) = self.count().checked_sub(1) else { return Vec::new() };
        let mut seen = 0;
        let mut cumulative = Vec::new();
        for (ms, count) in self.bins() {
            seen += count;
            cumulative.push((ms, seen));
        }
        let ranked = |rank: u64| match rank {
            0 => self.min as f64 / 1e6,
            _ if rank >= last => self.max as f64 / 1e6,
            _ => cumulative[cumulative.partition_point(|&(_, seen)| seen <= rank)].0,
        };
        let at = |percent: &f64| {
            let rank = (percent / 100.0).clamp(0.0, 1.0) * last as f64;
            let below = ranked(rank as u64);
            below + (ranked(rank.ceil() as u64) - below) * rank.fract()
        };
        percents.iter().map(at).collect()
    }

    pub fn percentile(&self, percent: f64) -> Option<f64> {
        self.percentiles(&[percent]).pop()
    }

    pub fn stat(&self) -> Option<Stat> {
        let [min, p50, p90, p95, p99, max] =
            self.percentiles(&[0.0, 50.0, 90.0, 95.0, 99.0, 100.0]).try_into().ok()?;
        let count = self.count();
        let mean = self.sum as f64 / count as f64;
        let variance =
            if min == max { 0.0 } else { (self.sum_of_squares as f64 / count as f64 - mean * mean).max(0.0) };
        Some(Stat { count, mean: mean / 1e6, min, p50, p90, p95, p99, max, std: variance.sqrt() / 1e6 })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_figure_is_within_a_thousandth_of_the_exact_one(powers in prop::collection::vec(0.0..11.0, 1..300)) {
            let spans: Vec<Nanos> = powers.iter().map(|&power| Nanos(10f64.powf(power) as i64)).collect();
            let mut gaps = GapHistogram::default();
            spans.iter().for_each(|&span| gaps.add(span));
            let figures = |s: Stat| [s.count as f64, s.mean, s.min, s.p50, s.p90, s.p95, s.p99, s.max, s.std];
            let exact = Stat::of(spans.iter().map(|span| span.ms())).unwrap();
            for (got, wanted) in figures(gaps.stat().unwrap()).into_iter().zip(figures(exact)) {
                prop_assert!((got - wanted).abs() <= wanted * 1e-3, "{got} against {wanted}");
            }
        }
    }
}
