//! Runs a stage against a model of a server, in that model's time. The scheduler is the one that real load has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use protocol::Reply;
use record::{ClientHealth, ErrorKind, Failure, Nanos, Outcome, Planned, RequestRecord, StageEnd};
use session::Session;

use crate::config::StageConfig;
use crate::control::{Control, StopMode};
use crate::event::{Event, Finished};
use crate::field_cache::FieldCache;
use crate::prepared::{PreparedRequest, PreparedSession};
use crate::scheduler::{Action, Schedule, Scheduler};

const TICK_INTERVAL: Nanos = Nanos::from_millis(25);

/// A time that moves only when it is told to.
#[derive(Debug, Default)]
pub struct VirtualClock(AtomicI64);

impl VirtualClock {
    pub fn now(&self) -> Nanos {
        Nanos(self.0.load(SeqCst))
    }

    /// It never moves back.
    pub fn advance_to(&self, time: Nanos) {
        self.0.fetch_max(time.0, SeqCst);
    }
}

/// A server that exists only as a model. Requests are named by their `index`.
pub trait VirtualServer {
    /// It is shown each session before any of its requests.
    fn expect(&mut self, session: &Session);
    /// Returns the replica that has taken it. It need not generate more than `max_tokens`.
    fn submit(&mut self, plan: &Planned, max_tokens: Option<u32>, at: Nanos) -> Result<u32, Failure>;
    /// Works until a reply is whole or until `until`, and returns that reply's request and time.
    fn run_until(&mut self, until: Nanos) -> Option<(u64, Nanos)>;
    /// What a request has had by `at`. The server forgets it, whether or not its reply is whole.
    fn take_reply(&mut self, index: u64, at: Nanos) -> Reply;
}

struct Simulation<'a, S, F> {
    stage: &'a StageConfig,
    scheduler: Scheduler<'a>,
    on_event: F,
    server: &'a mut S,
    /// Each with the time of its send.
    in_flight: BTreeMap<u64, (PreparedRequest, Nanos)>,
    by_send_time: BTreeSet<(Nanos, u64)>,
}

/// As [`drive`](crate::drive), but it returns as soon as it has worked the stage out. Of the timeouts, only that for a
/// whole request applies.
pub fn simulate(
    stage: &StageConfig,
    mut sessions: impl Iterator<Item = Session>,
    (server, clock): (&mut impl VirtualServer, &VirtualClock),
    control: &Control,
    mut on_event: impl FnMut(Event),
) -> StageEnd {
    let stage = &StageConfig { workers: 1, ..stage.clone() };
    let (schedule, mut fields, mut next_tick) = (Schedule::new(stage), FieldCache::default(), clock.now());
    let mut scheduler = Scheduler::new(&schedule, 0);
    scheduler.start_at(clock.now());
    on_event(Event::Started { at: clock.now(), http2: false });
    let mut run = Simulation {
        stage,
        scheduler,
        on_event,
        server,
        in_flight: BTreeMap::new(),
        by_send_time: BTreeSet::new(),
    };
    loop {
        let now = clock.now();
        if now >= next_tick {
            next_tick = now + TICK_INTERVAL;
            (run.on_event)(Event::Tick);
        }
        match control.mode() {
            Some(StopMode::Cancel) => break run.cancel_all(now),
            Some(StopMode::Drain) => run.scheduler.drain(),
            None => {}
        }
        schedule.feed.top_up(|| {
            let mut expected = sessions.by_ref().inspect(|session| run.server.expect(session));
            expected.find_map(|session| PreparedSession::new(stage, session, &mut fields))
        });
        let next_due = match run.scheduler.next(now) {
            Action::Send(request) => {
                run.send(request, now);
                Some(now)
            }
            Action::Reject(request) => {
                let failure = Failure::new(
                    ErrorKind::Client,
                    "too many requests already wait for a --max-in-flight slot",
                );
                run.report(request, None, Reply::default(), Outcome::Failed(failure), now);
                Some(now)
            }
            Action::Continue => Some(now),
            Action::WaitUntil(time) => Some(time),
            Action::Idle if run.in_flight.is_empty() => break,
            Action::Idle => None,
        };
        if next_due != Some(now) {
            clock.advance_to(run.wait(next_due, next_tick, now));
        }
    }
    (run.on_event)(Event::Tick);
    StageEnd { at: clock.now(), stop: control.reason(), client: ClientHealth::default() }
}

