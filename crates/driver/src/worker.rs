//! One timing thread. It sends what its scheduler says is due, and reads the replies.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use mio::{Events, Poll, Token};
use net::{Clock, Timer};
use record::{ErrorKind, Failure, Nanos};

use crate::config::StageConfig;
use crate::connection::{ConnectionEvent, ReadContext, Readiness, connect_failure};
use crate::control::{Control, StopMode};
use crate::event::Event;
use crate::event_queue::EventSender;
use crate::in_flight::{InFlightRequest, RequestEnd};
use crate::poll_delay::PollDelay;
use crate::pool::Pool;
use crate::prepared::PreparedRequest;
use crate::scheduler::{Action, Schedule, Scheduler};
use crate::transport::Reader;
use crate::upload_turns::{MIN_LARGE_BODY_BYTES, UploadTurns};

const TIMER: Token = Token(usize::MAX);
const MAX_POLL_EVENTS: usize = 1024;
/// The state of this many connections is prefetched at a time. With more, the first reads would push the last ones'
/// state out of the processor's cache again.
const PREFETCH_GROUP: usize = 12;
/// The longest that one poll blocks. A wake-up later than this shows that the thread was kept from running.
const MAX_POLL_WAIT: Nanos = Nanos::from_millis(10);
const TIMEOUT_CHECK_INTERVAL: Nanos = Nanos::from_millis(50);
/// How often to look for the stage's start.
const START_POLL_INTERVAL: Nanos = Nanos(500_000);
/// After this many sends in a row, replies are read before any more are sent.
const MAX_SENDS_IN_A_ROW: usize = 16;
/// Connections are opened for requests that are due this soon, plus three connection times.
const LOOK_AHEAD: Nanos = Nanos::from_millis(100);
/// The stage starts without the connections that are not open by then.
const FIRST_CONNECTIONS_TIMEOUT: Nanos = Nanos::from_millis(20_000);

const QUEUE_FULL: &str = "1 GiB of requests already wait for a --max-in-flight slot; lower the rate";

/// All that a stage's threads have in common.
pub(crate) struct Shared<'a> {
    pub stage: &'a StageConfig,
    pub control: &'a Control,
    pub clock: Clock,
    pub schedule: Schedule,
    /// How many workers have opened their first connections.
    pub ready_workers: AtomicUsize,
    pub start: OnceLock<Nanos>,
    /// Some connection speaks HTTP/2.
    pub http2: AtomicBool,
}

impl Shared<'_> {
    pub fn now(&self) -> Nanos {
        self.clock.now().into()
    }
}

/// Waits for the sockets and the timer.
struct Poller {
    poll: Poll,
    timer: Timer,
    events: Events,
}

impl Poller {
    fn wait_until(&mut self, deadline: Nanos) -> io::Result<()> {
        self.timer.wait(&mut self.poll, &mut self.events, deadline.duration())
    }
}

pub(crate) struct Worker<'a> {
    stage: &'a StageConfig,
    shared: &'a Shared<'a>,
    scheduler: Scheduler<'a>,
    events: EventSender<'a>,
    pool: Pool<'a>,
    uploads: UploadTurns<Box<InFlightRequest>>,
    reader: Reader,
    poll_delay: PollDelay,
    /// Connections that may hold more to read, though no event will say so.
    read_again: Vec<usize>,
    /// Reused between polls to avoid an allocation.
    to_read: Vec<(usize, Readiness)>,
    /// Data that the latest poll found may have been waiting since this time.
    unread_since: Nanos,
    /// A closed loop's streams cannot count on reusing their connections, so some are kept open in reserve.
    wants_spares: bool,
}

