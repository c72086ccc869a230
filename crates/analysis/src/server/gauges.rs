//! The gauges of all of a stage's pages, added up at each moment that one of them was read.

use std::collections::BTreeMap;

use itertools::Itertools;
use record::{Moment, Nanos, Quantity};

use super::readings::{Reading, Readings, Total};
use super::summary::{Gauges, ServerPoint, ServerSeries};
use crate::Stat;
use crate::spool::{Scratch, Sorted, Spool};

const MAX_POINTS: usize = 600;

#[derive(Debug)]
pub(super) struct GaugeHistory {
    /// Of each gauge while the load ran.
    stats: BTreeMap<Quantity, Stat>,
    points: Spool<ServerPoint>,
}

impl GaugeHistory {
    /// `began` is when the first page was asked for.
    pub fn of<'a>(pages: impl Iterator<Item = &'a Readings>, began: Nanos, scratch: &Scratch) -> Self {
        let numbered = pages.enumerate().map(|(page, readings)| readings.iter().map(move |it| (page, it)));
        let (mut points, mut values, mut latest) = (Spool::new(scratch), BTreeMap::new(), BTreeMap::new());
        let mut add = |quantity, value: Option<f64>| {
            let values = values.entry(quantity).or_insert_with(|| Spool::new(scratch));
            values.extend(value.filter(|value| value.is_finite()));
        };
        for (page, reading) in numbered.kmerge_by(|a, b| (a.1.at, a.0) < (b.1.at, b.0)) {
            latest.insert(page, reading);
            let reading = &latest[&page];
            let now = |quantity| value(latest.values(), quantity);
            // A front end's requests that have a first token are the ones that an engine is running.
            let running = now(Quantity::Running)
                .or_else(|| Some((now(Quantity::InFlight)? - now(Quantity::QueuedOrPrefilling)?).max(0.0)));
            let is_fresh = |quantity| reading.total(quantity).is_some();
            let charted =
                [Quantity::Running, Quantity::Queued, Quantity::QueuedOrPrefilling, Quantity::KvCacheUse];
            if charted.into_iter().any(is_fresh) {
                points.push(ServerPoint {
                    at_s: (reading.at - began).secs().max(0.0),
                    queued: now(Quantity::Queued).or_else(|| now(Quantity::QueuedOrPrefilling)),
                    running,
                    kv_cache_use: now(Quantity::KvCacheUse),
                });
            }
            if reading.moment == Moment::During {
                for &(quantity, _) in &reading.totals {
                    add(quantity, now(quantity));
                }
                if is_fresh(Quantity::InFlight) && now(Quantity::Running).is_none() {
                    add(Quantity::Running, running);
                }
            }
        }
        let stats =
            values.into_iter().filter_map(|(quantity, values)| Some((quantity, Sorted::new(values).stat()?)));
        Self { stats: stats.collect(), points }
    }

    pub fn stat(&self, quantity: Quantity) -> Option<Stat> {
        self.stats.get(&quantity).copied()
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
        let groups = self.points.iter().chunks(self.points.len().div_ceil(MAX_POINTS).max(1));
        ServerSeries { points: groups.into_iter().filter_map(|group| group.reduce(merge)).collect() }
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
