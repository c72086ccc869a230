//! What the change in one figure means, given its interval and its threshold.

use super::difference::Difference;
use crate::summary::{Change, Verdict};
use crate::{Figure, Interval};

pub(crate) fn judge_change(figure: Figure, difference: Difference, gated: bool, threshold: f64) -> Change {
    let Difference { base, new, change, interval, absolute } = difference;
    let verdict = match absolute.or(interval) {
        None => Verdict::Unknown,
        Some(interval) if interval.low <= 0.0 && interval.high >= 0.0 => Verdict::NoClearChange,
        Some(interval) if (interval.low > 0.0) == figure.more_is_worse() => Verdict::Worse,
        Some(_) => Verdict::Better,
    };
    let mut change = Change {
        figure: figure.to_string(),
        label: figure.label(),
        unit: figure.unit().into(),
        base,
        new,
        change,
        interval,
        difference: absolute.and(base.zip(new)).map(|(base, new)| new - base),
        difference_interval: absolute,
        verdict,
        threshold,
        gated,
        regression: false,
        inconclusive: false,
    };
    change.regression = gated && change.is_clearly(Verdict::Worse);
    let may_be_worse = change.bounds_and_limit().is_none_or(|(Interval { low, high }, limit)| {
        if figure.more_is_worse() { high > limit } else { low < -limit }
    });
    change.inconclusive = gated && !change.regression && may_be_worse;
    change
}

impl Change {
    /// Whether it has this verdict, and is also beyond its threshold.
    pub fn is_clearly(&self, verdict: Verdict) -> bool {
        let is_large = match (self.base, self.new, self.change) {
            (.., Some(change)) if self.unit != "share" => change.abs() > self.threshold,
            (Some(base), Some(new), _) => (new - base).abs() > base * self.threshold,
            _ => false,
        };
        self.verdict == verdict && is_large
    }

    /// Whether the whole of its interval lies within its threshold.
    pub fn is_within_threshold(&self) -> bool {
        self.bounds_and_limit().is_some_and(|(bounds, limit)| -limit <= bounds.low && bounds.high <= limit)
    }

    /// The interval that decides the verdict, and the threshold in that interval's unit.
    fn bounds_and_limit(&self) -> Option<(Interval, f64)> {
        match self.difference_interval {
            Some(bounds) => Some((bounds, self.base? * self.threshold)),
            // Any interval around no failures reaches above zero, so these could never be judged.
            None if self.unit == "share" && self.new == Some(0.0) && self.base == Some(0.0) => {
                Some((Interval::default(), 0.0))
            }
            // For a share, the threshold is taken in percentage points.
            None => Some((self.interval?, self.threshold)),
        }
    }
}
