//! The scheduler against a fake clock and a fake server, with exact times in milliseconds.

use protocol::Reply;
use record::{ErrorKind, Failure, LoadSchedule, LoadStep, Outcome, Shard};
use session::{Graph, Payload, Session, Step};

use super::*;
use crate::config::tests::stage_config;

/// The stage's start. Due times and expected times count from it.
const START: Nanos = Nanos::from_millis(1000);

/// A request that was sent: its index, when it was due, and when it left.
type Sent = (u64, i64, i64);

fn ms(time: Nanos) -> i64 {
    (time - START).0 / 1_000_000
}

fn step(pause_ms: i64) -> Step {
    Step { pause: Nanos::from_millis(pause_ms), ..Step::new(Payload::text("Hi"), None) }
}

/// Sessions of one request each, due at these times.
fn singles(due_ms: &[i64]) -> Vec<(i64, Graph)> {
    due_ms.iter().map(|&due| (due, Graph::chain([step(0)]))).collect()
}

fn schedule(stage: &StageConfig, sessions: Vec<(i64, Graph)>) -> Schedule {
    let schedule = Schedule::new(stage);
    let mut first_index = 0;
    schedule.feed.fill(sessions.into_iter().filter_map(|(due, steps)| {
        let single = Session::single(first_index, step(0));
        first_index += steps.len() as u64;
        PreparedSession::new(
            stage,
            Session { due: Some(Nanos::from_millis(due)), steps, ..single },
            &mut Default::default(),
        )
    }));
    schedule
}

fn stage(pace: Pace, duration_ms: Option<i64>) -> StageConfig {
    StageConfig { pace, duration: duration_ms.map(Nanos::from_millis), ..stage_config("127.0.0.1:1") }
}

fn open(max_in_flight: Option<usize>) -> StageConfig {
    stage(Pace::Open { max_in_flight }, None)
}

fn closed(streams: usize) -> StageConfig {
    stage(Pace::Closed { streams }, None)
}

/// How the fake server answers one request.
struct Answer {
    after_ms: i64,
    status: u16,
    retry_after_ms: Option<i64>,
}

fn ok(after_ms: i64) -> Answer {
    Answer { after_ms, status: 200, retry_after_ms: None }
}

/// One worker whose clock jumps from one event to the next.
struct FakeWorker<'a> {
    stage: &'a StageConfig,
    scheduler: Scheduler<'a>,
    now: Nanos,
    in_flight: BTreeMap<(Nanos, u64), (PreparedRequest, Answer)>,
    sent: Vec<Sent>,
    slot_waits_ms: Vec<f64>,
}

impl<'a> FakeWorker<'a> {
    fn new(stage: &'a StageConfig, schedule: &'a Schedule, worker: usize) -> Self {
        let mut scheduler = Scheduler::new(schedule, worker);
        scheduler.start_at(START);
        let (now, in_flight, sent, slot_waits_ms) = Default::default();
        Self { stage, scheduler, now, in_flight, sent, slot_waits_ms }
    }

    /// Runs until nothing is left to do, or until `limit_ms`. `server` is given each request's index.
    fn run(&mut self, limit_ms: i64, server: impl Fn(u64) -> Answer) {
        let limit = START + Nanos::from_millis(limit_ms);
        loop {
            let wake = match self.scheduler.next(self.now) {
                Action::Send(request) => {
                    let (index, answer) = (request.plan.index, server(request.plan.index));
                    self.sent.push((index, ms(request.due), ms(self.now)));
                    self.slot_waits_ms.push(request.slot_wait.ms());
                    self.in_flight
                        .insert((self.now + Nanos::from_millis(answer.after_ms), index), (request, answer));
                    continue;
                }
                Action::Reject(_) => panic!("the queue for a slot has room"),
                Action::Continue => continue,
                Action::WaitUntil(time) => Some(time),
                Action::Idle => None,
            };
            let next_reply = self.in_flight.keys().next().map(|&(end, _)| end);
            let Some(time) = wake.into_iter().chain(next_reply).min() else { return };
            assert!(time >= self.now, "the scheduler asked to wait for the past");
            self.now = time.min(limit);
            if time > limit {
                return;
            } else if next_reply == Some(time) {
                self.finish_one();
            }
        }
    }

