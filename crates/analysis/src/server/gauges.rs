//! The gauges of all of a stage's pages, added up at each moment that one of them was read.

use std::collections::BTreeMap;

use record::{Moment, Nanos, Quantity};

use super::summary::{Gauges, ServerPoint, ServerSeries};
use crate::Stat;

const MAX_POINTS: usize = 600;

/// One gauge, combined over several label sets or pages.
#[derive(Debug, Clone, Copy)]
struct Total {
    sum: f64,
    max: f64,
    series: u32,
}

impl Total {
    fn add(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, max: self.max.max(other.max), series: self.series + other.series }
    }
}

/// One page's gauges at one moment.
#[derive(Debug)]
pub(super) struct Reading {
    at: Nanos,
    moment: Moment,
    totals: Vec<(Quantity, Total)>,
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

    fn total(&self, quantity: Quantity) -> Option<Total> {
        self.totals.iter().find(|(of, _)| *of == quantity).map(|(_, total)| *total)
    }
}

#[derive(Debug, Default)]
pub(super) struct GaugeHistory {
    /// The values of each gauge while the load ran.
    values: BTreeMap<Quantity, Vec<f64>>,
    points: Vec<ServerPoint>,
}

impl GaugeHistory {
    /// `began` is when the first page was asked for.
    pub fn of<'a>(pages: impl Iterator<Item = &'a [Reading]>, began: Nanos) -> Self {
        let numbered =
            pages.enumerate().flat_map(|(page, readings)| readings.iter().map(move |it| (page, it)));
        let mut readings: Vec<_> = numbered.collect();
        readings.sort_by_key(|(_, reading)| reading.at);
        let (mut history, mut latest) = (Self::default(), BTreeMap::new());
        for (page, reading) in readings {
            latest.insert(page, reading);
            let now = |quantity| value(latest.values().copied(), quantity);
            // A front end's requests that have a first token are the ones that an engine is running.
            let running = now(Quantity::Running)
                .or_else(|| Some((now(Quantity::InFlight)? - now(Quantity::QueuedOrPrefilling)?).max(0.0)));
            let is_fresh = |quantity| reading.total(quantity).is_some();
            let charted =
                [Quantity::Running, Quantity::Queued, Quantity::QueuedOrPrefilling, Quantity::KvCacheUse];
            if charted.into_iter().any(is_fresh) {
                history.points.push(ServerPoint {
                    at_s: (reading.at - began).secs().max(0.0),
                    queued: now(Quantity::Queued).or_else(|| now(Quantity::QueuedOrPrefilling)),
                    running,
                    kv_cache_use: now(Quantity::KvCacheUse),
                });
            }
            if reading.moment == Moment::During {
                for &(quantity, _) in &reading.totals {
                    history.values.entry(quantity).or_default().extend(now(quantity));
                }
                if is_fresh(Quantity::InFlight) && now(Quantity::Running).is_none() {
                    history.values.entry(Quantity::Running).or_default().extend(running);
                }
            }
        }
        history
    }

    pub fn stat(&self, quantity: Quantity) -> Option<Stat> {
        Stat::of(self.values.get(&quantity)?.iter().copied())
    }

    /// Whether most of the readings that show a request waiting show none running.
    pub fn mostly_waits_while_idle(&self) -> bool {
        let waiting = self.points.iter().filter(|point| point.queued > Some(0.0));
        let idle = waiting.clone().filter(|point| point.running == Some(0.0)).count();
        2 * idle > waiting.count()
    }

    pub fn summary(&self) -> Gauges {
        Gauges {
            running: self.stat(Quantity::Running),
            queued: self.stat(Quantity::Queued),
            queued_or_prefilling: self.stat(Quantity::QueuedOrPrefilling),
            kv_cache_use: self.stat(Quantity::KvCacheUse),
            gpu_use: self.stat(Quantity::GpuUse),
            gpu_memory_bytes: self.stat(Quantity::GpuMemoryBytes),
        }
    }

    pub fn series(self) -> ServerSeries {
        let highest = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
        let merge = |a: ServerPoint, b: ServerPoint| ServerPoint {
            at_s: a.at_s,
            queued: highest(a.queued, b.queued),
            running: highest(a.running, b.running),
            kv_cache_use: highest(a.kv_cache_use, b.kv_cache_use),
        };
        let groups = self.points.chunks(self.points.len().div_ceil(MAX_POINTS).max(1));
        ServerSeries { points: groups.filter_map(|group| group.iter().copied().reduce(merge)).collect() }
    }
}

/// A gauge over all labels and pages.
fn value<'a>(readings: impl Iterator<Item = &'a Reading>, quantity: Quantity) -> Option<f64> {
    let total = readings.filter_map(|reading| reading.total(quantity)).reduce(Total::add)?;
    Some(match quantity {
        // One full cache holds up its requests however empty the others are.
        Quantity::KvCacheUse => total.max,
        Quantity::GpuUse | Quantity::PrefixHitRate | Quantity::SpeculativeAcceptance => {
            total.sum / f64::from(total.series)
        }
        _ => total.sum,
    })
}
