//! Exact statistics of any number of values.

use super::list::Spool;
use super::scratch::Scratch;
use crate::stat::{self, Stat};

/// Values in ascending order.
pub(crate) struct Sorted(Spool<f64>);

impl Sorted {
    /// The finite ones of `values`.
    pub fn of(scratch: &Scratch, values: impl Iterator<Item = f64>) -> Self {
        Self::new(Spool::of(scratch, values.filter(|value| value.is_finite())))
    }

    /// All of `values`, even infinite ones.
    pub fn new(mut values: Spool<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> + Clone {
        self.0.iter()
    }

    /// See [`stat::percentile`].
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        stat::interpolate(self.len(), percent, |rank| self.0.get(rank))
    }

    pub fn mean(&self) -> Option<f64> {
        stat::moments(self.iter()).map(|(mean, _)| mean)
    }

    /// `None` without a value.
    pub fn stat(&self) -> Option<Stat> {
        Stat::of_sorted(self.len(), self.iter(), |percent| self.percentile(percent))
    }
}
