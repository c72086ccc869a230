//! The gauges of one metrics page, as they stood at each scrape.

use std::collections::BTreeMap;

use record::{Moment, Nanos, Quantity};
use serde::{Deserialize, Serialize};

use crate::spool::{Scratch, Spool};

/// One gauge, combined over several label sets or pages.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Total {
    pub sum: f64,
    pub max: f64,
    pub series: u32,
}

impl Total {
    pub fn add(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, max: self.max.max(other.max), series: self.series + other.series }
    }
}

/// One page's gauges at one moment.
#[derive(Debug)]
pub(super) struct Reading {
    pub at: Nanos,
    pub moment: Moment,
    pub totals: Vec<(Quantity, Total)>,
}

impl Reading {
    pub fn new(at: Nanos, moment: Moment, values: impl Iterator<Item = (Quantity, f64)>) -> Self {
        let mut totals = BTreeMap::new();
        for (quantity, value) in values {
            let one = Total { sum: value, max: value, series: 1 };
            totals.entry(quantity).and_modify(|total: &mut Total| *total = total.add(one)).or_insert(one);
        }
        Self { at, moment, totals: totals.into_iter().collect() }
    }

    pub fn sum(&self, quantity: Quantity) -> Option<f64> {
        self.total(quantity).map(|total| total.sum)
    }

    pub fn total(&self, quantity: Quantity) -> Option<Total> {
        self.totals.iter().find(|(of, _)| *of == quantity).map(|(_, total)| *total)
    }
}

/// One page's readings, in the order of their scrapes.
#[derive(Debug, Default)]
pub(super) struct Readings {
    /// Each reading's time and moment, and how many of `totals` are its own.
    heads: Spool<(Nanos, Moment, usize)>,
    totals: Spool<(Quantity, Total)>,
}

impl Readings {
    pub fn new(scratch: &Scratch) -> Self {
        Self { heads: Spool::new(scratch), totals: Spool::new(scratch) }
    }

    pub fn push(&mut self, reading: &Reading) {
        self.heads.push((reading.at, reading.moment, reading.totals.len()));
        self.totals.extend(reading.totals.iter().copied());
    }

    pub fn iter(&self) -> impl Iterator<Item = Reading> {
        let mut totals = self.totals.iter();
        self.heads.iter().map(move |(at, moment, count)| Reading {
            at,
            moment,
            totals: totals.by_ref().take(count).collect(),
        })
    }
}
