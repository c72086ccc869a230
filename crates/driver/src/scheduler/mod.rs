//! Decides which request is due. It does no I/O and reads no clock: the worker tells it the time.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use record::{Nanos, RequestRecord};

use crate::config::{Pace, StageConfig, StreamPlan, Timeouts};
use crate::feed::Feed;
use crate::prepared::{FollowUp, PreparedRequest, PreparedSession, Stream};
use crate::quota::Quota;
use crate::slots::{Claim, MAX_WAITING_BYTES, Slots};

/// How soon to look again when the feeder has fallen behind.
const FEED_POLL_INTERVAL: Nanos = Nanos(500_000);

/// What the schedulers of all of a stage's workers share.
pub(crate) struct Schedule {
    pace: Pace,
    streams: StreamPlan,
    quota: Option<Arc<Quota>>,
    duration: Option<Nanos>,
    timeouts: Timeouts,
    pub workers: usize,
    pub feed: Feed,
    slots: Slots,
    /// When the latest request came due. The drain period counts from it.
    last_due: AtomicI64,
}

impl Schedule {
    /// It uses no worker that could never have a request. Under a quota it uses one, which keeps requests in order.
    pub fn new(stage: &StageConfig) -> Self {
        let (max_requests, slots) = match stage.pace {
            Pace::Closed { streams } => (streams, None),
            Pace::Open { max_in_flight } => (max_in_flight.unwrap_or(usize::MAX), max_in_flight),
        };
        let workers = if stage.quota.is_some() { 1 } else { stage.workers.min(max_requests).max(1) };
        Self {
            pace: stage.pace,
            streams: stage.streams.clone(),
            quota: stage.quota.clone(),
            duration: stage.duration,
            timeouts: stage.timeouts,
            workers,
            feed: Feed::new(stage.pace, workers),
            slots: Slots::new(slots, MAX_WAITING_BYTES),
            last_due: AtomicI64::default(),
        }
    }

    /// One worker's part of `total`.
    pub fn share(&self, total: usize, worker: usize) -> usize {
        total / self.workers + usize::from(worker < total % self.workers)
    }
}

/// What the worker should do next.
pub(crate) enum Action {
    Send(PreparedRequest),
    /// Fail this request: it came due, but the queue for a slot is full.
    Reject(PreparedRequest),
    /// Ask again at once. A request came due and waits for a slot, or a session began with a pause.
    Continue,
    /// Nothing is due before this time, unless a request ends first.
    WaitUntil(Nanos),
    /// Nothing more will come due, unless a request in flight has further steps.
    Idle,
}

/// A stream of a closed loop that has no session.
#[derive(Clone, Copy)]
struct FreeStream {
    /// When it may start the next; `None` before its first, unless that is delayed.
    from: Option<Nanos>,
    stream: Stream,
}

/// One worker's part of the schedule.
pub(crate) struct Scheduler<'a> {
    schedule: &'a Schedule,
    worker: usize,
    start: Nanos,
    /// Nothing comes due after this.
    cutoff: Nanos,
    is_draining: bool,
    /// In order of `from`.
    free_streams: VecDeque<FreeStream>,
    /// Steps that wait out their pause, by due time and request index.
    pausing: BTreeMap<(Nanos, u64), PreparedRequest>,
    /// Requests that have come due and do not wait for a slot.
    claimed: VecDeque<Claim>,
    in_flight: usize,
}

impl<'a> Scheduler<'a> {
    pub fn new(schedule: &'a Schedule, worker: usize) -> Self {
        let streams = if let Pace::Closed { streams } = schedule.pace { streams as u32 } else { 0 };
        let free = |index| FreeStream { from: None, stream: Stream { index, ..Stream::default() } };
        Self {
            schedule,
            worker,
            start: Nanos::MAX,
            cutoff: Nanos::MAX,
            is_draining: false,
            free_streams: (worker as u32..streams).step_by(schedule.workers).map(free).collect(),
            pausing: BTreeMap::new(),
            claimed: VecDeque::new(),
            in_flight: 0,
        }
    }

