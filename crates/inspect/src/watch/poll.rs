//! Polls TensorRT-LLM's `/perf_metrics` through a stage. Each GET empties the server's buffer.

use std::time::Duration;

use record::{Entry, Moment};

use super::sink::failed_scrape;
use super::source::ReadError;
use super::task::SourceTask;
use super::timeouts::{AFTER_TIMEOUT, DURING_TIMEOUT, MAX_REREADS, QUICK_TIMEOUT, REREAD_INTERVAL};
use crate::timings::read_dump;

/// Timings are polled more often than metrics, because the server's buffer of them is bounded.
const POLLS_PER_SCRAPE: u32 = 4;

/// Discards the records from before the stage, and then polls until it has ended. It drops `start_guard` once the
/// load may start.
pub(super) fn watch(task: &SourceTask, start_guard: impl Sized) {
    let drained = task.fetch(QUICK_TIMEOUT).and_then(|old| {
        let is_array = old.trim_ascii_start().starts_with(b"[");
        is_array.then_some(()).ok_or_else(|| ReadError {
            message: "the reply is not a JSON array".to_owned(),
            is_missing_route: true,
        })
    });
    report(task, Moment::Before, drained);
    drop(start_guard);
    let interval = task.shared.options.interval / POLLS_PER_SCRAPE;
    if !task.source.may_exist()
        || !task.repeat(interval, interval, || poll(task, Moment::During, DURING_TIMEOUT).is_some())
    {
        return;
    }
    // A record is stored after its reply has ended, so an empty first poll does not mean that all are in.
    if poll(task, Moment::After, AFTER_TIMEOUT).is_some() {
        for _ in 0..MAX_REREADS {
            std::thread::sleep(REREAD_INTERVAL);
            if poll(task, Moment::After, QUICK_TIMEOUT).unwrap_or(0) == 0 {
                break;
            }
        }
    }
}

/// Polls once, and returns how many records came; `None` if the poll failed.
fn poll(task: &SourceTask, moment: Moment, timeout: Duration) -> Option<usize> {
    if !task.source.may_exist() {
        return None;
    }
    let mut count = 0;
    let read = task.fetch(timeout).and_then(|body| {
        let on_record = |_, timing| {
            count += 1;
            task.sink.emit(Entry::Timing { stage: task.stage, timing });
        };
        let read_error = |error| ReadError { message: format!("{error}"), is_missing_route: false };
        read_dump(body, task.shared.options.clock_tolerance, on_record).map_err(read_error)
    });
    report(task, moment, read).then_some(count)
}

/// Saves a failure as a failed scrape, and returns whether the reading succeeded.
fn report(task: &SourceTask, moment: Moment, reading: Result<(), ReadError>) -> bool {
    let Some(reading) = task.source.update_state(reading) else { return false };
    let Err(message) = reading else { return true };
    task.sink.emit(failed_scrape(task.stage, moment, task.shared.clock, &task.source.name, message));
    false
}