    fn finish_one(&mut self) {
        let (_, (mut request, answer)) = self.in_flight.pop_first().unwrap();
        let (reply, outcome) = match answer.status {
            200 => (Some(Reply::default()), Outcome::Ok),
            status => (None, Outcome::Failed(Failure::new(ErrorKind::Http(status), ""))),
        };
        let follow_up = request.follow_up(self.stage, reply.as_ref(), self.now);
        let record =
            RequestRecord { ended: self.now, ..RequestRecord::new(request.plan, request.due, outcome) };
        let retry_after = answer.retry_after_ms.map(Nanos::from_millis);
        self.scheduler.finish(&record, request.stream, retry_after, follow_up, self.now);
    }
}

const WHOLE_STAGE: i64 = 1_000_000;

fn sent(stage: &StageConfig, sessions: Vec<(i64, Graph)>, server: impl Fn(u64) -> Answer) -> Vec<Sent> {
    let schedule = schedule(stage, sessions);
    let mut worker = FakeWorker::new(stage, &schedule, 0);
    worker.run(WHOLE_STAGE, server);
    assert_eq!(worker.scheduler.in_flight(), 0);
    worker.sent
}

#[test]
fn an_open_loop_sends_on_time_however_slow_the_server_is() {
    let sent = sent(&open(None), singles(&[0, 10, 10, 35]), |_| ok(500));
    assert_eq!(sent, [(0, 0, 0), (1, 10, 10), (2, 10, 10), (3, 35, 35)]);
}

#[test]
fn a_late_worker_keeps_the_due_times() {
    let stage = open(None);
    let schedule = schedule(&stage, singles(&[0, 10, 20]));
    let mut worker = FakeWorker::new(&stage, &schedule, 0);
    worker.now = START + Nanos::from_millis(15);
    worker.run(WHOLE_STAGE, |_| ok(1));
    assert_eq!(worker.sent, [(0, 0, 15), (1, 10, 15), (2, 20, 20)]);
}

#[test]
fn an_open_loop_deals_its_sessions_to_the_workers_in_turn() {
    let stage = StageConfig { workers: 2, ..open(None) };
    let schedule = schedule(&stage, singles(&[0, 10, 20, 30]));
    let mut second = FakeWorker::new(&stage, &schedule, 1);
    second.run(WHOLE_STAGE, |_| ok(1));
    assert_eq!(second.sent, [(1, 10, 10), (3, 30, 30)]);
}

#[test]
fn a_closed_loop_starts_a_session_when_one_ends() {
    let sent = sent(&closed(2), singles(&[0; 5]), |index| ok(if index == 0 { 100 } else { 40 }));
    assert_eq!(sent, [(0, 0, 0), (1, 0, 0), (2, 40, 40), (3, 80, 80), (4, 100, 100)]);
}

#[test]
fn nothing_comes_due_after_the_duration() {
    let closed = stage(Pace::Closed { streams: 1 }, Some(100));
    assert_eq!(sent(&closed, singles(&[0; 9]), |_| ok(40)), [(0, 0, 0), (1, 40, 40), (2, 80, 80)]);
    let open = stage(Pace::Open { max_in_flight: None }, Some(100));
    assert_eq!(sent(&open, singles(&[90, 110]), |_| ok(40)), [(0, 90, 90)]);
    let long_pause = vec![(0, Graph::chain([step(0), step(70)]))];
    assert_eq!(sent(&open, long_pause, |_| ok(40)), [(0, 0, 0)]);
}

#[test]
fn a_request_that_waits_for_a_slot_is_still_due_at_its_time() {
    let stage = open(Some(2));
    let schedule = schedule(&stage, singles(&[0, 10, 20, 30, 400]));
    let mut worker = FakeWorker::new(&stage, &schedule, 0);
    worker.run(WHOLE_STAGE, |_| ok(100));
    assert_eq!(worker.sent, [(0, 0, 0), (1, 10, 10), (2, 20, 100), (3, 30, 110), (4, 400, 400)]);
    assert_eq!(worker.slot_waits_ms, [0.0, 0.0, 80.0, 80.0, 0.0]);
}

#[test]
fn a_full_queue_for_a_slot_rejects_the_request() {
    let stage = open(Some(1));
    let schedule = Schedule { slots: Slots::new(Some(1), 0), ..schedule(&stage, singles(&[0, 0])) };
    let mut scheduler = FakeWorker::new(&stage, &schedule, 0).scheduler;
    assert!(matches!(
        [(); 3].map(|()| scheduler.next(START)),
        [Action::Send(_), Action::Reject(_), Action::Idle]
    ));
}

