//! The bounded queues of prepared sessions between the feeder thread and the workers.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use record::Nanos;

use crate::config::Pace;
use crate::prepared::PreparedSession;

/// The feeder prepares this many sessions beyond the largest expected burst. It stops sooner at `MAX_BYTES`, provided
/// that the burst is covered.
const MAX_AHEAD: usize = 1024;
const MAX_BYTES: usize = 32 << 20;
const OPEN_LOOP_BURST: usize = 64;

pub(crate) struct Feed {
    /// One for each worker in an open loop, in order of due time. A closed loop's workers share one.
    queues: Vec<Mutex<VecDeque<PreparedSession>>>,
    /// How many sessions may be wanted at once.
    burst: usize,
    sessions: AtomicUsize,
    bytes: AtomicUsize,
    /// The feeder has prepared its last session.
    finished: AtomicBool,
    abandoned: AtomicBool,
    feeder: OnceLock<Thread>,
}

impl Feed {
    pub fn new(pace: Pace, workers: usize) -> Self {
        let (queues, burst) = match pace {
            Pace::Closed { streams } => (1, streams),
            Pace::Open { .. } => (workers, OPEN_LOOP_BURST.max(workers)),
        };
        let queues = (0..queues).map(|_| Mutex::default()).collect();
        let (sessions, bytes, finished, abandoned, feeder) = Default::default();
        Self { queues, burst, sessions, bytes, finished, abandoned, feeder }
    }

    /// Deals `sessions` to the workers in turn, and sleeps whenever the queues are full.
    pub fn fill(&self, sessions: impl Iterator<Item = PreparedSession>) {
        self.feeder.get_or_init(thread::current);
        for (index, session) in sessions.enumerate() {
            self.push(index, session);
            while self.is_full() && !self.abandoned.load(SeqCst) {
                thread::park_timeout(Duration::from_millis(250));
            }
            if self.abandoned.load(SeqCst) {
                break;
            }
        }
        self.finished.store(true, SeqCst);
    }

    /// Keeps one session ready, for a lone worker that has no feeder thread.
    pub fn top_up(&self, next: impl FnOnce() -> Option<PreparedSession>) {
        if self.sessions.load(SeqCst) == 0 && !self.is_finished() {
            next().map_or_else(|| self.finished.store(true, SeqCst), |session| self.push(0, session));
        }
    }

    fn push(&self, worker: usize, session: PreparedSession) {
        self.bytes.fetch_add(session.bytes(), SeqCst);
        self.sessions.fetch_add(1, SeqCst);
        self.queue(worker).push_back(session);
    }

    fn is_full(&self) -> bool {
        self.would_be_full(self.sessions.load(SeqCst), self.bytes.load(SeqCst))
    }

    fn is_half_full(&self) -> bool {
        self.would_be_full(2 * self.sessions.load(SeqCst), 2 * self.bytes.load(SeqCst))
    }

    fn would_be_full(&self, sessions: usize, bytes: usize) -> bool {
        sessions >= MAX_AHEAD + self.burst || (bytes >= MAX_BYTES && sessions >= self.burst)
    }

    /// Enough is prepared for the stage to start.
    pub fn is_ready(&self) -> bool {
        self.is_full() || self.is_finished()
    }

    /// The worker's next session, if it is due by `by` from the stage's start.
    pub fn take(&self, worker: usize, by: Nanos) -> Option<PreparedSession> {
        let session = self.queue(worker).pop_front_if(|session| session.due <= by)?;
        self.bytes.fetch_sub(session.bytes(), SeqCst);
        self.sessions.fetch_sub(1, SeqCst);
        if !self.is_half_full() {
            self.wake_feeder();
        }
        Some(session)
    }

    pub fn next_due(&self, worker: usize) -> Option<Nanos> {
        self.queue(worker).front().map(|session| session.due)
    }

    /// How many of the worker's sessions are due by `by`.
    pub fn count_due(&self, worker: usize, by: Nanos) -> usize {
        self.queue(worker).partition_point(|session| session.due <= by)
    }

    /// No worker will get another session.
    pub fn is_exhausted(&self) -> bool {
        self.is_finished() && self.sessions.load(SeqCst) == 0
    }

    /// The feeder has prepared its last session.
    pub fn is_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    /// Makes the feeder stop.
    pub fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
        self.wake_feeder();
    }

    fn wake_feeder(&self) {
        self.feeder.get().inspect(|feeder| feeder.unpark());
    }

    fn queue(&self, index: usize) -> MutexGuard<'_, VecDeque<PreparedSession>> {
        self.queues[index % self.queues.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
