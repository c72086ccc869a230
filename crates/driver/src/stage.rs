//! Runs one stage: starts its threads, sets its clock going, and hands over what they measure.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread::{self, Builder};
use std::time::Duration;

use net::Clock;
use record::{ClientHealth, Nanos, StageEnd, Stop};
use session::Session;

use crate::config::StageConfig;
use crate::control::{Control, StopMode};
use crate::event::Event;
use crate::event_queue::event_queue;
use crate::field_cache::FieldCache;
use crate::prepared::PreparedSession;
use crate::scheduler::Schedule;
use crate::worker::{Shared, Worker};

/// The start is set this far ahead, so that every worker learns of it before it comes.
const START_DELAY: Nanos = Nanos::from_millis(3);
/// Events are collected this often, so that no worker ever has to wake the calling thread.
const COLLECT_INTERVAL: Duration = Duration::from_millis(25);

/// Sends `sessions`, calling `on_event` on this thread, until every request that came due has an outcome.
pub fn drive(
    stage: &StageConfig,
    sessions: impl Iterator<Item = Session> + Send,
    clock: Clock,
    control: &Control,
    mut on_event: impl FnMut(Event),
) -> io::Result<StageEnd> {
    let schedule = Schedule::new(stage);
    let workers = schedule.workers;
    let (ready_workers, start, http2) = Default::default();
    let shared = &Shared { stage, control, clock, schedule, ready_workers, start, http2 };
    let (sender, events) = event_queue(control);

    thread::scope(|scope| {
        let _stop_threads = StopThreads(shared);
        let mut fields = FieldCache::default();
        let prepared = sessions.filter_map(move |session| PreparedSession::new(stage, session, &mut fields));
        let feeder = Builder::new().name("feeder".into()).spawn_scoped(scope, || {
            let _cancel = CancelOnPanic(control);
            shared.schedule.feed.fill(prepared);
        })?;
        let spawn = |index| {
            let (sender, collector) = (sender.clone(), thread::current());
            Builder::new().name(format!("worker-{index}")).spawn_scoped(scope, move || {
                let _cancel = CancelOnPanic(control);
                let waited = Worker::run(index, shared, sender)
                    .inspect_err(|_| control.stop(StopMode::Cancel, Stop::Interrupted));
                collector.unpark();
                waited.map(|waited| (waited, shared.now()))
            })
        };
        let threads = (0..workers).map(spawn).collect::<io::Result<Vec<_>>>()?;
        drop(sender);

        while shared.ready_workers.load(SeqCst) < workers && control.mode() != Some(StopMode::Cancel) {
            thread::sleep(Duration::from_micros(500));
        }
        let start = *shared.start.get_or_init(|| stage.not_before.max(shared.now() + START_DELAY));
        on_event(Event::Started { at: start, http2: shared.http2.load(SeqCst) });
        loop {
            match events.try_recv(|| shared.now()) {
                Ok(event) => on_event(event),
                Err(mpsc::TryRecvError::Disconnected) => break,
                Err(mpsc::TryRecvError::Empty) => {
                    on_event(Event::Tick);
                    thread::park_timeout(COLLECT_INTERVAL);
                }
            }
        }

        shared.schedule.feed.abandon();
        let panicked =
            |_| io::Error::other("a thread that sends the load crashed; this is a bug in Tokometer");
        let fed = feeder.join().map_err(panicked);
        let ends: Vec<_> = threads.into_iter().map(|thread| thread.join().map_err(panicked)?).collect();
        fed?;
        let ends: Vec<(Nanos, Nanos)> = ends.into_iter().collect::<io::Result<_>>()?;
        let at = ends.iter().map(|(_, ended)| *ended).fold(start, Nanos::max);
        let worked = ends.iter().map(|&(waited, ended)| ended - start - waited).fold(Nanos::ZERO, Nanos::max);
        let busy = worked.secs() / (at - start).max(Nanos(1)).secs();
        Ok(StageEnd { at, stop: control.reason(), client: ClientHealth { workers: workers as u32, busy } })
    })
}

/// Cancels the stage if its thread panics, as the others would wait for that thread for ever.
struct CancelOnPanic<'a>(&'a Control);

impl Drop for CancelOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stop(StopMode::Cancel, Stop::Interrupted);
        }
    }
}

/// Makes every thread of a stage end when `drive` returns or panics.
struct StopThreads<'a>(&'a Shared<'a>);

impl Drop for StopThreads<'_> {
    fn drop(&mut self) {
        self.0.control.stop(StopMode::Cancel, Stop::Interrupted);
        self.0.start.get_or_init(Nanos::default);
        self.0.schedule.feed.abandon();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::stage_config;

    #[test]
    fn a_panic_in_the_feeder_ends_the_stage_with_an_error() {
        let sessions = std::iter::from_fn(|| panic!("a bug in the workload"));
        let driven =
            drive(&stage_config("127.0.0.1:1"), sessions, Clock::start(), &Control::default(), |_| {});
        assert!(driven.unwrap_err().to_string().contains("crashed"));
    }
}