impl<'a> Worker<'a> {
    /// Runs to the end of the stage, and returns how long it spent waiting.
    pub fn run(index: usize, shared: &'a Shared<'a>, events: EventSender<'a>) -> io::Result<Nanos> {
        let (stage, poll) = (shared.stage, Poll::new()?);
        let max_connections = shared.schedule.share(stage.max_connections, index);
        let mut worker = Self {
            stage,
            shared,
            scheduler: Scheduler::new(&shared.schedule, index),
            events,
            pool: Pool::new(
                &stage.upstreams,
                poll.registry().try_clone()?,
                max_connections,
                (index, shared.schedule.workers),
            ),
            uploads: UploadTurns::default(),
            reader: Reader::new(shared.clock),
            poll_delay: PollDelay::new(shared.now()),
            read_again: Vec::new(),
            to_read: Vec::new(),
            unread_since: shared.now(),
            wants_spares: stage.upstreams.len() > 1,
        };
        let timer = Timer::new(&poll, TIMER, shared.clock)?;
        let mut poller = Poller { poll, timer, events: Events::with_capacity(MAX_POLL_EVENTS) };
        let start = worker.wait_for_start(&mut poller)?;
        worker.scheduler.start_at(start);
        worker.run_stage(start, &mut poller)
    }

    /// Opens the first connections, and waits for the stage's start to be set.
    fn wait_for_start(&mut self, poller: &mut Poller) -> io::Result<Nanos> {
        let (began, mut announced) = (self.shared.now(), false);
        loop {
            if let Some(&start) = self.shared.start.get() {
                return Ok(start);
            }
            let now = self.shared.now();
            if self.shared.schedule.feed.is_ready() {
                self.open_ahead(now);
                if !announced && (!self.pool.is_opening() || now - began > FIRST_CONNECTIONS_TIMEOUT) {
                    self.shared.ready_workers.fetch_add(1, SeqCst);
                    announced = true;
                }
            }
            self.pool.before_poll();
            poller.wait_until(now + START_POLL_INTERVAL)?;
            self.read_ready(&poller.events);
        }
    }

    fn run_stage(&mut self, start: Nanos, poller: &mut Poller) -> io::Result<Nanos> {
        let (mut next_tick, mut next_timeout_check) = (Nanos::ZERO, start + TIMEOUT_CHECK_INTERVAL);
        let (mut waited, mut last_poll) = (Nanos::ZERO, start);
        loop {
            match self.shared.control.mode() {
                Some(StopMode::Cancel) => {
                    self.end_all(&RequestEnd::Cancelled);
                    return Ok(waited);
                }
                Some(StopMode::Drain) => self.scheduler.drain(),
                None => {}
            }
            let next_due = self.send_due();
            let next_turn = self.start_uploads();
            let now = self.shared.now();
            if next_due.is_none() && self.scheduler.in_flight() == 0 {
                return Ok(waited);
            }
            if now >= next_tick {
                next_tick = now + MAX_POLL_WAIT;
                self.reader.resync();
                if next_due.is_some() || next_turn.is_some() {
                    self.open_ahead(now);
                }
            }
            if now >= next_timeout_check {
                next_timeout_check = now + TIMEOUT_CHECK_INTERVAL;
                self.check_timeouts(next_due.is_none(), now);
                continue;
            }

            let wanted = next_due.into_iter().chain(next_turn).fold(next_tick, Nanos::min);
            let deadline = if self.read_again.is_empty() { wanted } else { now };
            // Sleeping would hold up an upload, and hide when it ended.
            let delay = if poller.events.is_empty() || self.uploads.connection().is_some() {
                Nanos::ZERO
            } else {
                self.poll_delay.length(now).min(deadline - now)
            };
            self.pool.before_poll();
            if delay > Nanos::ZERO {
                std::thread::sleep(delay.duration());
            }
            poller.wait_until(deadline)?;
            let woke = self.shared.now();
            waited = waited + (woke - now).min(woke - start).max(Nanos::ZERO);
            // The poll had made its list by the deadline. Any time after that, the thread was kept from running.
            let polled = woke.min(deadline.max(now));
            // No data was waiting while the poll blocked, so that time does not count as a delay in reading.
            let blocked = (polled - now - delay).max(Nanos::ZERO);
            (self.unread_since, last_poll) = (last_poll + blocked, polled);
            self.read_ready(&poller.events);
        }
    }

