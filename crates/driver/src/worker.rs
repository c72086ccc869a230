//! One timing thread: the one loop that issues requests when they are due and reads their replies.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;

use mio::{Events, Poll, Token};
use net::Timer;
use record::{ErrorKind, Failure, Nanos};

use crate::backoff::Backoff;
use crate::connection::{Readiness, Step, Turn, connect_failure};
use crate::flight::{End, Flight};
use crate::job::Job;
use crate::pool::Pool;
use crate::rest::Rest;
use crate::slots::Claim;
use crate::stage::{Event, Order, Pace, Shared, Stage};
use crate::transport::Reader;

const TIMER: Token = Token(usize::MAX);
const EVENTS_AT_ONCE: usize = 1024;
/// Of more connections, the first reads would push the last ones' state out of the cache again.
const WARMED_AT_ONCE: usize = 12;
/// The longest wait. A wake-up later than this shows that the thread was kept from running.
const TICK: Nanos = Nanos::from_millis(10);
/// How often timeouts are checked.
const SWEEP: Nanos = Nanos::from_millis(50);
/// The wait while the feeder is behind or the stage has not started.
const GLANCE: Nanos = Nanos(500_000);
/// A burst of sends is broken by reads after this many.
const SENDS_AT_ONCE: usize = 32;
/// Connections are opened for requests that are due this soon, plus a few set-up times.
const LOOK_AHEAD: Nanos = Nanos::from_millis(100);
/// The stage starts without the connections that are not open by then.
const OPENING_LIMIT: Nanos = Nanos::from_millis(20_000);

const LINE_FULL: &str = "1 GiB of requests already wait for a --max-in-flight slot; lower the rate";

pub(crate) struct Worker<'a> {
    index: usize,
    stage: &'a Stage,
    shared: &'a Shared<'a>,
    events: Sender<Event>,
    pool: Pool<'a>,
    reader: Reader,
    rest: Rest,
    /// In a closed loop, from when each unused stream is free, in order; `None` before its first request.
    free: VecDeque<(Option<Nanos>, Backoff)>,
    /// Later turns of conversations, by due time and request index.
    thinking: BTreeMap<(Nanos, u64), Job>,
    /// Jobs that have a slot and are to be sent at once.
    ready: VecDeque<Job>,
    in_flight: usize,
    read_again: Vec<usize>,
    /// The list of one poll, kept for its room.
    to_read: Vec<(usize, Readiness)>,
    away_since: Nanos,
    /// The server closes connections, so a closed loop needs spares.
    wants_spares: bool,
}

impl<'a> Worker<'a> {
    /// Runs to the end of the stage, and returns how long it spent waiting.
    pub fn run(index: usize, shared: &'a Shared<'a>, events: Sender<Event>) -> io::Result<Nanos> {
        let (stage, mut poll) = (shared.stage, Poll::new()?);
        let mut timer = Timer::new(&poll, TIMER, shared.clock)?;
        let own = |total: usize| total / shared.workers + usize::from(index < total % shared.workers);
        let mut worker = Self {
            index,
            stage,
            shared,
            events,
            pool: Pool::new(&stage.links, poll.registry().try_clone()?, own(stage.max_connections)),
            reader: Reader::new(shared.clock),
            rest: Rest::new(shared.now()),
            free: match stage.pace {
                Pace::Closed { streams } => vec![Default::default(); own(streams)].into(),
                Pace::Open { .. } => VecDeque::new(),
            },
            thinking: BTreeMap::new(),
            ready: VecDeque::new(),
            in_flight: 0,
            read_again: Vec::new(),
            to_read: Vec::new(),
            away_since: shared.now(),
            wants_spares: stage.links.len() > 1,
        };
        let mut events = Events::with_capacity(EVENTS_AT_ONCE);
        let start = worker.get_ready(&mut poll, &mut timer, &mut events)?;
        worker.work(start, &mut poll, &mut timer, &mut events)
    }

