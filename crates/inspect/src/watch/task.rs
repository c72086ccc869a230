//! What a thread needs to read one source through one stage.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use net::{Clock, ServerClient};

use super::options::Options;
use super::sink::StageSink;
use super::source::{ReadError, Source};
use crate::metrics::Normalizer;

/// After each failed reading in a row the interval doubles, up to this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 4;

/// What all the sources and stages of one watcher share.
pub(super) struct Shared {
    pub server: ServerClient,
    pub clock: Clock,
    pub options: Options,
    pub normalizer: Mutex<Normalizer>,
}

/// One thread's work: one source through one stage.
pub(super) struct SourceTask {
    pub shared: Arc<Shared>,
    pub source: Arc<Source>,
    pub stage: u32,
    pub model: String,
    pub sink: StageSink,
    /// Gets a message when the stage ends, and closes if the watch is dropped.
    pub stopped: Receiver<()>,
}

impl SourceTask {
    pub fn fetch(&self, timeout: Duration) -> Result<Vec<u8>, ReadError> {
        self.source.fetch(&self.shared.server, &self.model, timeout)
    }

    /// Calls `read` after `first_delay`, and then `interval` after each call. It backs off while `read` returns false.
    ///
    /// Returns at the end of the stage: true if the last readings are wanted, and false if the watch was dropped.
    pub fn repeat(&self, first_delay: Duration, interval: Duration, mut read: impl FnMut() -> bool) -> bool {
        let (mut wait, mut failures) = (first_delay, 0);
        loop {
            match self.stopped.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) => {
                    failures = if read() { 0 } else { (failures + 1).min(MAX_BACKOFF_DOUBLINGS) };
                }
                stop => return stop.is_ok(),
            }
            wait = interval.saturating_mul(1 << failures);
        }
    }
}
