//! The limit on requests in flight in an open loop, shared by all workers.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::job::Job;

/// Jobs wait in one line, and the worker that frees a slot sends the next, so no thread wakes another.
pub(crate) struct Slots(Mutex<State>);

struct State {
    free: usize,
    waiting: VecDeque<Job>,
}

impl Slots {
    pub fn new(limit: Option<usize>) -> Self {
        Self(Mutex::new(State { free: limit.unwrap_or(usize::MAX), waiting: VecDeque::new() }))
    }

    /// Gives the job back if it has a slot, and keeps it in line otherwise.
    pub fn claim(&self, job: Job) -> Option<Job> {
        let mut state = self.lock();
        if state.free == 0 {
            state.waiting.push_back(job);
            return None;
        }
        state.free -= 1;
        Some(job)
    }

    /// Frees a slot, or passes it to the job that has waited longest.
    pub fn release(&self) -> Option<Job> {
        let mut state = self.lock();
        let next = state.waiting.pop_front();
        state.free += usize::from(next.is_none());
        next
    }

    pub fn take_waiting(&self) -> VecDeque<Job> {
        std::mem::take(&mut self.lock().waiting)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