    /// Opens the first connections, and waits for the stage's start to be set.
    fn get_ready(&mut self, poll: &mut Poll, timer: &mut Timer, events: &mut Events) -> io::Result<Nanos> {
        let (began, mut announced) = (self.shared.now(), false);
        loop {
            if let Some(&start) = self.shared.start.get() {
                return Ok(start);
            }
            let (primed, now) = (self.shared.feed.is_primed(), self.shared.now());
            if primed {
                self.open_ahead(Nanos::ZERO, now);
            }
            if primed && !announced && (!self.pool.is_opening() || now - began > OPENING_LIMIT) {
                self.shared.ready_workers.fetch_add(1, SeqCst);
                announced = true;
            }
            self.pool.before_poll();
            timer.wait(poll, events, (now + GLANCE).duration())?;
            self.handle(events);
        }
    }

    fn work(
        &mut self,
        start: Nanos,
        poll: &mut Poll,
        timer: &mut Timer,
        events: &mut Events,
    ) -> io::Result<Nanos> {
        let end = self.stage.duration.map_or(Nanos::MAX, |duration| start + duration);
        let (mut tick, mut sweep, mut waited, mut polled) = (Nanos::ZERO, start + SWEEP, Nanos::ZERO, start);
        loop {
            let order = self.shared.control.order();
            if order == Order::Cancel {
                self.end_all(&End::Cancelled);
                return Ok(waited);
            }
            let cutoff = if order == Order::Drain { Nanos::ZERO } else { end };
            let next_due = self.issue(start, cutoff);
            let now = self.shared.now();
            if next_due.is_none() && self.in_flight == 0 {
                return Ok(waited);
            }
            if now >= tick {
                tick = now + TICK;
                self.reader.resync();
                if next_due.is_some() {
                    self.open_ahead(now - start, now);
                }
            }
            if now >= sweep {
                sweep = now + SWEEP;
                self.sweep(next_due.is_none() && (now >= cutoff || self.shared.feed.is_spent()), now);
                continue;
            }

            let deadline =
                if self.read_again.is_empty() { next_due.map_or(tick, |due| due.min(tick)) } else { now };
            let rest =
                if events.is_empty() { Nanos::ZERO } else { self.rest.length(now).min(deadline - now) };
            self.pool.before_poll();
            if rest > Nanos::ZERO {
                std::thread::sleep(rest.duration());
            }
            timer.wait(poll, events, deadline.duration())?;
            let woke = self.shared.now();
            waited = waited + (woke - now).min(woke - start).max(Nanos::ZERO);
            // Data may have lain unread since the last poll, but for the time spent blocked in this one.
            let on_time = woke.min(deadline.max(now));
            self.away_since = polled + (on_time - now - rest).max(Nanos::ZERO);
            // A thread loses its core most often just as the poll returns, when its list is already made.
            polled = on_time;
            self.handle(events);
        }
    }

    /// Sends what is due, and returns when to look again; `None` once nothing more will come due.
    fn issue(&mut self, start: Nanos, cutoff: Nanos) -> Option<Nanos> {
        for _ in 0..SENDS_AT_ONCE {
            let now = self.shared.now();
            match self.ready.pop_front() {
                Some(job) => {
                    self.in_flight += 1;
                    self.launch(Flight::new(job, self.stage, now));
                }
                None => match self.take_due(start, cutoff, now) {
                    Ok(job) => {
                        self.shared.last_due.fetch_max(job.due.0, SeqCst);
                        match self.shared.slots.claim(job) {
                            Claim::Granted(job) => self.ready.push_back(job),
                            Claim::Waiting => {}
                            Claim::LineFull(job) => self.give_up(
                                job,
                                End::Failed(Failure::new(ErrorKind::Client, LINE_FULL)),
                                now,
                            ),
                        }
                    }
                    Err(later) => return later,
                },
            }
        }
        Some(Nanos::ZERO)
    }

