//! Reads a server's metrics and timings around and during each stage, on threads of its own.

mod lock;
mod options;
mod poll;
mod scrape;
mod sink;
mod source;
mod task;
#[cfg(test)]
mod tests;
mod thin;
mod timeouts;

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};

use net::{Clock, Endpoint, ServerClient};
use record::{Moment, Target};

pub use self::options::Options;
use self::sink::{Sink, StageSink, failed_scrape};
use self::source::{Source, SourceKind};
use self::task::{Shared, SourceTask};
use self::timeouts::{FINISH_TIMEOUT, QUICK_TIMEOUT, REREAD_INTERVAL};

/// Watches one deployment through all the stages of a run.
pub struct Watcher {
    shared: Arc<Shared>,
    sources: Vec<Arc<Source>>,
}

impl Watcher {
    /// Sends nothing yet: the first stage shows which of the engine's routes exist.
    ///
    /// `management` replaces the server's address for the engine's own routes. `extra_metrics_urls` are pages that
    /// the user named.
    pub fn new(
        server: ServerClient,
        management: Option<Endpoint>,
        target: &Target,
        extra_metrics_urls: Vec<Endpoint>,
        clock: Clock,
        options: Options,
    ) -> Self {
        let sources = source::all(&server.endpoint, management.as_ref(), target, &extra_metrics_urls);
        let shared = Arc::new(Shared { server, clock, options, normalizer: Mutex::default() });
        Self { shared, sources: sources.into_iter().map(Arc::new).collect() }
    }

    /// Reads every page, discards old timings, and goes on reading in the background. `sink` gets each result.
    ///
    /// It returns within about a second, whatever the server does.
    pub fn begin(&self, stage: u32, model: &str, sink: Sink) -> StageWatch {
        let sink = StageSink::new(sink);
        // Nothing is sent on this channel. It closes once every thread has taken its first reading and dropped its
        // guard.
        let (start_guard, started) = mpsc::channel::<Infallible>();
        let mut threads = Vec::new();
        for source in self.sources.iter().filter(|source| source.may_exist()) {
            let (stop, stopped) = mpsc::channel();
            let (finish_guard, finished) = mpsc::channel();
            threads.push(SourceThread { source: source.name.clone(), stop, finished });
            let task = SourceTask {
                shared: self.shared.clone(),
                source: source.clone(),
                stage,
                model: model.to_owned(),
                sink: sink.clone(),
                stopped,
            };
            let start_guard = start_guard.clone();
            let work = move || {
                match task.source.kind {
                    SourceKind::Prometheus => scrape::watch(&task, start_guard),
                    SourceKind::Timings => poll::watch(&task, start_guard),
                }
                drop(finish_guard);
            };
            // If no thread can be started, the stage still runs, without this source's readings.
            std::thread::Builder::new().name("watch".to_owned()).spawn(work).ok();
        }
        drop(start_guard);
        started.recv_timeout(QUICK_TIMEOUT + REREAD_INTERVAL).ok();
        StageWatch { stage, clock: self.shared.clock, threads, sink }
    }
}

/// The watch over one stage. Dropping it ends the watch at once, without the last readings.
pub struct StageWatch {
    stage: u32,
    clock: Clock,
    threads: Vec<SourceThread>,
    sink: StageSink,
}

/// The handle of the thread that reads one source.
struct SourceThread {
    source: Arc<str>,
    /// A message asks for the last readings. Dropping it stops the thread without them.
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
        let deadline = self.clock.now() + FINISH_TIMEOUT;
        for SourceThread { source, finished, .. } in &self.threads {
            if finished.recv_timeout(deadline.saturating_sub(self.clock.now()))
                == Err(RecvTimeoutError::Timeout)
            {
                let message = format!("no answer within {FINISH_TIMEOUT:?} of the stage's end");
                self.sink.emit(failed_scrape(self.stage, Moment::After, self.clock, source, message));
            }
        }
    }
}

impl Drop for StageWatch {
    fn drop(&mut self) {
        self.sink.close();
    }
}