    /// Sets the time from which the stage's due times count.
    pub fn start_at(&mut self, start: Nanos) {
        self.start = start;
        self.cutoff = self.schedule.duration.map_or(Nanos::MAX, |duration| start + duration);
        self.free_streams.retain_mut(|free| {
            let delay = self.schedule.streams.next_start(free.stream.index, Nanos::ZERO);
            free.from = delay.filter(|&delay| delay > Nanos::ZERO).map(|delay| start + delay);
            delay.is_some()
        });
        self.free_streams.make_contiguous().sort_by_key(|free| free.from);
    }

    /// Lets nothing more come due. Requests that already wait for a slot are still sent.
    pub fn drain(&mut self) {
        self.is_draining = true;
    }

    /// Takes out every request that has come due and has not been sent.
    pub fn take_unsent(&mut self) -> Vec<PreparedRequest> {
        let claimed =
            self.claimed.drain(..).map(|(Claim::Granted(request) | Claim::QueueFull(request))| request);
        claimed.chain(self.schedule.slots.take_waiting()).collect()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn next(&mut self, now: Nanos) -> Action {
        if self.claimed.is_empty()
            && let Some(wait) = self.release_one(now)
        {
            return wait;
        }
        match self.claimed.pop_front() {
            Some(Claim::Granted(request)) => {
                self.in_flight += 1;
                Action::Send(request)
            }
            Some(Claim::QueueFull(request)) => Action::Reject(request),
            None => Action::Continue,
        }
    }

    /// Notes the end of a request from [`Action::Send`]. `retry_after` is the wait that a refusal asked for.
    pub fn finish(
        &mut self,
        record: &RequestRecord,
        mut stream: Stream,
        retry_after: Option<Nanos>,
        follow_up: FollowUp,
        now: Nanos,
    ) {
        self.in_flight -= 1;
        if let Some(request) = self.schedule.slots.release() {
            self.claimed
                .push_back(Claim::Granted(PreparedRequest { slot_wait: now - request.due, ..request }));
        }
        follow_up.requests.into_iter().for_each(|request| self.pause(request));
        if follow_up.session_is_over && matches!(self.schedule.pace, Pace::Closed { .. }) {
            let wait = stream.backoff.after(&record.outcome, retry_after, record.plan.index);
            let earliest = record.ended + wait.min(self.schedule.timeouts.request) - self.start;
            if let Some(next) = self.schedule.streams.next_start(stream.index, earliest) {
                let from = Some(self.start + next);
                let position = self.free_streams.partition_point(|free| free.from <= from);
                self.free_streams.insert(position, FreeStream { from, stream });
            }
        }
    }

    /// Whether the stage has waited long enough for its last requests. Ask only after [`Action::Idle`].
    pub fn drain_has_timed_out(&self, now: Nanos) -> bool {
        let has_ended = self.is_draining || now >= self.cutoff || self.schedule.feed.is_exhausted();
        has_ended && now - Nanos(self.schedule.last_due.load(SeqCst)) > self.schedule.timeouts.drain
    }

    /// How many requests will want a connection within `horizon`. In a closed loop, `spares` more are counted, to
    /// replace connections that the server closes.
    pub fn upcoming(&self, now: Nanos, horizon: Nanos, spares: usize) -> usize {
        let (feed, until) = (&self.schedule.feed, now + horizon);
        let later_steps = self.pausing.range(..(until, 0)).count();
        match self.schedule.pace {
            Pace::Closed { .. } => {
                let streams = self.free_streams.partition_point(|stream| stream.from <= Some(until));
                (streams + spares).min(feed.count_due(self.worker, Nanos::MAX)) + later_steps
            }
            Pace::Open { max_in_flight } => {
                let free_slots =
                    max_in_flight.map_or(usize::MAX, |limit| limit.saturating_sub(self.in_flight));
                let elapsed = now - self.start.min(now);
                (feed.count_due(self.worker, elapsed + horizon) + later_steps).min(free_slots)
            }
        }
    }

    /// Lets one step or session come due. If none can, it returns what to do instead.
    fn release_one(&mut self, now: Nanos) -> Option<Action> {
        if self.is_draining {
            return Some(Action::Idle);
        }
        let next_step = self.pausing.keys().next().map(|&(due, _)| due).filter(|&due| due < self.cutoff);
        let free_at = self.schedule.quota.as_ref().map_or(Nanos::ZERO, |quota| quota.free_at());
        if free_at > now && (next_step.is_some() || !self.schedule.feed.is_exhausted()) {
            return Some(if free_at < self.cutoff { Action::WaitUntil(free_at) } else { Action::Idle });
        }
        if next_step.is_some_and(|due| due <= now) {
            let (_, request) = self.pausing.pop_first()?;
            self.come_due(request, now);
            return None;
        }
        let started = match self.schedule.pace {
            Pace::Closed { .. } => self.start_on_free_stream(now),
            Pace::Open { .. } => self.start_on_time(now),
        };
        let next_session = match started {
            SessionStart::Started => return None,
            SessionStart::NotBefore(time) => Some(time),
            SessionStart::Never => None,
        };
        Some(next_session.into_iter().chain(next_step).min().map_or(Action::Idle, Action::WaitUntil))
    }

    fn start_on_free_stream(&mut self, now: Nanos) -> SessionStart {
        let feed = &self.schedule.feed;
        if now >= self.cutoff || feed.is_exhausted() {
            return SessionStart::Never;
        }
        let Some(&FreeStream { from, stream }) = self.free_streams.front() else {
            return SessionStart::NotBefore(self.cutoff);
        };
        // Under a quota, the wait for a stream's first turn is counted like any other.
        let due =
            from.unwrap_or(if self.schedule.quota.is_some() { self.start } else { now.max(self.start) });
        if due > now {
            return SessionStart::NotBefore(due);
        }
        let Some(session) = feed.take(self.worker, Nanos::MAX) else {
            return SessionStart::NotBefore(now + FEED_POLL_INTERVAL);
        };
        self.free_streams.pop_front();
        self.start_session(session, due, stream, now)
    }

    fn start_on_time(&mut self, now: Nanos) -> SessionStart {
        let feed = &self.schedule.feed;
        // Read first, or the feeder could add its last session between an empty queue and this flag.
        let is_finished = feed.is_finished();
        if let Some(session) = feed.take(self.worker, now.min(self.cutoff) - self.start) {
            let due = self.start + session.due;
            return self.start_session(session, due, Stream::default(), now);
        }
        match feed.next_due(self.worker).map(|due| self.start + due) {
            Some(due) if due <= self.cutoff => SessionStart::NotBefore(due),
            None if !is_finished => SessionStart::NotBefore(now + FEED_POLL_INTERVAL),
            _ => SessionStart::Never,
        }
    }

    fn start_session(
        &mut self,
        session: PreparedSession,
        start: Nanos,
        stream: Stream,
        now: Nanos,
    ) -> SessionStart {
        for (position, request) in session.requests.into_iter().enumerate() {
            let request = PreparedRequest { due: start + request.due, stream, ..request };
            // A quota lets one request through at a time.
            let waits = request.due > start || (position > 0 && self.schedule.quota.is_some());
            if waits { self.pause(request) } else { self.come_due(request, now) }
        }
        SessionStart::Started
    }

    fn pause(&mut self, request: PreparedRequest) {
        self.pausing.insert((request.due, request.plan.index), request);
    }

    fn come_due(&mut self, mut request: PreparedRequest, now: Nanos) {
        if let Some(quota) = &self.schedule.quota {
            request.plan.quota_wait = (quota.free_at() - request.due).max(Nanos::ZERO);
            request.due = request.due + request.plan.quota_wait;
            quota.spend(request.quota_tokens, now);
        }
        self.schedule.last_due.fetch_max(request.due.0, SeqCst);
        self.claimed.extend(self.schedule.slots.claim(request));
    }
}

/// The result of trying to start a session.
enum SessionStart {
    Started,
    NotBefore(Nanos),
    Never,
}