    /// A job that is due, or else when one may be.
    fn take_due(&mut self, start: Nanos, cutoff: Nanos, now: Nanos) -> Result<Job, Option<Nanos>> {
        let turn = self.thinking.keys().next().map(|(due, _)| *due).filter(|&due| due < cutoff);
        if turn.is_some_and(|due| due <= now) {
            return self.thinking.pop_first().map(|(_, job)| job).ok_or(None);
        }
        let feed = &self.shared.feed;
        let finished = feed.is_finished();
        let first = match self.stage.pace {
            Pace::Closed { .. } if now >= cutoff || feed.is_spent() => None,
            Pace::Closed { .. } => match self.free.front().map(|(free, _)| free.unwrap_or(now.max(start))) {
                None => Some(cutoff.min(now + TICK)),
                Some(due) if due > now => Some(due),
                Some(due) => match feed.take(self.index, Nanos::MAX) {
                    Some(job) => {
                        let (_, backoff) = self.free.pop_front().unwrap_or_default();
                        return Ok(Job { due, backoff, ..job });
                    }
                    None => Some(now + GLANCE),
                },
            },
            Pace::Open { .. } => match feed.take(self.index, now.min(cutoff) - start) {
                Some(job) => return Ok(Job { due: start + job.due, ..job }),
                None => match feed.next_due(self.index) {
                    Some(due) => Some(start + due).filter(|&due| due <= cutoff),
                    None => (!finished && cutoff > Nanos::ZERO).then_some(now + GLANCE),
                },
            },
        };
        Err(first.into_iter().chain(turn).min())
    }

    fn open_ahead(&mut self, elapsed: Nanos, now: Nanos) {
        let horizon = LOOK_AHEAD + Nanos(self.pool.set_up.0.saturating_mul(3));
        let turns = self.thinking.range(..(now + horizon, 0)).count();
        let wanted = match self.stage.pace {
            Pace::Closed { .. } => {
                let spares = if self.wants_spares { 1 + self.in_flight / 16 } else { 0 };
                let soon = self.free.partition_point(|&(free, _)| free <= Some(now + horizon));
                (soon + spares).min(self.shared.feed.due_by(self.index, Nanos::MAX)) + turns
            }
            Pace::Open { max_in_flight } => {
                let room = max_in_flight.map_or(usize::MAX, |limit| limit.saturating_sub(self.in_flight));
                (self.shared.feed.due_by(self.index, elapsed + horizon) + turns).min(room)
            }
        };
        self.pool.open_ahead(wanted, now);
    }

    /// Puts a flight on a connection. One that an idle connection let down gets a new one.
    fn launch(&mut self, flight: Box<Flight>) {
        let (replica, now) = (flight.job.plan.replica as usize, self.shared.now());
        match if flight.resent { self.pool.open(replica, now) } else { self.pool.take(replica, now) } {
            Ok(place) => {
                if let Some(connection) = self.pool.get(place) {
                    connection.flight = Some(flight);
                }
                self.send(place);
            }
            Err(error) => self.finish(*flight, End::Failed(connect_failure(&error))),
        }
    }

    fn send(&mut self, place: usize) {
        let Some(connection) = self.pool.get(place) else { return };
        let step = connection.send(&self.stage.links[connection.replica], &self.shared.clock);
        if let Some(Flight { job, sent: Some(at), resent: false, .. }) = connection.flight.as_deref() {
            self.events.send(Event::Sent { plan: job.plan.clone(), due: job.due, at: *at }).ok();
        }
        self.apply(place, step);
    }

    fn handle(&mut self, events: &Events) {
        let mut ready = std::mem::take(&mut self.to_read);
        ready.extend(events.iter().map(|event| (event.token().0, Readiness::of(event))));
        ready.extend(self.read_again.drain(..).map(|place| (place, Readiness::UNKNOWN)));
        for group in ready.chunks(WARMED_AT_ONCE) {
            self.pool.warm(group.iter().map(|&(place, _)| place));
            group.iter().for_each(|&(place, readiness)| self.read(place, readiness));
        }
        ready.clear();
        self.to_read = ready;
    }

