//! Confidence intervals for values whose neighbours are correlated, as the latencies of a queue are.
//!
//! The usual standard error assumes independent values, and would be far too small. This module uses the equal-weighted
//! cosine estimator instead. It projects the series on its lowest-frequency cosines. Each projection has about the same
//! variance as the mean, whatever the short-range correlation, and they are nearly independent. Their mean square
//! therefore estimates the variance of the mean, with one degree of freedom for each cosine.

use std::f64::consts::{PI, SQRT_2};

use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::spool::{Sorted, Spool};
use crate::{Interval, stat};

/// More cosines give narrower intervals, but those of higher frequency underestimate a queue's slow drift.
const COSINES: usize = 8;
/// A shorter series gets no estimate of its error.
const MIN_VALUES: usize = 5;
/// A percentile gets an interval only if the series went beyond it on about this many separate occasions.
const MIN_TAIL_VISITS: f64 = 3.0;
/// Values are first summed in this many blocks. That saves time, and barely changes low-frequency projections.
const BLOCKS: usize = 128;
/// The two-sided error rate of one interval.
pub(crate) const ALPHA: f64 = 0.05;
/// A percentile can be compared between runs only if this many values lie beyond it.
const MIN_TAIL_VALUES: f64 = 2.0;
/// The slope of the quantile function is measured over at most this share of the tail, to leave out its extremes.
const MAX_SLOPE_TAIL_SHARE: f64 = 0.8;

/// The cosine projections of a series. Each is distributed like the error of the estimate made from that series.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Projections(Vec<f64>);

impl Projections {
    /// The projections for the mean of `count` values, which are in order of time.
    pub fn of(count: usize, values: impl Iterator<Item = f64>) -> Option<Self> {
        if count < MIN_VALUES {
            return None;
        }
        let mut blocks = vec![(0.0, 0.0); count.min(BLOCKS)];
        let block_count = blocks.len();
        for (index, value) in values.take(count).enumerate() {
            let (sum, size) = &mut blocks[index * block_count / count];
            *sum += value;
            *size += 1.0;
        }
        let mean = blocks.iter().map(|(sum, _)| sum).sum::<f64>() / count as f64;
        let project = |frequency: usize| {
            let cosine =
                |block: usize| libm::cos(PI * frequency as f64 * (block as f64 + 0.5) / block_count as f64);
            let parts =
                blocks.iter().enumerate().map(|(block, (sum, size))| cosine(block) * (sum - mean * size));
            SQRT_2 * parts.sum::<f64>() / count as f64
        };
        mean.is_finite().then(|| Self((1..=COSINES.min(count - 1)).map(project).collect()))
    }

    /// The estimate's variance.
    pub fn variance(&self) -> f64 {
        self.0.iter().map(|projection| projection * projection).sum::<f64>() / self.degrees_of_freedom()
    }

    pub fn degrees_of_freedom(&self) -> f64 {
        self.0.len() as f64
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self(self.0.into_iter().map(|projection| projection * factor).collect())
    }

    /// The projections for the difference between two estimates. Noise that both series share cancels.
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect())
    }

    /// The 95% interval of a positive estimate, where `self` describes the error of its logarithm.
    pub fn interval_around(&self, value: f64) -> Option<Interval> {
        let factor = libm::exp(t_critical(self.degrees_of_freedom(), ALPHA) * self.variance().sqrt());
        factor.is_finite().then_some(Interval { low: value / factor, high: value * factor })
    }
}

/// The two-sided critical value of Student's t.
pub(crate) fn t_critical(degrees_of_freedom: f64, alpha: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - alpha / 2.0))
}

/// The mean of two or more `values`, which are in order of time, and the half-width of its interval.
pub(crate) fn mean_and_margin(values: &[f64], alpha: f64) -> Option<(f64, f64)> {
    let (mean, spread) = stat::moments(values.iter().copied()).filter(|_| values.len() > 1)?;
    let (variance, degrees_of_freedom) = match Projections::of(values.len(), values.iter().copied()) {
        Some(projections) => (projections.variance(), projections.degrees_of_freedom()),
        None => (spread / (values.len() - 1) as f64, (values.len() - 1) as f64),
    };
    Some((mean, t_critical(degrees_of_freedom, alpha) * variance.sqrt()))
}

/// The share of requests to which something happened, with the effective sample size behind it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Proportion {
    pub share: f64,
    pub effective_size: f64,
}

impl Proportion {
    /// `events` are in order of time.
    pub fn of(events: impl Iterator<Item = bool> + Clone) -> Option<Self> {
        let (all, happened) =
            events.clone().fold((0, 0), |(all, happened), event| (all + 1, happened + usize::from(event)));
        let count = Some(all as f64).filter(|&count| count > 0.0)?;
        let share = happened as f64 / count;
        let variance = Projections::of(all, events.map(f64::from)).map(|projections| projections.variance());
        Some(Self { share, effective_size: effective_sample_size(count, share, variance.unwrap_or(0.0)) })
    }

