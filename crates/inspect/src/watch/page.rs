//! Scrapes one Prometheus page through a stage.

use std::time::{Duration, Instant};

use record::{Entry, MetricKind, Moment, Nanos, Quantity, Sample, Scrape};

use super::source::Miss;
use super::thin::Thinner;
use super::{AFTER_LIMIT, BEFORE_LIMIT, DURING_LIMIT, Job, SETTLE_GAP, SETTLE_TRIES, lock};
use crate::metrics;

/// `starting` is dropped once the load may start.
pub(super) fn watch(job: &Job, starting: impl Sized) {
    let mut thinner = Thinner::default();
    let mut read = |moment, limit| {
        let Some(mut scrape) = scrape(job, moment, limit) else { return false };
        let is_read = scrape.samples.as_mut().map(|samples| thinner.thin(samples)).is_ok();
        job.outlet.emit(Entry::Scrape(scrape));
        is_read
    };
    read(Moment::Before, BEFORE_LIMIT);
    drop(starting);
    // An early first scrape gives even a short stage a look at the server under load.
    let interval = job.shared.options.interval;
    if job.source.may_exist()
        && job.repeat(interval / 4, interval, || read(Moment::During, DURING_LIMIT))
        && let Some(last) = settled(job)
    {
        job.outlet.emit(Entry::Scrape(last));
    }
}

fn scrape(job: &Job, moment: Moment, limit: Duration) -> Option<Scrape> {
    let (shared, source) = (&job.shared, &job.source);
    if !source.may_exist() {
        return None;
    }
    let asked = shared.clock.now();
    let page = job.fetch(limit);
    let at = Nanos::from((asked + shared.clock.now()) / 2);
    let samples = page.and_then(|page| {
        let miss = |error: metrics::PageError| Miss {
            why: error.to_string(),
            no_route: error.foreign && source.is_guessed(),
        };
        let mut samples = metrics::parse(&page).map_err(miss)?;
        lock(&shared.vocabulary).translate(&mut samples);
        Ok(samples)
    });
    Some(Scrape {
        stage: job.stage,
        moment,
        at,
        source: source.name.clone(),
        samples: source.judge(samples)?,
    })
}

/// The page once its counters of work have stopped moving, or as it stands after a short while.
fn settled(job: &Job) -> Option<Scrape> {
    let patience = SETTLE_GAP * SETTLE_TRIES as u32;
    let started = Instant::now();
    let mut last = scrape(job, Moment::After, AFTER_LIMIT)?;
    while work(&last).is_some() && started.elapsed() < patience {
        std::thread::sleep(SETTLE_GAP);
        let next = scrape(job, Moment::After, BEFORE_LIMIT).filter(|next| next.samples.is_ok());
        match next {
            Some(next) if work(&next) != work(&last) => last = next,
            _ => break,
        }
    }
    Some(last)
}

/// A sum that moves whenever the server counts more work. Energy never stops moving.
fn work(scrape: &Scrape) -> Option<f64> {
    let counts_work = |sample: &&Sample| {
        sample.quantity.is_some_and(|of| of.kind() != MetricKind::Gauge && of != Quantity::EnergyJoules)
    };
    scrape.samples.as_ref().ok()?.iter().filter(counts_work).map(|sample| sample.value).reduce(|a, b| a + b)
}