    fn read(&mut self, place: usize, readiness: Readiness) {
        if let Some(connection) = self.pool.get(place) {
            let mut turn =
                Turn { reader: &mut self.reader, rest: &mut self.rest, away_since: self.away_since };
            let step = connection.on_event(readiness, &mut turn, &self.shared.clock);
            self.apply(place, step);
        }
    }

    fn sweep(&mut self, draining: bool, now: Nanos) {
        let timeouts = &self.stage.timeouts;
        for place in self.pool.places() {
            // What has arrived is read first, so that our own delay never times a request out.
            let mut step = self.tick(place, now);
            if matches!(step, Step::Over { .. }) {
                self.read(place, Readiness::UNKNOWN);
                step = self.tick(place, now);
            }
            self.apply(place, step);
        }
        if draining && now - Nanos(self.shared.last_due.load(SeqCst)) > timeouts.drain {
            let message =
                format!("not finished within the --drain period of {:?}", timeouts.drain.duration());
            self.end_all(&End::cut(ErrorKind::Timeout, message));
        }
    }

    fn tick(&mut self, place: usize, now: Nanos) -> Step {
        self.pool.get(place).map_or(Step::Nothing, |connection| connection.on_tick(&self.stage.timeouts, now))
    }

    fn apply(&mut self, place: usize, step: Step) {
        if matches!(step, Step::Nothing) {
            return;
        }
        let (Some(connection), now) = (self.pool.get(place), self.shared.now()) else { return };
        match step {
            Step::Nothing => {}
            Step::ReadAgain => self.read_again.push(place),
            Step::Ready => {
                let has_flight = connection.flight.is_some();
                self.shared.http2.fetch_or(connection.is_http2(), SeqCst);
                self.pool.set_up = connection.set_up;
                // The read that ended the handshake may have left more in the socket.
                self.read_again.push(place);
                if has_flight { self.send(place) } else { self.pool.make_idle(place, now) }
            }
            Step::Over { end, reusable } => {
                let flight = connection.flight.take();
                if reusable {
                    self.pool.make_idle(place, now)
                } else {
                    self.pool.close(place, now)
                }
                if let Some(flight) = flight {
                    self.wants_spares |= !reusable;
                    self.finish(*flight, end);
                }
            }
            Step::Unread => {
                let flight = connection.flight.take();
                self.pool.close(place, now);
                if let Some(mut flight) = flight {
                    (flight.sent, flight.connect, flight.resent) = (None, None, true);
                    self.launch(flight);
                }
            }
        }
    }

    fn finish(&mut self, flight: Flight, end: End) {
        let (now, mut backoff) = (self.shared.now(), flight.job.backoff);
        let (finished, next) = flight.finish(end, self.stage, now);
        self.in_flight -= 1;
        self.ready.extend(self.shared.slots.release().map(|job| Job { slot_wait: now - job.due, ..job }));
        if let Some(job) = next {
            self.thinking.insert((job.due, job.plan.index), job);
        } else if matches!(self.stage.pace, Pace::Closed { .. }) {
            let record = &finished.record;
            let wait = backoff.after(&record.outcome, finished.retry_after, record.plan.index);
            let from = Some(record.ended + wait.min(self.stage.timeouts.request));
            self.free.insert(self.free.partition_point(|&(free, _)| free <= from), (from, backoff));
        }
        self.events.send(Event::Finished(Box::new(finished))).ok();
    }

    /// Gives every request that has come due its outcome now.
    fn end_all(&mut self, end: &End) {
        let (waiting, now) = (self.shared.slots.take_waiting(), self.shared.now());
        for place in self.pool.places() {
            self.apply(place, Step::Over { end: end.clone(), reusable: false });
        }
        for job in waiting.into_iter().chain(std::mem::take(&mut self.ready)) {
            self.give_up(job, end.clone(), now);
        }
    }

    /// Ends a request that was never sent.
    fn give_up(&self, job: Job, end: End, now: Nanos) {
        let (finished, _) = Flight::new(job, self.stage, now).finish(end, self.stage, now);
        self.events.send(Event::Finished(Box::new(finished))).ok();
    }
}
