//! Follows one metrics page through a stage: how its counters change, and where its gauges stand.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use record::{MetricKind, Moment, Nanos, Quantity, Sample, Scrape};

use super::energy::Meter;
use super::readings::{Reading, Readings};
use crate::spool::Scratch;

/// A series: its quantity, its name, its labels and the bits of its bucket's bound.
type SeriesKey = (Quantity, Arc<str>, Arc<str>, Option<u64>);

/// One series of a counter: its latest value, and its increase over the stage.
#[derive(Debug, Default)]
struct Counter {
    last: Option<f64>,
    change: f64,
}

#[derive(Debug, Default)]
pub(super) struct Page {
    pub scrapes: u64,
    pub failures: u64,
    pub first_failure: Option<String>,
    pub resets: u64,
    pub readings: Readings,
    pub meter: Meter,
    /// How often the page seemed to come from another process than before, with no failed reading in between.
    process_changes: u64,
    last_failed: bool,
    last_read: Option<Nanos>,
    /// When the server's process started, by the latest reading.
    start_time: Option<f64>,
    read_before: bool,
    read_after: bool,
    counters: BTreeMap<SeriesKey, Counter>,
}

impl Page {
    pub fn new(scratch: &Scratch) -> Self {
        Self { readings: Readings::new(scratch), ..Self::default() }
    }

    pub fn push(&mut self, scrape: &Scrape) {
        self.scrapes += 1;
        let samples = match &scrape.samples {
            Ok(samples) => samples,
            Err(why) => {
                self.failures += 1;
                self.first_failure.get_or_insert_with(|| why.clone());
                self.last_failed = true;
                return;
            }
        };
        // Skip a reading that is out of order, which would look like a reset, and a blank first one, which would look
        // like counters at zero.
        let is_blank = || !samples.iter().any(|sample| sample.value.is_finite());
        if self.last_read.map_or_else(is_blank, |last| scrape.at < last) {
            return;
        }
        // Between the blocks of a stage, the server works for another arm or is started again.
        if scrape.moment == Moment::Before && std::mem::take(&mut self.read_after) {
            self.pause();
        }
        let known = samples.iter().filter(|sample| sample.value.is_finite());
        let (gauges, counters): (Vec<_>, Vec<_>) = known
            .filter_map(|sample| Some((sample.quantity?, sample)))
            .partition(|(quantity, _)| quantity.kind() == MetricKind::Gauge);
        let values = gauges.into_iter().map(|(quantity, sample)| (quantity, sample.value));
        let reading = Reading::new(scrape.at, scrape.moment, values);
        let start_time = reading.sum(Quantity::StartTime);
        let starts = std::mem::replace(&mut self.start_time, start_time).zip(start_time);
        let has_changed =
            self.update_counters(&counters) || starts.is_some_and(|(before, now)| before != now);
        let was_down = std::mem::take(&mut self.last_failed);
        self.process_changes += u64::from(has_changed && !was_down);

        self.read_before |= self.last_read.is_none() && scrape.moment == Moment::Before;
        self.read_after |= scrape.moment == Moment::After;
        self.last_read = Some(scrape.at);
        self.meter.read(scrape.at, reading.sum(Quantity::PowerWatts), self.change(Quantity::EnergyJoules));
        self.readings.push(&reading);
    }

    /// Makes the next reading a baseline, as the first one is.
    fn pause(&mut self) {
        (self.last_read, self.start_time) = (None, None);
        self.counters.values_mut().for_each(|counter| counter.last = None);
        self.meter.pause();
    }

    /// Whether several servers answer the page in turn, as behind a load balancer. One change of process is taken for a
    /// restart instead if requests failed, or if the counters were reset and counted no more than `our_tokens`.
    pub fn is_mixed(&self, requests_failed: bool, our_tokens: Option<f64>) -> bool {
        let counted_more =
            self.change(Quantity::OutputTokens).zip(our_tokens).is_some_and(|(all, ours)| all > ours);
        let may_be_restart = requests_failed || (self.resets > 0 && !counted_more);
        self.process_changes > u64::from(may_be_restart)
    }

    /// Adds a reading to the counters. Returns whether any of them was reset, other than a GPU's energy.
    fn update_counters(&mut self, samples: &[(Quantity, &Sample)]) -> bool {
        let key = |quantity, sample: &Sample| -> SeriesKey {
            (quantity, sample.name.clone(), sample.labels.clone(), sample.le.map(f64::to_bits))
        };
        // When one series of a histogram falls, all of them began again, though some may have caught up.
        let restarted: HashSet<(Quantity, &str)> = samples
            .iter()
            .filter(|(quantity, sample)| {
                self.counters
                    .get(&key(*quantity, sample))
                    .is_some_and(|known| Some(sample.value) < known.last)
            })
            .map(|(quantity, sample)| (*quantity, &*sample.labels))
            .collect();
        self.resets += u64::from(!restarted.is_empty());
        for &(quantity, sample) in samples {
            // A series that appears later began at zero. A GPU's energy is the exception: it gets new labels when its
            // pod changes.
            let is_baseline = self.last_read.is_none() || quantity == Quantity::EnergyJoules;
            let counter = self.counters.entry(key(quantity, sample)).or_default();
            let last =
                counter.last.replace(sample.value).unwrap_or(if is_baseline { sample.value } else { 0.0 });
            let from = if restarted.contains(&(quantity, &*sample.labels)) { 0.0 } else { last };
            counter.change += (sample.value - from).max(0.0);
        }
        restarted.iter().any(|(quantity, _)| *quantity != Quantity::EnergyJoules)
    }

    /// Whether the readings span the whole stage.
    pub fn spans_stage(&self) -> bool {
        self.read_before && self.read_after
    }

    /// The name, bucket bound and change of each series of `quantity`.
    pub fn changes(&self, quantity: Quantity) -> impl Iterator<Item = (&str, Option<f64>, f64)> {
        let series = self.counters.iter().filter(move |(key, _)| key.0 == quantity);
        series.map(|((_, name, _, le), counter)| (&**name, le.map(f64::from_bits), counter.change))
    }

    pub fn change(&self, quantity: Quantity) -> Option<f64> {
        self.changes(quantity).map(|(_, _, change)| change).reduce(|a, b| a + b)
    }
}
