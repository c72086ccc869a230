//! Summarises one trial of a capacity search from its records.

use record::{ErrorKind, Load, LoadUnit, Nanos, StageRecord, Stop};

use super::backlog::Backlog;
use super::margin::{Margin, TrialRequests};
use crate::analyzer::opening::without_burst;
use crate::analyzer::row::{OutcomeKind, Row};
use crate::gap_histogram::GapHistogram;
use crate::session::{SessionLog, SessionPace};
use crate::spool::Spool;
use crate::tolerance::Tolerance;
use crate::wording::number;
use crate::{Metric, SloTarget, stat};

/// With fewer arrivals than this, the planned rate is used instead of the measured one.
const MIN_ARRIVALS_FOR_RATE: usize = 8;
/// A timing thread that is this busy for `MIN_BUSY_DURATION` cannot be trusted to deliver the load.
const MAX_BUSY_SHARE: f64 = 0.9;
const MIN_BUSY_DURATION: Nanos = Nanos::from_millis(200);
/// A miss is the client's fault if the target is met without its send lag, with a margin higher by this much.
const MIN_CLIENT_MARGIN_LOSS: f64 = 0.1;
/// A closed loop whose streams idle for longer between requests has fewer in flight than it claims.
const STREAM_IDLE: Tolerance = Tolerance { ms: 2.0, share: 0.25 };

/// The result of one stage of a capacity search.
#[derive(Debug, Clone)]
pub(super) struct Trial {
    pub stage: u32,
    pub load: Load,
    /// It only checked that the server had recovered, and says nothing of its capacity.
    pub is_health_check: bool,
    /// The offered load: the number of streams, or the rate at which sessions really came due.
    pub offered: f64,
    pub requests: usize,
    pub ok: usize,
    pub failed: usize,
    /// The server answered 429.
    pub throttled: bool,
    /// It was ended early, and requests in flight were cancelled.
    pub cut_short: bool,
    pub seconds: f64,
    /// The mean time of a successful request.
    pub latency_s: Option<f64>,
    /// One for each target.
    pub margins: Vec<Margin>,
    pub backlog: Option<Backlog>,
    /// The client was the bottleneck, so the trial says nothing of the server.
    pub client_bound: bool,
    /// `None` for a trial of single requests.
    pub sessions: Option<SessionPace>,
}

impl Trial {
    /// `rows` are in order of due time, and `sessions` is sorted.
    pub fn of(
        record: &StageRecord,
        rows: &Spool<Row>,
        gaps: &GapHistogram,
        sessions: &SessionLog,
        targets: &[SloTarget],
    ) -> Self {
        let load = record.plan.load;
        let closed_loop = matches!(load, Load::Concurrency(_));
        let stopped = record.end.is_some_and(|end| end.stop != Stop::Done);
        let judged = without_burst(rows, load);
        let requests = TrialRequests {
            rows: judged.as_ref().unwrap_or(rows),
            gaps,
            closed_loop,
            stopped,
            pending: &[],
            subtract_client_lag: false,
        };
        let margins: Vec<_> = targets.iter().map(|target| requests.margin(target)).collect();
        let count =
            |outcome: &dyn Fn(OutcomeKind) -> bool| rows.iter().filter(|row| outcome(row.outcome)).count();
        let request_ms = mean(rows.iter().filter_map(|row| row.value(Metric::E2e)));
        let span = record.end.map_or(Nanos::ZERO, |end| end.at - record.started);

        let (pace, ok) = (sessions.pace(record), count(&|outcome| outcome == OutcomeKind::Ok));
        let ok_per_s = ok as f64 / span.secs();

        let busy =
            record.end.is_some_and(|end| end.client.busy >= MAX_BUSY_SHARE) && span >= MIN_BUSY_DURATION;
        let lagged = match load {
            Load::Concurrency(streams) => {
                let idle_ms = mean(rows.iter().skip(streams as usize).filter_map(|row| row.client_lag_ms()));
                let step_ms = request_ms.map(|ms| ms + sessions.planned_pauses.ms() / rows.len() as f64);
                streams > 1
                    && idle_ms.zip(step_ms).is_some_and(|(idle, ms)| STREAM_IDLE.is_exceeded(idle, ms))
            }
            _ => {
                let without_lag = TrialRequests { subtract_client_lag: true, ..requests };
                let mut missed =
                    targets.iter().zip(&margins).filter(|(_, margin)| margin.missed()).peekable();
                missed.peek().is_some()
                    && missed.all(|(target, margin)| {
                        without_lag.margin(target).value > (margin.value + MIN_CLIENT_MARGIN_LOSS).max(0.0)
                    })
            }
        };
        Self {
            stage: record.plan.index,
            load,
            is_health_check: load == Load::Concurrency(1) && record.plan.duration.is_none(),
            offered: offered(load, rows),
            requests: rows.len(),
            ok,
            failed: count(&|outcome| matches!(outcome, OutcomeKind::Failed(_))),
            throttled: count(&|outcome| outcome == OutcomeKind::Failed(ErrorKind::Http(429))) > 0,
            cut_short: stopped && count(&|outcome| outcome == OutcomeKind::Cancelled) > 0,
            seconds: span.secs(),
            latency_s: request_ms.map(|ms| ms / 1e3),
            margins,
            backlog: Backlog::of(rows)
                .filter(|_| !closed_loop)
                .map(|backlog| backlog.with_later_steps(pace, ok_per_s)),
            sessions: pace,
            client_bound: busy
                || record.end.is_some_and(|end| end.stop == Stop::ClientBehind)
                || lagged
                || count(&|outcome| outcome == OutcomeKind::Failed(ErrorKind::Client)) > 0,
        }
    }

    pub fn unit(&self) -> LoadUnit {
        LoadUnit::of(self.sessions.is_some())
    }

    /// The load that it really had, in words.
    pub fn label(&self) -> String {
        match self.load {
            Load::Rate { .. } => format!("{} {}", number(self.offered), self.unit().per_second()),
            load => load.in_words(self.unit()),
        }
    }

    /// The rate that the server kept up, where its queue grew without bound.
    pub fn saturated_at(&self) -> Option<f64> {
        self.backlog.filter(|backlog| backlog.growing).map(|backlog| backlog.served.min(self.offered))
    }

    pub fn missed(&self) -> bool {
        self.margins.iter().any(Margin::missed)
    }

    /// The server carried this load within the targets.
    pub fn passed(&self) -> bool {
        self.ok > 0 && !self.missed() && self.saturated_at().is_none() && !self.client_bound
    }
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    stat::moments(values).map(|(mean, _)| mean)
}

/// Random arrivals come faster or slower than planned by chance, and it is their actual rate that loads the server.
fn offered(load: Load, rows: &Spool<Row>) -> f64 {
    let due = Spool::of(rows.scratch(), rows.iter().filter(|row| row.turn == 0).map(|row| row.due));
    match (load, due.get(0).zip(due.last())) {
        (Load::Concurrency(streams), _) => f64::from(streams),
        (_, Some((first, last))) if due.len() >= MIN_ARRIVALS_FOR_RATE && last > first => {
            (due.len() - 1) as f64 / (last - first).secs()
        }
        (Load::Rate { rate, .. }, _) => rate,
        (Load::Replay, _) => 0.0,
    }
}
