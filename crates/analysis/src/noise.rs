//! The noise in a mean of values whose neighbours are correlated, as the latencies of a queue are.
//!
//! The series is projected on its slowest cosine waves. Each projection varies as the mean itself does, whatever
//! the correlation between near neighbours, and they are close to independent. Their mean square therefore
//! estimates the mean's variance, with one degree of freedom for each wave (the equal-weighted cosine estimator).

use std::f64::consts::{PI, SQRT_2};

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::{Interval, percentile, stat};

/// More waves give narrower intervals, but the faster ones miss a queue's slow swings.
const WAVES: usize = 8;
const FEWEST_VALUES: usize = 5;
/// A run that has been in a tail fewer separate times has not seen how far the tail goes.
const FEWEST_TAIL_SPELLS: f64 = 3.0;
/// Values are summed in this many blocks first, which the slow waves cannot tell from the whole series.
const BLOCKS: usize = 128;
/// The two-sided error rate of one interval.
pub(crate) const ALPHA: f64 = 0.05;

/// Draws of an estimate's error, one for each wave.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Swings(Vec<f64>);

impl Swings {
    /// The swings of the mean of `values`, which are in order of time.
    pub fn of(values: impl ExactSizeIterator<Item = f64>) -> Option<Self> {
        let count = values.len();
        if count < FEWEST_VALUES {
            return None;
        }
        let mut blocks = vec![(0.0, 0.0); count.min(BLOCKS)];
        let length = blocks.len();
        for (place, value) in values.enumerate() {
            let (sum, size) = &mut blocks[place * length / count];
            *sum += value;
            *size += 1.0;
        }
        let mean = blocks.iter().map(|(sum, _)| sum).sum::<f64>() / count as f64;
        let project = |wave: usize| {
            let height = |block: usize| libm::cos(PI * wave as f64 * (block as f64 + 0.5) / length as f64);
            let parts =
                blocks.iter().enumerate().map(|(block, (sum, size))| height(block) * (sum - mean * size));
            SQRT_2 * parts.sum::<f64>() / count as f64
        };
        mean.is_finite().then(|| Self((1..=WAVES.min(count - 1)).map(project).collect()))
    }

    pub fn variance(&self) -> f64 {
        self.0.iter().map(|swing| swing * swing).sum::<f64>() / self.freedom()
    }

    pub fn freedom(&self) -> f64 {
        self.0.len() as f64
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self(self.0.into_iter().map(|swing| swing * factor).collect())
    }

    /// The swings of the difference between two estimates. What the two series share cancels.
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect())
    }

    /// The 95% interval of a positive estimate, given the swings of its logarithm.
    pub fn around(&self, value: f64) -> Option<Interval> {
        let factor = libm::exp(student(self.freedom(), ALPHA) * self.variance().sqrt());
        factor.is_finite().then_some(Interval { low: value / factor, high: value * factor })
    }
}

/// The two-sided critical value of Student's t.
pub(crate) fn student(freedom: f64, alpha: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - alpha / 2.0))
}

/// A share of events, with the number of independent trials that its series is worth.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Proportion {
    pub share: f64,
    pub trials: f64,
}

impl Proportion {
    pub fn of(events: &[bool]) -> Option<Self> {
        let count = Some(events.len() as f64).filter(|&count| count > 0.0)?;
        let share = events.iter().filter(|&&event| event).count() as f64 / count;
        let variance =
            Swings::of(events.iter().map(|&event| f64::from(event))).map(|swings| swings.variance());
        Some(Self { share, trials: worth(count, share, variance.unwrap_or(0.0)) })
    }

    /// Wilson's interval.
    pub fn interval(self, alpha: f64) -> Interval {
        let z = Normal::standard().inverse_cdf(1.0 - alpha / 2.0);
        let (share, weight) = (self.share, z * z / self.trials);
        let centre = (share + weight / 2.0) / (1.0 + weight);
        let half = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt() / (1.0 + weight);
        Interval { low: (centre - half).clamp(0.0, share), high: (centre + half).clamp(share, 1.0) }
    }
}

