//! The bounded queues of prepared requests between the feeder thread and the workers.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use record::{Conversation, Nanos};

use crate::job::Job;
use crate::stage::{Pace, Stage};

/// The feeder runs this far ahead, or to `MAX_BYTES` once it has covered the largest expected burst.
const DEPTH: usize = 1024;
const MAX_BYTES: usize = 32 << 20;
const OPEN_LOOP_BURST: usize = 64;

pub(crate) struct Feed {
    /// One for each worker in an open loop, in order of due time. A closed loop's workers share one.
    queues: Vec<Mutex<VecDeque<Job>>>,
    burst: usize,
    jobs: AtomicUsize,
    bytes: AtomicUsize,
    /// The feeder has made its last job.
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
        let (jobs, bytes, finished, abandoned, feeder) = Default::default();
        Self { queues, burst, jobs, bytes, finished, abandoned, feeder }
    }

    /// The feeder thread's whole work.
    pub fn fill(&self, stage: &Stage, conversations: impl Iterator<Item = Conversation>) {
        self.feeder.get_or_init(thread::current);
        for (place, job) in
            conversations.filter_map(|conversation| Job::first(stage, conversation)).enumerate()
        {
            self.bytes.fetch_add(job.wire.len(), SeqCst);
            self.jobs.fetch_add(1, SeqCst);
            self.queue(place).push_back(job);
            while self.holds(1) && !self.abandoned.load(SeqCst) {
                thread::park_timeout(Duration::from_millis(250));
            }
            if self.abandoned.load(SeqCst) {
                break;
            }
        }
        self.finished.store(true, SeqCst);
    }

    /// Whether the queues hold at least one part in `parts` of what they may.
    fn holds(&self, parts: usize) -> bool {
        let (jobs, bytes) = (self.jobs.load(SeqCst) * parts, self.bytes.load(SeqCst) * parts);
        jobs >= DEPTH + self.burst || (bytes >= MAX_BYTES && jobs >= self.burst)
    }

    /// Enough is prepared for the stage to start.
    pub fn is_primed(&self) -> bool {
        self.holds(1) || self.finished.load(SeqCst)
    }

    /// The worker's next job, if it is due by `by` from the stage's start.
    pub fn take(&self, worker: usize, by: Nanos) -> Option<Job> {
        let job = self.queue(worker).pop_front_if(|job| job.due <= by)?;
        self.bytes.fetch_sub(job.wire.len(), SeqCst);
        self.jobs.fetch_sub(1, SeqCst);
        if !self.holds(2) {
            self.wake_feeder();
        }
        Some(job)
    }

    pub fn next_due(&self, worker: usize) -> Option<Nanos> {
        self.queue(worker).front().map(|job| job.due)
    }

    /// How many of the worker's jobs are due by `by`.
    pub fn due_by(&self, worker: usize, by: Nanos) -> usize {
        self.queue(worker).partition_point(|job| job.due <= by)
    }

    /// No worker will get another job.
    pub fn is_spent(&self) -> bool {
        self.finished.load(SeqCst) && self.jobs.load(SeqCst) == 0
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    pub fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
        self.wake_feeder();
    }

    fn wake_feeder(&self) {
        self.feeder.get().inspect(|feeder| feeder.unpark());
    }

    fn queue(&self, place: usize) -> MutexGuard<'_, VecDeque<Job>> {
        self.queues[place % self.queues.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
