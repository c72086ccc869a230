//! Scrapes one Prometheus page through a stage.

use std::time::{Duration, Instant};

use record::{Entry, MetricKind, Moment, Nanos, Quantity, Sample, Scrape};

use super::lock::lock;
use super::source::ReadError;
use super::task::SourceTask;
use super::thin::Thinner;
use super::timeouts::{AFTER_TIMEOUT, DURING_TIMEOUT, MAX_REREADS, QUICK_TIMEOUT, REREAD_INTERVAL};
use crate::metrics;

/// Scrapes the page before, during and after the stage. It drops `start_guard` once the load may start.
pub(super) fn watch(task: &SourceTask, start_guard: impl Sized) {
    let mut thinner = Thinner::default();
    let mut read = |moment, timeout| {
        let Some(mut scrape) = scrape(task, moment, timeout) else { return false };
        let is_read = scrape.samples.as_mut().map(|samples| thinner.thin(samples)).is_ok();
        task.sink.emit(Entry::Scrape(scrape));
        is_read
    };
    read(Moment::Before, QUICK_TIMEOUT);
    drop(start_guard);
    // The first scrape comes early, so that even a short stage has one under load.
    let interval = task.shared.options.interval;
    if task.source.may_exist()
        && task.repeat(interval / 4, interval, || read(Moment::During, DURING_TIMEOUT))
        && let Some(last) = final_scrape(task)
    {
        task.sink.emit(Entry::Scrape(last));
    }
}

/// Reads the page once, and dates it halfway through the request. `None` if the server has no such route.
fn scrape(task: &SourceTask, moment: Moment, timeout: Duration) -> Option<Scrape> {
    let (shared, source) = (&task.shared, &task.source);
    if !source.may_exist() {
        return None;
    }
    let requested_at = shared.clock.now();
    let page = task.fetch(timeout);
    let at = Nanos::from((requested_at + shared.clock.now()) / 2);
    let samples = page.and_then(|page| {
        let read_error = |error: metrics::PageError| ReadError {
            message: error.to_string(),
            is_missing_route: error.is_other_format && source.is_guessed(),
        };
        let mut samples = metrics::parse(&page).map_err(read_error)?;
        lock(&shared.normalizer).translate(&mut samples);
        Ok(samples)
    });
    Some(Scrape {
        stage: task.stage,
        moment,
        at,
        source: source.name.clone(),
        samples: source.update_state(samples)?,
    })
}

/// The page after the stage, once its counters have stopped changing or the time for rereads is up.
fn final_scrape(task: &SourceTask) -> Option<Scrape> {
    let max_wait = REREAD_INTERVAL * MAX_REREADS;
    let started = Instant::now();
    let mut last = scrape(task, Moment::After, AFTER_TIMEOUT)?;
    while counter_sum(&last).is_some() && started.elapsed() < max_wait {
        std::thread::sleep(REREAD_INTERVAL);
        let next = scrape(task, Moment::After, QUICK_TIMEOUT).filter(|next| next.samples.is_ok());
        match next {
            Some(next) if counter_sum(&next) != counter_sum(&last) => last = next,
            _ => break,
        }
    }
    Some(last)
}

/// The sum of the page's counters and histograms, which changes whenever the server records more work. Energy is left
/// out, because it rises even when the server is idle.
fn counter_sum(scrape: &Scrape) -> Option<f64> {
    let counts_work = |sample: &&Sample| {
        sample.quantity.is_some_and(|quantity| {
            quantity.kind() != MetricKind::Gauge && quantity != Quantity::EnergyJoules
        })
    };
    scrape.samples.as_ref().ok()?.iter().filter(counts_work).map(|sample| sample.value).reduce(|a, b| a + b)
}
