//! Ends a stage early.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use record::Stop;

/// How a stage ends early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopMode {
    /// Nothing more comes due, and what is in flight may finish.
    Drain,
    /// What is in flight is cancelled too.
    Cancel,
}

/// Ends one stage early, from any thread.
#[derive(Default)]
pub struct Control {
    interrupted: Arc<AtomicBool>,
    reason: OnceLock<Stop>,
    cancelled: AtomicBool,
}

impl Control {
    /// Setting `interrupted`, as a signal handler may, cancels the stage.
    pub fn new(interrupted: Arc<AtomicBool>) -> Self {
        Self { interrupted, ..Self::default() }
    }

    /// The stage's record keeps the first reason that is given.
    pub fn stop(&self, mode: StopMode, reason: Stop) {
        self.reason.get_or_init(|| reason);
        self.cancelled.fetch_or(mode == StopMode::Cancel, SeqCst);
    }

    pub(crate) fn mode(&self) -> Option<StopMode> {
        if self.interrupted.load(SeqCst) || self.cancelled.load(SeqCst) {
            Some(StopMode::Cancel)
        } else {
            self.reason.get().map(|_| StopMode::Drain)
        }
    }

    pub(crate) fn reason(&self) -> Stop {
        if self.interrupted.load(SeqCst) {
            Stop::Interrupted
        } else {
            self.reason.get().copied().unwrap_or(Stop::Done)
        }
    }
}
