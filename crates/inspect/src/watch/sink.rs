//! Delivers a stage's readings, until the stage ends.

use std::sync::{Arc, Mutex};

use net::Clock;
use record::{Entry, Moment, Scrape};

use super::lock::lock;

/// The caller's function that receives each reading.
pub(super) type Sink = Arc<dyn Fn(Entry) + Send + Sync>;

/// A sink that can be closed. A thread whose request outlasts its stage then delivers nothing.
#[derive(Clone)]
pub(super) struct StageSink(Arc<Mutex<Option<Sink>>>);

impl StageSink {
    pub fn new(sink: Sink) -> Self {
        Self(Arc::new(Mutex::new(Some(sink))))
    }

    pub fn emit(&self, entry: Entry) {
        if let Some(sink) = &*lock(&self.0) {
            sink(entry);
        }
    }

    /// Drops the sink, for all clones.
    pub fn close(&self) {
        lock(&self.0).take();
    }
}

/// The entry that records a failed reading of `source`.
pub(super) fn failed_scrape(
    stage: u32,
    moment: Moment,
    clock: Clock,
    source: &Arc<str>,
    message: String,
) -> Entry {
    Entry::Scrape(Scrape {
        stage,
        moment,
        at: clock.now().into(),
        source: source.clone(),
        samples: Err(message),
    })
}
