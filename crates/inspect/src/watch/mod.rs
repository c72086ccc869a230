//! Reads a server's metrics and timings around and during each stage, on threads of its own.

mod page;
mod poll;
mod source;
#[cfg(test)]
mod tests;
mod thin;

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use net::{Clock, Endpoint, Remote};
use record::{Entry, Moment, Scrape, Target};

use self::source::{Kind, Miss, Source};
use crate::metrics::Vocabulary;
use crate::timings::CLOCK_TOLERANCE;

/// The longest that a reading may hold up the start of the load.
const BEFORE_LIMIT: Duration = Duration::from_secs(1);
/// A busy llama.cpp answers only between batches, which take seconds on a CPU.
const DURING_LIMIT: Duration = Duration::from_secs(15);
const AFTER_LIMIT: Duration = Duration::from_secs(3);
/// The longest that the end of a stage waits for all its last readings.
const FINISH_LIMIT: Duration = Duration::from_secs(4);
/// A server may update its figures just after a reply has ended: the last reading is repeated, this far
/// apart, until it brings nothing new.
const SETTLE_GAP: Duration = Duration::from_millis(100);
const SETTLE_TRIES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    /// The time between scrapes during a stage. Timings are polled four times as often.
    pub interval: Duration,
    /// How far the clocks of a server's machines may disagree.
    pub clock_tolerance: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), clock_tolerance: CLOCK_TOLERANCE }
    }
}

/// Watches one deployment through all the stages of a run.
pub struct Watcher {
    shared: Arc<Shared>,
    sources: Vec<Arc<Source>>,
}

struct Shared {
    remote: Remote,
    clock: Clock,
    options: Options,
    vocabulary: Mutex<Vocabulary>,
}

impl Watcher {
    /// Sends nothing yet: the first stage shows which of the engine's routes exist.
    pub fn new(
        remote: Remote,
        management: Option<Endpoint>,
        target: &Target,
        extra_metrics_urls: Vec<Endpoint>,
        clock: Clock,
        options: Options,
    ) -> Self {
        let sources = source::all(&remote.endpoint, management.as_ref(), target, &extra_metrics_urls);
        let shared = Arc::new(Shared { remote, clock, options, vocabulary: Mutex::default() });
        Self { shared, sources: sources.into_iter().map(Arc::new).collect() }
    }

    /// Reads every page, discards old timings, and goes on reading in the background.
    ///
    /// It returns within about a second whatever the server does.
    pub fn begin(&self, stage: u32, model: &str, sink: Arc<dyn Fn(Entry) + Send + Sync>) -> StageWatch {
        let outlet = Outlet(Arc::new(Mutex::new(Some(sink))));
        let (starting, started) = mpsc::channel::<Infallible>();
        let mut threads = Vec::new();
        for source in self.sources.iter().filter(|source| source.may_exist()) {
            let (stop, stopped) = mpsc::channel();
            let (working, finished) = mpsc::channel();
            threads.push(Thread { source: source.name.clone(), stop, finished });
            let job = Job {
                shared: self.shared.clone(),
                source: source.clone(),
                stage,
                model: model.to_owned(),
                outlet: outlet.clone(),
                stopped,
            };
            let starting = starting.clone();
            let work = move || {
                match job.source.kind {
                    Kind::Page => page::watch(&job, starting),
                    Kind::Timings => poll::watch(&job, starting),
                }
                drop(working);
            };
            // Without a thread the stage goes unwatched, which is better than no stage.
            std::thread::Builder::new().name("watch".to_owned()).spawn(work).ok();
        }
        drop(starting);
        started.recv_timeout(BEFORE_LIMIT + SETTLE_GAP).ok();
        StageWatch { stage, clock: self.shared.clock, threads, outlet }
    }
}

/// The watch over one stage. Dropping it ends the watch at once, without the last readings.
pub struct StageWatch {
    stage: u32,
    clock: Clock,
    threads: Vec<Thread>,
    outlet: Outlet,
}

struct Thread {
    source: Arc<str>,
    stop: Sender<()>,
    /// Closes when the thread ends.
    finished: Receiver<Infallible>,
}

impl StageWatch {
    /// Takes the last readings. Nothing reaches the sink after it returns.
    pub fn finish(self) {
        for thread in &self.threads {
            thread.stop.send(()).ok();
        }
        let deadline = self.clock.now() + FINISH_LIMIT;
        for Thread { source, finished, .. } in &self.threads {
            if finished.recv_timeout(deadline.saturating_sub(self.clock.now()))
                == Err(RecvTimeoutError::Timeout)
            {
                let why = format!("no answer within {FINISH_LIMIT:?} of the stage's end");
                self.outlet.emit(failure(self.stage, Moment::After, self.clock, source, why));
            }
        }
    }
}

impl Drop for StageWatch {
    fn drop(&mut self) {
        lock(&self.outlet.0).take();
    }
}

type Sink = Arc<dyn Fn(Entry) + Send + Sync>;

/// The stage's sink, for as long as the stage lasts.
#[derive(Clone)]
struct Outlet(Arc<Mutex<Option<Sink>>>);

impl Outlet {
    fn emit(&self, entry: Entry) {
        if let Some(sink) = &*lock(&self.0) {
            sink(entry);
        }
    }
}

fn failure(stage: u32, moment: Moment, clock: Clock, source: &Arc<str>, why: String) -> Entry {
    Entry::Scrape(Scrape { stage, moment, at: clock.now().into(), source: source.clone(), samples: Err(why) })
}

/// One thread's work: one source through one stage.
struct Job {
    shared: Arc<Shared>,
    source: Arc<Source>,
    stage: u32,
    model: String,
    outlet: Outlet,
    stopped: Receiver<()>,
}

impl Job {
    fn fetch(&self, limit: Duration) -> Result<Vec<u8>, Miss> {
        self.source.fetch(&self.shared.remote, &self.model, limit)
    }

    /// Calls `read` after `first`, and then `gap` after each call, or less often while it returns false.
    /// Returns at the end of the stage, with whether last readings are wanted.
    fn repeat(&self, first: Duration, gap: Duration, mut read: impl FnMut() -> bool) -> bool {
        let (mut wait, mut failures) = (first, 0);
        loop {
            match self.stopped.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) => failures = if read() { 0 } else { (failures + 1).min(4) },
                stop => return stop.is_ok(),
            }
            wait = gap.saturating_mul(1 << failures);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
