//! Carries events from the workers to the calling thread. A worker never waits for it: if that thread falls far
//! behind, the stage stops and its record says why.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use record::{Chunk, Nanos, Stop};

use crate::control::{Control, StopMode};
use crate::event::{Event, Finished};

const MAX_QUEUED_BYTES: usize = 256 << 20;
/// Long replies that end together can fill the queue at once, so it is too full only if it was not empty this lately.
const MAX_LAG: Nanos = Nanos::from_millis(1000);

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    last_empty: AtomicI64,
}

#[derive(Clone)]
pub(crate) struct EventSender<'a> {
    sender: Sender<Event>,
    backlog: Arc<Backlog>,
    control: &'a Control,
}

pub(crate) struct EventReceiver {
    receiver: Receiver<Event>,
    backlog: Arc<Backlog>,
}

pub(crate) fn event_queue(control: &Control) -> (EventSender<'_>, EventReceiver) {
    let ((sender, receiver), backlog) = (mpsc::channel(), Arc::<Backlog>::default());
    (EventSender { sender, backlog: Arc::clone(&backlog), control }, EventReceiver { receiver, backlog })
}

impl EventSender<'_> {
    /// No event is ever dropped, so the requests in flight at a stop still get their outcomes.
    pub fn send(&self, event: Event, now: Nanos) {
        let queued = self.backlog.bytes.fetch_add(bytes_of(&event), Relaxed);
        if queued > MAX_QUEUED_BYTES && now - Nanos(self.backlog.last_empty.load(Relaxed)) > MAX_LAG {
            self.control.stop(StopMode::Drain, Stop::ClientBehind);
        }
        self.sender.send(event).ok();
    }
}

impl EventReceiver {
    pub fn try_recv(&self, now: impl FnOnce() -> Nanos) -> Result<Event, TryRecvError> {
        let received = self.receiver.try_recv();
        match &received {
            Ok(event) => drop(self.backlog.bytes.fetch_sub(bytes_of(event), Relaxed)),
            Err(_) => self.backlog.last_empty.store(now().0, Relaxed),
        }
        received
    }
}

/// About the memory that an event holds.
fn bytes_of(event: &Event) -> usize {
    let Event::Finished(finished) = event else { return size_of::<Event>() };
    let reply = &finished.reply;
    size_of::<(Event, Finished)>()
        + reply.chunks.capacity() * size_of::<Chunk>()
        + reply.texts.reasoning.capacity()
        + reply.texts.answer.capacity()
        // The calls hold the same text again.
        + 2 * reply.texts.tools.capacity()
        + reply.timings.as_ref().map_or(0, Vec::capacity)
}

#[cfg(test)]
mod tests {
    use protocol::Reply;
    use record::{Outcome, Planned, RequestRecord};

    use super::*;

    /// Four of these fill the queue.
    fn long_reply() -> Event {
        let mut reply = Reply::default();
        reply.texts.answer.reserve_exact(MAX_QUEUED_BYTES / 4);
        let record = RequestRecord::new(Planned::default(), Nanos::ZERO, Outcome::Ok);
        let (first_byte, retry_after) = (None, None);
        Event::Finished(Box::new(Finished {
            prompt_text: None,
            reference_text: None,
            record,
            reply,
            input_tokens_exact: false,
            first_byte,
            retry_after,
        }))
    }

    #[test]
    fn a_stage_stops_only_when_the_queue_is_both_full_and_stale_and_loses_no_event() {
        let (control, second) = (Control::default(), |count: i64| Nanos::from_millis(1000 * count));
        let (sender, receiver) = event_queue(&control);
        let drain = |at| std::iter::from_fn(|| receiver.try_recv(|| at).ok()).count();
        (0..9).for_each(|_| sender.send(long_reply(), second(1)));
        assert_eq!((drain(second(1)), control.mode()), (9, None));
        (0..4).for_each(|_| sender.send(long_reply(), second(60)));
        assert_eq!(control.mode(), None);
        sender.send(long_reply(), second(60));
        assert_eq!((control.mode(), control.reason()), (Some(StopMode::Drain), Stop::ClientBehind));
        assert_eq!(drain(second(61)), 5);
    }
}
