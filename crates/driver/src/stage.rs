//! Runs one stage: starts its threads, sets its clock going, and hands over what they measure.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Builder, ScopedJoinHandle};
use std::time::Duration;

use net::Clock;
use protocol::{Encoder, Reply};
use record::{ClientHealth, Conversation, Nanos, Planned, RequestRecord, StageEnd, Stop};

use crate::feed::Feed;
use crate::link::Link;
use crate::slots::{MAX_WAITING_BYTES, Slots};
use crate::worker::Worker;

/// Time for every worker to learn of the start before it comes.
const LEAD: Nanos = Nanos::from_millis(3);
/// Events are collected this often, so that no worker ever has to wake the collector.
const COLLECT_EVERY: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Each of `streams` starts a conversation when its last one ends.
    Closed { streams: usize },
    /// Conversations start at their due times, or when a slot is free.
    Open { max_in_flight: Option<usize> },
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// From the send to the end of the reply.
    pub request: Nanos,
    /// From the send to the first token chunk, and between token chunks.
    pub idle: Option<Nanos>,
    /// From the last request that came due to the end of the stage.
    pub drain: Nanos,
}

#[derive(Clone)]
pub struct Stage {
    pub run_id: String,
    pub index: u32,
    pub warmup: bool,
    pub model: String,
    pub encoder: Encoder,
    /// One for each replica; never empty.
    pub links: Vec<Link>,
    pub pace: Pace,
    /// Nothing comes due after this long.
    pub duration: Option<Nanos>,
    pub timeouts: Timeouts,
    /// The server is known to give finish reasons, so a stream without one was cut short.
    pub expect_finish_reason: bool,
    /// Replies come with their text.
    pub keep_text: bool,
    /// The most threads to use.
    pub workers: usize,
    pub max_connections: usize,
    /// The stage's clock starts no earlier than this.
    pub not_before: Nanos,
}

/// A request with its outcome. Token counts and the server's timings are still only in `reply`.
#[derive(Debug)]
pub struct Finished {
    pub record: RequestRecord,
    pub reply: Reply,
    /// The planned prompt size is a tokenizer's count.
    pub input_counted: bool,
    /// When the first bytes of the reply arrived.
    pub first_byte: Option<Nanos>,
    /// How long a server that refused the request asked us to wait.
    pub retry_after: Option<Nanos>,
}

#[derive(Debug)]
pub enum Event {
    /// The first event: the stage's clock starts at this time.
    Started {
        at: Nanos,
        http2: bool,
    },
    Sent {
        plan: Planned,
        due: Nanos,
        at: Nanos,
    },
    Finished(Box<Finished>),
    /// All events so far have been handed over. It comes many times a second.
    Tick,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Go,
    Drain,
    Cancel,
}

/// Ends one stage early, from any thread. The first reason given stands.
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

    /// Nothing more comes due, and what is in flight may finish.
    pub fn drain(&self, reason: Stop) {
        self.reason.get_or_init(|| reason);
    }

    /// What is in flight is cancelled too.
    pub fn cancel(&self, reason: Stop) {
        self.drain(reason);
        self.cancelled.store(true, SeqCst);
    }

    pub(crate) fn order(&self) -> Order {
        match self.reason.get() {
            _ if self.interrupted.load(SeqCst) || self.cancelled.load(SeqCst) => Order::Cancel,
            Some(_) => Order::Drain,
            None => Order::Go,
        }
    }

    fn stop(&self) -> Stop {
        if self.interrupted.load(SeqCst) {
            Stop::Interrupted
        } else {
            self.reason.get().copied().unwrap_or(Stop::Done)
        }
    }
}

/// All that a stage's threads have in common.
pub(crate) struct Shared<'a> {
    pub stage: &'a Stage,
    pub control: &'a Control,
    pub clock: Clock,
    pub workers: usize,
    pub feed: Feed,
    pub slots: Slots,
    pub ready_workers: AtomicUsize,
    pub start: OnceLock<Nanos>,
    pub last_due: AtomicI64,
    pub http2: AtomicBool,
}

impl Shared<'_> {
    pub fn now(&self) -> Nanos {
        self.clock.now().into()
    }
}

/// Sends `conversations`, calling `on_event` on this thread, until every request that came due has an outcome.
pub fn drive(
    stage: &Stage,
    conversations: impl Iterator<Item = Conversation> + Send,
    clock: Clock,
    control: &Control,
    mut on_event: impl FnMut(Event),
) -> io::Result<StageEnd> {
    let (most_streams, limit) = match stage.pace {
        Pace::Closed { streams } => (streams, None),
        Pace::Open { max_in_flight } => (max_in_flight.unwrap_or(usize::MAX), max_in_flight),
    };
    let workers = stage.workers.min(most_streams).max(1);
    let (feed, slots) = (Feed::new(stage.pace, workers), Slots::new(limit, MAX_WAITING_BYTES));
    let (ready_workers, start, last_due, http2) = Default::default();
    let shared =
        &Shared { stage, control, clock, workers, feed, slots, ready_workers, start, last_due, http2 };
    let (sender, events) = mpsc::channel();

    thread::scope(|scope| {
        let _release = Release(shared);
        Builder::new()
            .name("feeder".into())
            .spawn_scoped(scope, || shared.feed.fill(stage, conversations))?;
        let spawn = |index| {
            let (sender, collector) = (sender.clone(), thread::current());
            Builder::new().name(format!("worker-{index}")).spawn_scoped(scope, move || {
                let waited =
                    Worker::run(index, shared, sender).inspect_err(|_| control.cancel(Stop::Interrupted));
                collector.unpark();
                waited.map(|waited| (waited, shared.now()))
            })
        };
        let threads = (0..workers).map(spawn).collect::<io::Result<Vec<_>>>()?;
        drop(sender);

        while shared.ready_workers.load(SeqCst) < workers && control.order() != Order::Cancel {
            thread::sleep(Duration::from_micros(500));
        }
        let start = *shared.start.get_or_init(|| stage.not_before.max(shared.now() + LEAD));
        on_event(Event::Started { at: start, http2: shared.http2.load(SeqCst) });
        loop {
            match events.try_recv() {
                Ok(event) => on_event(event),
                Err(mpsc::TryRecvError::Disconnected) => break,
                Err(mpsc::TryRecvError::Empty) => {
                    on_event(Event::Tick);
                    thread::park_timeout(COLLECT_EVERY);
                }
            }
        }

        let join = |thread: ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let ends: Vec<(Nanos, Nanos)> = threads.into_iter().map(join).collect::<io::Result<_>>()?;
        let at = ends.iter().map(|(_, ended)| *ended).fold(start, Nanos::max);
        let worked = ends.iter().map(|&(waited, ended)| ended - start - waited).fold(Nanos::ZERO, Nanos::max);
        let busy = worked.secs() / (at - start).max(Nanos(1)).secs();
        Ok(StageEnd { at, stop: control.stop(), client: ClientHealth { workers: workers as u32, busy } })
    })
}

/// Lets every thread of a stage end, however `drive` does.
struct Release<'a>(&'a Shared<'a>);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.control.cancelled.store(true, SeqCst);
        self.0.start.get_or_init(Nanos::default);
        self.0.feed.abandon();
    }
}
