//! The limit on requests in flight in an open loop, shared by all workers.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::prepared::PreparedRequest;

/// The most memory that the requests waiting for a slot may hold.
pub(crate) const MAX_WAITING_BYTES: usize = 1 << 30;

/// Requests wait in one queue. The worker that frees a slot sends the next, so no thread has to wake another.
pub(crate) struct Slots(Mutex<State>);

struct State {
    free: usize,
    waiting: VecDeque<PreparedRequest>,
    /// How many more bytes may wait.
    bytes_left: usize,
}

/// The answer to a request that does not have to wait.
pub(crate) enum Claim {
    Granted(PreparedRequest),
    QueueFull(PreparedRequest),
}

impl Slots {
    pub fn new(limit: Option<usize>, max_waiting_bytes: usize) -> Self {
        let free = limit.unwrap_or(usize::MAX);
        Self(Mutex::new(State { free, waiting: VecDeque::new(), bytes_left: max_waiting_bytes }))
    }

    /// Asks for a slot. `None` means that the request now waits for one.
    pub fn claim(&self, request: PreparedRequest) -> Option<Claim> {
        let mut state = self.lock();
        if state.free > 0 {
            state.free -= 1;
            return Some(Claim::Granted(request));
        }
        let Some(bytes_left) = state.bytes_left.checked_sub(size(&request)) else {
            return Some(Claim::QueueFull(request));
        };
        state.bytes_left = bytes_left;
        state.waiting.push_back(request);
        None
    }

    /// Frees a slot, or passes it to the request that has waited longest.
    pub fn release(&self) -> Option<PreparedRequest> {
        let mut state = self.lock();
        let next = state.waiting.pop_front();
        state.free += usize::from(next.is_none());
        state.bytes_left += next.as_ref().map_or(0, size);
        next
    }

    pub fn take_waiting(&self) -> VecDeque<PreparedRequest> {
        std::mem::take(&mut self.lock().waiting)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size(request: &PreparedRequest) -> usize {
    size_of::<PreparedRequest>() + request.bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> PreparedRequest {
        PreparedRequest { head: vec![0; 10_000], ..PreparedRequest::default() }
    }

    #[test]
    fn the_queue_holds_only_so_many_bytes() {
        let slots = Slots::new(Some(1), 15_000);
        let claims = [(); 3].map(|()| slots.claim(request()));
        assert!(matches!(claims, [Some(Claim::Granted(_)), None, Some(Claim::QueueFull(_))]));
        assert!(slots.release().is_some());
        assert!(slots.claim(request()).is_none());
    }
}
