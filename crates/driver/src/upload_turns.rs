//! Lets a worker's large requests leave one after another.
//!
//! Uploads that run side by side share the link, so each one's clock would hold the others' bytes too. A request
//! that waits here has not been sent, and its wait shows as send lag.

use std::collections::VecDeque;

use record::Nanos;

/// A smaller body fits a connection's first windows, and leaves at once.
pub(crate) const MIN_LARGE_BODY_BYTES: usize = 32 << 10;
/// An upload holds up the next for at most this long for each byte, which makes 100 MB a second. One that is slower
/// waits for round trips or for the server, and taking turns would then only limit the load.
const MAX_NANOS_PER_BYTE: i64 = 10;

/// `Request` is whatever waits for its turn.
pub(crate) struct UploadTurns<Request> {
    waiting: VecDeque<(Request, usize)>,
    /// The connection of the upload that has the turn, and when it loses it.
    current: Option<(usize, Nanos)>,
}

impl<Request> Default for UploadTurns<Request> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), current: None }
    }
}

impl<Request> UploadTurns<Request> {
    pub fn push(&mut self, request: Request, bytes: usize) {
        self.waiting.push_back((request, bytes));
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The connection whose upload has the turn.
    pub fn connection(&self) -> Option<usize> {
        self.current.map(|(connection, _)| connection)
    }

    /// When the next request may go at the latest; `None` if none waits.
    pub fn next_turn(&self) -> Option<Nanos> {
        (!self.waiting.is_empty()).then(|| self.current.map_or(Nanos::ZERO, |(_, until)| until))
    }

    /// The request whose turn it is, and its size.
    pub fn pop(&mut self, now: Nanos) -> Option<(Request, usize)> {
        self.next_turn().filter(|&turn| turn <= now)?;
        self.current = None;
        self.waiting.pop_front()
    }

    /// Notes that an upload of `bytes` has begun on `connection`.
    pub fn begin(&mut self, connection: usize, bytes: usize, now: Nanos) {
        self.current = Some((connection, now + Nanos(bytes as i64 * MAX_NANOS_PER_BYTE)));
    }

    pub fn end(&mut self) {
        self.current = None;
    }

    pub fn take_waiting(&mut self) -> Vec<Request> {
        self.waiting.drain(..).map(|(request, _)| request).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_upload_starts_when_the_last_ends_or_has_had_its_time() {
        let mut turns = UploadTurns::default();
        ["a", "b", "c"].into_iter().for_each(|request| turns.push(request, 100_000));
        assert_eq!(turns.pop(Nanos(5)), Some(("a", 100_000)));
        turns.begin(7, 100_000, Nanos(5));
        assert_eq!((turns.pop(Nanos(1_000_004)), turns.next_turn()), (None, Some(Nanos(1_000_005))));
        assert_eq!(turns.pop(Nanos(1_000_005)), Some(("b", 100_000)));
        turns.begin(8, 100_000, Nanos(1_000_005));
        turns.end();
        assert_eq!((turns.pop(Nanos(1_000_006)), turns.next_turn()), (Some(("c", 100_000)), None));
    }
}