#[test]
fn a_conversation_keeps_its_stream_through_its_pauses() {
    let sessions = vec![(0, Graph::chain([step(0), step(25), step(5)])), (0, Graph::chain([step(0)]))];
    assert_eq!(sent(&closed(1), sessions, |_| ok(10)), [(0, 0, 0), (1, 35, 35), (2, 50, 50), (3, 60, 60)]);
}

#[test]
fn a_pause_frees_its_slot_for_other_sessions() {
    let sessions = vec![(0, Graph::chain([step(0), step(25)])), (5, Graph::chain([step(0)]))];
    assert_eq!(sent(&open(Some(1)), sessions, |_| ok(30)), [(0, 0, 0), (2, 5, 30), (1, 55, 60)]);
}

#[test]
fn a_stream_stays_with_its_session_until_every_branch_has_ended() {
    let after = |others: &[usize], pause_ms| Step { after: others.into(), ..step(pause_ms) };
    let agent = Graph::new(vec![step(0), step(3), after(&[0], 0), after(&[1, 2], 7)]).unwrap();
    let sessions = || vec![(0, agent.clone()), (0, Graph::chain([step(0)]))];
    let all = sent(&closed(1), sessions(), |index| ok(if index == 1 { 100 } else { 10 }));
    assert_eq!(all, [(0, 0, 0), (1, 3, 3), (2, 10, 10), (3, 110, 110), (4, 120, 120)]);

    let failing = |index| if index == 1 { ok(100) } else { Answer { status: 500, ..ok(10) } };
    assert_eq!(sent(&closed(1), sessions(), failing), [(0, 0, 0), (1, 3, 3), (4, 103, 103)]);
}

/// The main agent starts three sub-agents, and 5 ms after the last has ended it goes on.
fn fork_and_join() -> Vec<(i64, Graph)> {
    let after = |others: &[usize], pause_ms| Step { after: others.into(), ..step(pause_ms) };
    let steps = vec![step(0), after(&[0], 0), after(&[0], 0), after(&[0], 0), after(&[1, 2, 3], 5)];
    vec![(0, Graph::new(steps).unwrap())]
}

#[test]
fn sub_agents_run_side_by_side_on_one_stream_but_each_needs_a_slot() {
    let side_by_side = [(0, 0, 0), (1, 10, 10), (2, 10, 10), (3, 10, 10), (4, 25, 25)];
    assert_eq!(sent(&closed(1), fork_and_join(), |_| ok(10)), side_by_side);
    let two_slots = [(0, 0, 0), (1, 10, 10), (2, 10, 10), (3, 10, 20), (4, 35, 35)];
    assert_eq!(sent(&open(Some(2)), fork_and_join(), |_| ok(10)), two_slots);
}

#[test]
fn draining_finishes_the_sub_agents_that_are_due_and_cancelling_returns_them() {
    let stage = open(Some(1));
    for is_cancelled in [false, true] {
        let schedule = schedule(&stage, fork_and_join());
        let mut worker = FakeWorker::new(&stage, &schedule, 0);
        worker.run(15, |_| ok(10));
        if is_cancelled {
            let unsent: Vec<_> =
                worker.scheduler.take_unsent().iter().map(|request| request.plan.index).collect();
            assert_eq!(unsent, [2, 3]);
        } else {
            worker.scheduler.drain();
            worker.run(WHOLE_STAGE, |_| ok(10));
            assert_eq!(worker.sent, [(0, 0, 0), (1, 10, 10), (2, 10, 20), (3, 10, 30)]);
        }
    }
}

#[test]
fn a_refused_stream_waits_as_it_is_told_up_to_the_timeout() {
    let refuse =
        |index| Answer { status: 429, retry_after_ms: Some([2000, 999_000, 1][index as usize]), ..ok(10) };
    assert_eq!(sent(&closed(1), singles(&[0; 3]), refuse), [(0, 0, 0), (1, 2010, 2010), (2, 62_020, 62_020)]);
}