    /// Wilson's interval.
    pub fn interval(self, alpha: f64) -> Interval {
        let z = Normal::standard().inverse_cdf(1.0 - alpha / 2.0);
        let (share, weight) = (self.share, z * z / self.effective_size);
        let centre = (share + weight / 2.0) / (1.0 + weight);
        let half = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt() / (1.0 + weight);
        Interval { low: (centre - half).clamp(0.0, share), high: (centre + half).clamp(share, 1.0) }
    }
}

/// How many independent values would give `share` the observed `variance`. It is at most `count`.
fn effective_sample_size(count: f64, share: f64, variance: f64) -> f64 {
    let independent = share * (1.0 - share);
    if variance > 0.0 && independent > 0.0 { (independent / variance).clamp(1.0, count) } else { count }
}

/// The values of one latency, both in order of time and sorted.
pub(crate) struct Sample<'a> {
    in_order: &'a Spool<f64>,
    sorted: &'a Sorted,
    /// The effective sample size, from the cosine estimate of the variance of the median's rank.
    effective_size: f64,
    /// The effective sample size from how often the series crosses its median, modelled as a random walk. Noisier than
    /// the cosine estimate, but it cannot miss a strong correlation by chance.
    crossing_effective_size: f64,
}

/// The sampling error of one statistic.
#[derive(Default)]
pub(crate) struct Uncertainty {
    pub interval: Option<Interval>,
    /// For the statistic's logarithm.
    pub projections: Option<Projections>,
}

impl<'a> Sample<'a> {
    pub fn new(in_order: &'a Spool<f64>, sorted: &'a Sorted) -> Self {
        let (count, median) = (in_order.len() as f64, sorted.percentile(50.0));
        let above = |value: f64| Some(value) > median;
        let crossings = in_order.iter().map(above).dedup().count().saturating_sub(1) as f64;
        let mixing = if crossings > 0.0 { (crossings / (count - crossings)).min(1.0) } else { 1.0 };
        let mut sample = Self {
            in_order,
            sorted,
            effective_size: count,
            crossing_effective_size: count * mixing * mixing,
        };
        sample.effective_size = sample
            .exceedances(50.0)
            .map_or(count, |projections| effective_sample_size(count, 0.5, projections.variance()));
        sample
    }

    /// The projections for the share of values above a percentile.
    fn exceedances(&self, percent: f64) -> Option<Projections> {
        let threshold = self.sorted.percentile(percent)?;
        Projections::of(self.in_order.len(), self.in_order.iter().map(|value| f64::from(value > threshold)))
    }

    /// The factor by which the upper half of an interval is widened.
    ///
    /// A short run of a queue often misses its busiest periods, and then shows both a low figure and a small error. The
    /// factor grows with the interval's relative half-width, and is 1 for independent values. It was fitted to
    /// simulated M/M/1 queues.
    fn upper_widening(&self, relative_half_width: f64, effective_size: f64) -> f64 {
        1.0 + 2.0 * relative_half_width * (1.0 - (effective_size / self.sorted.len() as f64).sqrt())
    }

    /// The error of the mean.
    pub fn mean(&self) -> Option<Uncertainty> {
        let mean = self.sorted.mean().filter(|&mean| mean > 0.0)?;
        let projections =
            Projections::of(self.in_order.len(), self.in_order.iter().map(|value| value / mean))?;
        let half = t_critical(projections.degrees_of_freedom(), ALPHA) * projections.variance().sqrt();
        // The error of a latency is proportional to its true mean, so the bounds come from dividing by 1 ± `half`.
        let upper_half = half / (1.0 - half) * self.upper_widening(half, self.effective_size);
        let interval =
            (half < 1.0).then_some(Interval { low: mean / (1.0 + half), high: mean * (1.0 + upper_half) });
        Some(Uncertainty { interval, projections: Some(projections) })
    }

    /// The error of a percentile, by Woodruff's method: find an interval for its rank, and look up the values at both
    /// ends.
    pub fn percentile(&self, percent: f64) -> Option<Uncertainty> {
        let (projections, share) = (self.exceedances(percent)?, percent / 100.0);
        let (count, tail) = (self.sorted.len() as f64, share.min(1.0 - share));
        // A tail has too few values to show its own correlation, so assume at least as much as at the median.
        let effective_size =
            effective_sample_size(count, share, projections.variance()).min(self.effective_size);
        let error = (share * (1.0 - share) / effective_size).sqrt();
        let half = t_critical(projections.degrees_of_freedom(), ALPHA) * error;
        let at = |share: f64| self.sorted.percentile(share * 100.0);
        let (low, value, high) = (at(share - half)?, at(share)?, at(share + half)?);
        let upper_half = (high - value).max(value - low) * self.upper_widening(half / tail, effective_size);
        let interval = (half < tail && self.crossing_effective_size * tail >= MIN_TAIL_VISITS)
            .then_some(Interval { low, high: value + upper_half });

        // The slope of the quantile function turns an error in rank into an error in the value's logarithm.
        let rank_step = (2.0 * error).min(tail * MAX_SLOPE_TAIL_SHARE);
        let slope = libm::log(at(share + rank_step)? / at(share - rank_step)?) / (2.0 * rank_step);
        let supported = count * tail >= MIN_TAIL_VALUES && slope.is_finite();
        Some(Uncertainty { interval, projections: supported.then(|| projections.scaled(slope)) })
    }
}
