//! Lets a front end follow a run, without ever slowing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use net::Clock;
use record::{Entry, RunInfo};

/// A sink that is this many entries behind loses the next ones.
const MAX_QUEUED_ENTRIES: usize = 16_384;
/// A sink's thread sleeps this long after emptying its queue, so that the run need not wake it for each entry.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Receives a run's entries and status, in order, on a thread of its own. Keys are hidden before it sees anything.
///
/// Only the journal is sure to get every entry. A sink that falls far behind loses some, and the outcome says how many.
pub trait Sink: Send {
    fn entry(&mut self, _entry: &Entry) {}

    /// None of these is ever lost.
    fn status(&mut self, _status: &Status) {}
}

/// What a run says of itself, beside its entries.
#[derive(Clone)]
pub enum Status {
    /// Something that the user should know about how the run is done.
    Note(String),
    /// A line on how far a search has come.
    Progress(String),
    /// The server has been identified. The times in entries are on `clock`.
    ServerFound { info: Arc<RunInfo>, clock: Clock },
    /// The run will have this many stages in all.
    ExpectStages(u32),
    /// This process will send this many measured requests in a stage whose plan gives no count.
    ExpectRequests { stage: u32, requests: u64 },
    /// The last status: no more load will be sent.
    Finished,
}

enum Message {
    Entry(Arc<Entry>),
    Status(Status),
}

/// The run's end of a sink's queue.
pub(crate) struct SinkQueue {
    sender: Sender<Message>,
    queued_entries: Arc<AtomicUsize>,
    dropped_entries: AtomicUsize,
}

/// The sink's end of its queue.
pub(crate) struct SinkInbox {
    receiver: Receiver<Message>,
    queued_entries: Arc<AtomicUsize>,
}

pub(crate) fn sink_queue() -> (SinkQueue, SinkInbox) {
    let ((sender, receiver), queued_entries) = (mpsc::channel(), Arc::<AtomicUsize>::default());
    let inbox = SinkInbox { receiver, queued_entries: Arc::clone(&queued_entries) };
    (SinkQueue { sender, queued_entries, dropped_entries: AtomicUsize::default() }, inbox)
}

impl SinkQueue {
    pub fn send_entry(&self, entry: &Arc<Entry>) {
        if self.queued_entries.load(Ordering::Relaxed) >= MAX_QUEUED_ENTRIES {
            self.dropped_entries.fetch_add(1, Ordering::Relaxed);
        } else {
            self.queued_entries.fetch_add(1, Ordering::Relaxed);
            self.sender.send(Message::Entry(Arc::clone(entry))).ok();
        }
    }

    pub fn send_status(&self, status: Status) {
        self.sender.send(Message::Status(status)).ok();
    }

    pub fn dropped_entries(&self) -> usize {
        self.dropped_entries.load(Ordering::Relaxed)
    }
}

impl SinkInbox {
    /// Passes everything to `sink`, until the run has finished or its end of the queue is dropped.
    pub fn deliver_to(self, sink: &mut dyn Sink) {
        while let Ok(first) = self.receiver.recv() {
            let mut had_entries = false;
            for message in [first].into_iter().chain(self.receiver.try_iter()) {
                match message {
                    Message::Entry(entry) => {
                        sink.entry(&entry);
                        self.queued_entries.fetch_sub(1, Ordering::Relaxed);
                        had_entries = true;
                    }
                    Message::Status(status @ Status::Finished) => return sink.status(&status),
                    Message::Status(status) => sink.status(&status),
                }
            }
            if had_entries {
                std::thread::sleep(BATCH_INTERVAL);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Counter {
        entries: usize,
        statuses: usize,
    }

    impl Sink for Counter {
        fn entry(&mut self, _: &Entry) {
            self.entries += 1;
        }

        fn status(&mut self, _: &Status) {
            self.statuses += 1;
        }
    }

    #[test]
    fn a_sink_that_is_stuck_loses_entries_but_no_status() {
        let ((queue, inbox), mut counter) = (sink_queue(), Counter::default());
        let entry = Arc::new(Entry::Timing { stage: 0, timing: Default::default() });
        (0..MAX_QUEUED_ENTRIES + 7).for_each(|_| queue.send_entry(&entry));
        [Status::Note("Late".into()), Status::Finished]
            .into_iter()
            .for_each(|status| queue.send_status(status));
        inbox.deliver_to(&mut counter);
        assert_eq!((counter.entries, queue.dropped_entries(), counter.statuses), (MAX_QUEUED_ENTRIES, 7, 2));
    }
}