#[test]
fn draining_sends_what_has_come_due_and_nothing_else() {
    let stage = open(Some(1));
    let schedule = schedule(
        &stage,
        vec![(0, Graph::chain([step(0), step(0)])), singles(&[10]).remove(0), singles(&[30]).remove(0)],
    );
    let mut worker = FakeWorker::new(&stage, &schedule, 0);
    worker.run(20, |_| ok(100));
    worker.scheduler.drain();
    worker.run(WHOLE_STAGE, |_| ok(100));
    assert_eq!((worker.sent, ms(worker.now)), (vec![(0, 0, 0), (2, 10, 100)], 200));
}

#[test]
fn the_drain_period_counts_from_the_last_request_that_came_due() {
    let stage = open(None);
    let schedule = schedule(&stage, singles(&[0, 500]));
    let mut worker = FakeWorker::new(&stage, &schedule, 0);
    worker.run(600, |_| ok(WHOLE_STAGE));
    let has_timed_out = |at_ms| worker.scheduler.drain_has_timed_out(START + Nanos::from_millis(at_ms));
    assert_eq!([60_500, 60_501].map(has_timed_out), [false, true]);
}

#[test]
fn cancelling_returns_each_request_that_came_due_and_was_not_sent() {
    let stage = open(Some(1));
    let schedule = schedule(&stage, singles(&[0, 10, 20, 90]));
    let mut worker = FakeWorker::new(&stage, &schedule, 0);
    worker.run(50, |_| ok(100));
    let unsent: Vec<_> = worker.scheduler.take_unsent().iter().map(|request| request.plan.index).collect();
    assert_eq!((unsent, worker.scheduler.in_flight()), (vec![1, 2], 1));
}

#[test]
fn connections_are_wanted_for_what_is_due_soon() {
    let upcoming = |stage: StageConfig, spares| {
        let schedule = schedule(&stage, singles(&[0, 50, 100, 150, 200]));
        Scheduler::new(&schedule, 0).upcoming(Nanos::ZERO, Nanos::from_millis(120), spares)
    };
    assert_eq!([upcoming(open(None), 0), upcoming(open(Some(2)), 0)], [3, 2]);
    assert_eq!([upcoming(closed(2), 0), upcoming(closed(2), 1), upcoming(closed(9), 1)], [2, 3, 5]);
}

#[test]
fn a_delayed_stream_starts_late_and_then_keeps_its_pace() {
    let stage =
        StageConfig { streams: StreamPlan::Delayed([0, 30].map(Nanos::from_millis).into()), ..closed(2) };
    let sent = sent(&stage, singles(&[0; 4]), |_| ok(100));
    assert_eq!(sent, [(0, 0, 0), (1, 30, 30), (2, 100, 100), (3, 130, 130)]);
}

#[test]
fn a_schedule_adds_streams_at_once_and_retires_them_as_their_requests_end() {
    let level =
        |(streams, ms): (f64, i64)| LoadStep { from: streams, to: streams, duration: Nanos::from_millis(ms) };
    let schedule = LoadSchedule { steps: [(1.0, 150), (3.0, 110), (0.0, 140), (1.0, 150)].map(level).into() };
    let streams = StreamPlan::Scheduled(schedule, Shard::WHOLE);
    let stage = StageConfig { streams, ..stage(Pace::Closed { streams: 3 }, Some(550)) };
    let times: Vec<_> = sent(&stage, singles(&[0; 20]), |_| ok(100)).iter().map(|sent| sent.2).collect();
    assert_eq!(times, [0, 100, 150, 150, 200, 250, 250, 400, 500]);
}

#[test]
fn a_quota_spaces_requests_by_whichever_limit_is_nearer() {
    let times = |stage: StageConfig, requests, tokens| {
        let stage = StageConfig { quota: Quota::new(requests, tokens).map(Arc::new), ..stage };
        let large = || Step { input_tokens: Some(900), output_tokens: Some(100), ..step(0) };
        let sessions = (0..3).map(|_| (0, Graph::chain([large()]))).collect();
        sent(&stage, sessions, |_| ok(10)).iter().map(|sent| (sent.1, sent.2)).collect::<Vec<_>>()
    };
    assert_eq!(times(closed(3), Some(600.0), Some(1e9)), [(0, 0), (102, 102), (204, 204)]);
    // Two whole requests fit into a minute.
    assert_eq!(times(open(None), Some(600.0), Some(2500.0)), [(0, 0), (30_600, 30_600), (61_200, 61_200)]);
    assert_eq!(times(stage(Pace::Closed { streams: 3 }, Some(150)), Some(600.0), None).len(), 2);
}
