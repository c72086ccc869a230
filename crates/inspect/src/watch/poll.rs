//! Polls TensorRT-LLM's `/perf_metrics` through a stage. Each GET empties the server's buffer.

use std::time::Duration;

use record::{Entry, Moment};

use super::source::Miss;
use super::{AFTER_LIMIT, BEFORE_LIMIT, DURING_LIMIT, Job, SETTLE_GAP, SETTLE_TRIES, failure};
use crate::timings::read_dump;

/// `starting` is dropped once the load may start.
pub(super) fn watch(job: &Job, starting: impl Sized) {
    let drained = job.fetch(BEFORE_LIMIT).and_then(|old| {
        let is_array = old.trim_ascii_start().starts_with(b"[");
        is_array
            .then_some(())
            .ok_or_else(|| Miss { why: "the reply is not a JSON array".to_owned(), no_route: true })
    });
    report(job, Moment::Before, drained);
    drop(starting);
    let gap = job.shared.options.interval / 4;
    if !job.source.may_exist() || !job.repeat(gap, gap, || poll(job, Moment::During, DURING_LIMIT).is_some())
    {
        return;
    }
    // A record is stored after its reply has ended, so an empty first poll does not mean that all are in.
    if poll(job, Moment::After, AFTER_LIMIT).is_some() {
        for _ in 0..SETTLE_TRIES {
            std::thread::sleep(SETTLE_GAP);
            if poll(job, Moment::After, BEFORE_LIMIT).unwrap_or(0) == 0 {
                break;
            }
        }
    }
}

/// Returns how many records came.
fn poll(job: &Job, moment: Moment, limit: Duration) -> Option<usize> {
    if !job.source.may_exist() {
        return None;
    }
    let mut count = 0;
    let read = job.fetch(limit).and_then(|body| {
        let each = |_, timing| {
            count += 1;
            job.outlet.emit(Entry::Timing { stage: job.stage, timing });
        };
        let miss = |error| Miss { why: format!("{error}"), no_route: false };
        read_dump(&body, job.shared.options.clock_tolerance, each).map_err(miss)
    });
    report(job, moment, read).then_some(count)
}

/// Saves a failure as a failed scrape, and returns whether the reading succeeded.
fn report(job: &Job, moment: Moment, reading: Result<(), Miss>) -> bool {
    let Some(reading) = job.source.judge(reading) else { return false };
    let Err(why) = reading else { return true };
    job.outlet.emit(failure(job.stage, moment, job.shared.clock, &job.source.name, why));
    false
}