impl<S: VirtualServer, F: FnMut(Event)> Simulation<'_, S, F> {
    fn send(&mut self, mut request: PreparedRequest, now: Nanos) {
        request.free_bytes();
        let max_tokens = request.plan.output_tokens.into_iter().chain(request.cancel_after_chunks).min();
        let submitted = self.server.submit(&request.plan, max_tokens, now);
        (self.on_event)(Event::Sent { plan: request.plan.clone(), due: request.due, at: now });
        match submitted {
            Ok(replica) => {
                self.by_send_time.insert((now, request.plan.index));
                let plan = Planned { replica, ..request.plan };
                self.in_flight.insert(plan.index, (PreparedRequest { plan, ..request }, now));
            }
            // A refusal takes a moment too, or a closed loop would never let time pass.
            Err(failure) => {
                self.finish(request, now, Reply::default(), Outcome::Failed(failure), now + TICK_INTERVAL)
            }
        }
    }

    /// Lets the server work until the next thing happens, and returns that time.
    fn wait(&mut self, next_due: Option<Nanos>, next_tick: Nanos, now: Nanos) -> Nanos {
        let oldest =
            self.by_send_time.first().map(|&(sent, index)| (sent + self.stage.timeouts.request, index));
        let until = next_due
            .into_iter()
            .chain(oldest.map(|(deadline, _)| deadline.min(next_tick)))
            .min()
            .unwrap_or(now);
        if let Some((index, at)) = self.server.run_until(until) {
            let hangs_up = |(request, _): &(PreparedRequest, _)| {
                request.cancel_after_chunks.is_some_and(|after| Some(after) < request.plan.output_tokens)
            };
            let outcome = if self.in_flight.get(&index).is_some_and(hangs_up) {
                Outcome::Cancelled
            } else {
                Outcome::Ok
            };
            self.end(index, outcome, at.max(now));
            return at;
        }
        if let Some((_, index)) = oldest.filter(|&(deadline, _)| deadline <= until) {
            let message = format!(
                "no whole reply within the --timeout of {:?}",
                self.stage.timeouts.request.duration()
            );
            self.end(index, Outcome::Failed(Failure::new(ErrorKind::Timeout, message)), until);
        }
        until
    }

    fn cancel_all(&mut self, now: Nanos) {
        for request in self.scheduler.take_unsent() {
            self.report(request, None, Reply::default(), Outcome::Cancelled, now);
        }
        while let Some(&(_, index)) = self.by_send_time.last() {
            self.end(index, Outcome::Cancelled, now);
        }
    }

    fn end(&mut self, index: u64, outcome: Outcome, at: Nanos) {
        let Some((request, sent)) = self.in_flight.remove(&index) else { return };
        self.by_send_time.remove(&(sent, index));
        let reply = self.server.take_reply(index, at);
        self.finish(request, sent, reply, outcome, at);
    }

    fn finish(
        &mut self,
        mut request: PreparedRequest,
        sent: Nanos,
        reply: Reply,
        outcome: Outcome,
        at: Nanos,
    ) {
        // The stage has one upstream, whichever replica of the model answered.
        let replica = std::mem::take(&mut request.plan.replica);
        let follow_up = request.follow_up(self.stage, (outcome == Outcome::Ok).then_some(&reply), at);
        request.plan.replica = replica;
        let record = RequestRecord {
            ended: at,
            ..RequestRecord::new(request.plan.clone(), request.due, outcome.clone())
        };
        self.scheduler.finish(&record, request.stream, None, follow_up, at);
        self.report(request, Some(sent), reply, outcome, at);
    }

    fn report(
        &mut self,
        request: PreparedRequest,
        sent: Option<Nanos>,
        reply: Reply,
        outcome: Outcome,
        ended: Nanos,
    ) {
        let PreparedRequest { plan, due, slot_wait, input_tokens_exact, prompt_text, .. } = request;
        let record = RequestRecord { sent, ended, slot_wait, ..RequestRecord::new(plan, due, outcome) };
        let finished = Finished {
            record,
            reply,
            input_tokens_exact,
            prompt_text,
            reference_text: None,
            first_byte: None,
            retry_after: None,
        };
        (self.on_event)(Event::Finished(Box::new(finished)));
    }
}