    /// Sends what is due, and returns when to look again; `None` once nothing more will come due.
    fn send_due(&mut self) -> Option<Nanos> {
        for _ in 0..MAX_SENDS_IN_A_ROW {
            let now = self.shared.now();
            match self.scheduler.next(now) {
                Action::Send(request) => {
                    let (bytes, request) =
                        (request.body.len(), InFlightRequest::new(request, self.stage, now));
                    match bytes < MIN_LARGE_BODY_BYTES {
                        true => drop(self.assign_connection(request)),
                        false => self.uploads.push(request, bytes),
                    }
                }
                Action::Reject(request) => {
                    self.end_unsent(
                        request,
                        RequestEnd::Failed(Failure::new(ErrorKind::Client, QUEUE_FULL)),
                        now,
                    );
                }
                Action::Continue => {}
                Action::WaitUntil(time) => return Some(time),
                Action::Idle => return None,
            }
        }
        Some(Nanos::ZERO)
    }

    /// Starts the next large upload if its turn has come, and returns when to look again; `None` if none waits.
    fn start_uploads(&mut self) -> Option<Nanos> {
        let mut is_uploading =
            |index| self.pool.get(index).is_some_and(|connection| connection.is_uploading());
        if self.uploads.connection().is_some_and(|index| !is_uploading(index)) {
            self.uploads.end();
        }
        if let Some((request, bytes)) = self.uploads.pop(self.shared.now())
            && let Some(index) = self.assign_connection(request)
            && self.pool.get(index).is_some_and(|connection| connection.is_uploading())
        {
            self.uploads.begin(index, bytes, self.shared.now());
        }
        self.uploads.next_turn()
    }

    fn open_ahead(&mut self, now: Nanos) {
        let horizon = LOOK_AHEAD + Nanos(self.pool.connect_time.0.saturating_mul(3));
        let spares = if self.wants_spares { 1 + self.scheduler.in_flight() / 16 } else { 0 };
        self.pool.open_ahead(self.scheduler.upcoming(now, horizon, spares) + self.uploads.waiting(), now);
    }

    /// Gives a request a connection, and sends it. One that met a closed idle connection gets a new one.
    ///
    /// Returns the connection, if it got one.
    fn assign_connection(&mut self, request: Box<InFlightRequest>) -> Option<usize> {
        let (replica, now) = (request.prepared.plan.replica as usize, self.shared.now());
        match if request.resent { self.pool.open(replica, now) } else { self.pool.take(replica, now) } {
            Ok(index) => {
                if let Some(connection) = self.pool.get(index) {
                    connection.request = Some(request);
                }
                self.pool.deadlines.set(index, now);
                self.send(index);
                Some(index)
            }
            Err(error) => {
                self.finish(*request, RequestEnd::Failed(connect_failure(&error)));
                None
            }
        }
    }

    fn send(&mut self, index: usize) {
        let Some(connection) = self.pool.get(index) else { return };
        let of_request =
            connection.request.as_ref().map(|request| self.stage.target(&request.prepared.plan).upstream);
        let upstream = of_request.unwrap_or(&self.stage.upstreams[connection.replica]);
        let event = connection.send(upstream, &self.shared.clock);
        if let Some(InFlightRequest { prepared, sent: Some(at), resent: false, .. }) =
            connection.request.as_deref()
        {
            self.events.send(Event::Sent { plan: prepared.plan.clone(), due: prepared.due, at: *at }, *at);
        }
        self.handle(index, event);
    }

    fn read_ready(&mut self, events: &Events) {
        let mut ready = std::mem::take(&mut self.to_read);
        ready.extend(events.iter().map(|event| (event.token().0, Readiness::of(event))));
        ready.extend(self.read_again.drain(..).map(|index| (index, Readiness::UNKNOWN)));
        for group in ready.chunks(PREFETCH_GROUP) {
            self.pool.prefetch(group.iter().map(|&(index, _)| index));
            group.iter().for_each(|&(index, readiness)| self.read(index, readiness));
        }
        ready.clear();
        self.to_read = ready;
    }

    fn read(&mut self, index: usize, readiness: Readiness) {
        if let Some(connection) = self.pool.get(index) {
            let (reader, poll_delay) = (&mut self.reader, &mut self.poll_delay);
            let mut context = ReadContext { reader, poll_delay, unread_since: self.unread_since };
            let event = connection.on_ready(readiness, &mut context, &self.shared.clock);
            if connection.is_closing() {
                self.pool.deadlines.set(index, self.unread_since);
            }
            self.handle(index, event);
        }
    }

