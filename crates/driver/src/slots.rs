//! The limit on requests in flight in an open loop, shared by all workers.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::job::Job;

/// The most that the requests in line may hold.
pub(crate) const MAX_WAITING_BYTES: usize = 1 << 30;

/// Jobs wait in one line, and the worker that frees a slot sends the next, so no thread wakes another.
pub(crate) struct Slots(Mutex<State>);

struct State {
    free: usize,
    waiting: VecDeque<Job>,
    /// How many more bytes may wait.
    room: usize,
}

pub(crate) enum Claim {
    Granted(Job),
    Waiting,
    LineFull(Job),
}

impl Slots {
    pub fn new(limit: Option<usize>, room: usize) -> Self {
        Self(Mutex::new(State { free: limit.unwrap_or(usize::MAX), waiting: VecDeque::new(), room }))
    }

    /// Gives the job back if it has a slot, and otherwise keeps it in line while there is room.
    pub fn claim(&self, job: Job) -> Claim {
        let mut state = self.lock();
        if state.free > 0 {
            state.free -= 1;
            return Claim::Granted(job);
        }
        let Some(room) = state.room.checked_sub(size(&job)) else { return Claim::LineFull(job) };
        state.room = room;
        state.waiting.push_back(job);
        Claim::Waiting
    }

    /// Frees a slot, or passes it to the job that has waited longest.
    pub fn release(&self) -> Option<Job> {
        let mut state = self.lock();
        let next = state.waiting.pop_front();
        state.free += usize::from(next.is_none());
        state.room += next.as_ref().map_or(0, size);
        next
    }

    pub fn take_waiting(&self) -> VecDeque<Job> {
        std::mem::take(&mut self.lock().waiting)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size(job: &Job) -> usize {
    size_of::<Job>() + job.wire.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job() -> Job {
        Job { wire: vec![0; 10_000], ..Job::default() }
    }

    #[test]
    fn the_line_holds_only_so_many_bytes() {
        let slots = Slots::new(Some(1), 15_000);
        let claims = [(); 3].map(|()| slots.claim(job()));
        assert!(matches!(claims, [Claim::Granted(_), Claim::Waiting, Claim::LineFull(_)]));
        assert!(slots.release().is_some());
        assert!(matches!(slots.claim(job()), Claim::Waiting));
    }
}