/// How many independent trials give a share the variance that was seen: never more than were made.
fn worth(count: f64, share: f64, variance: f64) -> f64 {
    let independent = share * (1.0 - share);
    if variance > 0.0 && independent > 0.0 { (independent / variance).clamp(1.0, count) } else { count }
}

/// A latency's values in order of time, and ascending.
pub(crate) struct Sample<'a> {
    in_order: &'a [f64],
    sorted: &'a [f64],
    /// How many independent values it is worth, going by its slow swings about the median.
    worth: f64,
    /// The same from how often neighbours cross the median, taking it for a random walk between crossings.
    /// This is rougher, but unlike eight waves it is never calm by chance.
    spells: f64,
}

/// What a sample says of one of its statistics.
#[derive(Default)]
pub(crate) struct Spread {
    pub interval: Option<Interval>,
    /// Of the statistic's logarithm.
    pub swings: Option<Swings>,
}

impl<'a> Sample<'a> {
    pub fn new(in_order: &'a [f64], sorted: &'a [f64]) -> Self {
        let (count, median) = (in_order.len() as f64, percentile(sorted, 50.0));
        let above = |value: f64| Some(value) > median;
        let crossings = in_order.windows(2).filter(|pair| above(pair[0]) != above(pair[1])).count() as f64;
        let mixing = if crossings > 0.0 { (crossings / (count - crossings)).min(1.0) } else { 1.0 };
        let mut sample = Self { in_order, sorted, worth: count, spells: count * mixing * mixing };
        sample.worth = sample.exceedances(50.0).map_or(count, |swings| worth(count, 0.5, swings.variance()));
        sample
    }

    /// The swings of the share of values above a percentile.
    fn exceedances(&self, percent: f64) -> Option<Swings> {
        let level = percentile(self.sorted, percent)?;
        Swings::of(self.in_order.iter().map(|&value| f64::from(value > level)))
    }

    /// How much further an interval reaches upwards. A short run of a queue often misses its worst spells, and
    /// then shows both a low figure and little noise. The allowance fades with `doubt`, the relative half-width
    /// of the interval, and is nothing for independent values. It was fitted to simulated M/M/1 queues.
    fn stretch(&self, doubt: f64, trials: f64) -> f64 {
        1.0 + 2.0 * doubt * (1.0 - (trials / self.sorted.len() as f64).sqrt())
    }

    pub fn mean(&self) -> Option<Spread> {
        let mean = stat::moments(self.sorted).map(|(mean, _)| mean).filter(|&mean| mean > 0.0)?;
        let swings = Swings::of(self.in_order.iter().map(|value| value / mean))?;
        let half = student(swings.freedom(), ALPHA) * swings.variance().sqrt();
        // The noise of a wait is in proportion to its true mean, so each bound is a division.
        let rise = half / (1.0 - half) * self.stretch(half, self.worth);
        let interval =
            (half < 1.0).then_some(Interval { low: mean / (1.0 + half), high: mean * (1.0 + rise) });
        Some(Spread { interval, swings: Some(swings) })
    }

    /// Bounds the share of values below the true percentile, and reads the bounds off the sample (Woodruff).
    pub fn percentile(&self, percent: f64) -> Option<Spread> {
        let (swings, share) = (self.exceedances(percent)?, percent / 100.0);
        let (count, tail) = (self.sorted.len() as f64, share.min(1.0 - share));
        // A tail is visited too seldom to show its own correlation, so the median's is the least assumed.
        let trials = worth(count, share, swings.variance()).min(self.worth);
        let error = (share * (1.0 - share) / trials).sqrt();
        let half = student(swings.freedom(), ALPHA) * error;
        let at = |share: f64| percentile(self.sorted, share * 100.0);
        let (low, value, high) = (at(share - half)?, at(share)?, at(share + half)?);
        let rise = (high - value).max(value - low) * self.stretch(half / tail, trials);
        let interval = (half < tail && self.spells * tail >= FEWEST_TAIL_SPELLS)
            .then_some(Interval { low, high: value + rise });

        let reach = (2.0 * error).min(tail * 0.8);
        let slope = libm::log(at(share + reach)? / at(share - reach)?) / (2.0 * reach);
        let supported = count * tail >= 2.0 && slope.is_finite();
        Some(Spread { interval, swings: supported.then(|| swings.scaled(slope)) })
    }
}