    fn check_timeouts(&mut self, is_idle: bool, now: Nanos) {
        for index in self.pool.deadlines.take_due(now) {
            // What has arrived is read first, so that our own delay never times a request out.
            let mut event = self.timeout_of(index, now);
            if matches!(event, ConnectionEvent::RequestEnded { .. }) {
                self.read(index, Readiness::UNKNOWN);
                event = self.timeout_of(index, now);
            }
            self.handle(index, event);
            if let Some(time) = self.pool.get(index).map(|it| it.next_check(&self.stage.timeouts, now)) {
                self.pool.deadlines.set(index, time);
            }
        }
        if is_idle && self.scheduler.drain_has_timed_out(now) {
            let period = self.stage.timeouts.drain.duration();
            let message = format!("not finished within the --drain period of {period:?}");
            self.end_all(&RequestEnd::cut(ErrorKind::Timeout, message));
        }
    }

    fn timeout_of(&mut self, index: usize, now: Nanos) -> ConnectionEvent {
        let connection = self.pool.get(index);
        connection
            .map_or(ConnectionEvent::None, |connection| connection.check_timeouts(&self.stage.timeouts, now))
    }

    fn handle(&mut self, index: usize, event: ConnectionEvent) {
        if matches!(event, ConnectionEvent::None) {
            return;
        }
        let (Some(connection), now) = (self.pool.get(index), self.shared.now()) else { return };
        match event {
            ConnectionEvent::None => {}
            ConnectionEvent::ReadAgain => self.read_again.push(index),
            ConnectionEvent::Connected => {
                let has_request = connection.request.is_some();
                self.shared.http2.fetch_or(connection.is_http2(), SeqCst);
                self.pool.connect_time = connection.connect_time;
                // The read that ended the handshake may have left more in the socket.
                self.read_again.push(index);
                self.pool.deadlines.set(index, now);
                if has_request { self.send(index) } else { self.pool.make_idle(index, now) }
            }
            ConnectionEvent::RequestEnded { end, reusable } => {
                let request = connection.request.take();
                if reusable {
                    self.pool.make_idle(index, now)
                } else {
                    self.pool.close(index, now)
                }
                if let Some(request) = request {
                    self.wants_spares |= !reusable;
                    self.finish(*request, end);
                }
            }
            ConnectionEvent::RequestUnread => {
                let request = connection.request.take();
                self.pool.close(index, now);
                if let Some(mut request) = request {
                    (request.sent, request.connect, request.resent) = (None, None, true);
                    self.assign_connection(request);
                }
            }
        }
    }

    fn finish(&mut self, request: InFlightRequest, end: RequestEnd) {
        let (now, stream) = (self.shared.now(), request.prepared.stream);
        let (finished, follow_up) = request.finish(end, self.stage, now);
        self.scheduler.finish(&finished.record, stream, finished.retry_after, follow_up, now);
        self.events.send(Event::Finished(Box::new(finished)), now);
    }

    /// Gives every request that has come due its outcome now.
    fn end_all(&mut self, end: &RequestEnd) {
        // These go first, or each request that ends would pass its slot to one of them.
        let (mut unsent, now) = (self.scheduler.take_unsent(), self.shared.now());
        self.uploads.take_waiting().into_iter().for_each(|request| self.finish(*request, end.clone()));
        for index in self.pool.indexes() {
            self.handle(index, ConnectionEvent::RequestEnded { end: end.clone(), reusable: false });
        }
        // Another worker may have queued more meanwhile.
        unsent.append(&mut self.scheduler.take_unsent());
        unsent.into_iter().for_each(|request| self.end_unsent(request, end.clone(), now));
    }

    fn end_unsent(&self, request: PreparedRequest, end: RequestEnd, now: Nanos) {
        let (finished, _) = InFlightRequest::new(request, self.stage, now).finish(end, self.stage, now);
        self.events.send(Event::Finished(Box::new(finished)), now);
    }
}
