//! What one stage of a capacity search shows, by its records alone.

use record::{ErrorKind, Load, Nanos, StageRecord, Stop};

use super::backlog::Backlog;
use super::margin::{Margin, Requests};
use crate::analyzer::row::{Fate, Row};
use crate::gaps::Gaps;
use crate::{Metric, SloTarget, stat};

/// Fewer arrivals than this do not show their own rate.
const FEWEST_FOR_RATE: usize = 8;
/// A timing thread that is this busy for this long cannot be trusted to deliver the load.
const BUSY: f64 = 0.9;
const BUSY_FOR: Nanos = Nanos::from_millis(200);
/// The client is to blame for a miss if its own lag cost this much of the margin.
const BLAME: f64 = 0.1;
/// A closed loop whose streams idle for this share of a request has fewer in flight than it claims.
const IDLE: f64 = 0.25;

#[derive(Debug, Clone)]
pub(super) struct Trial {
    pub stage: u32,
    pub load: Load,
    /// It only asked whether the server is back to normal, and is no evidence of its capacity.
    pub check: bool,
    /// The streams, or the rate at which requests really came due.
    pub offered: f64,
    pub requests: usize,
    pub ok: usize,
    pub failed: usize,
    /// The server is there, but asked for a pause.
    pub throttled: bool,
    /// Requests were still in flight when it was ended.
    pub cut: bool,
    pub seconds: f64,
    /// The mean time of a successful request.
    pub request_s: Option<f64>,
    /// One for each target.
    pub margins: Vec<Margin>,
    pub backlog: Option<Backlog>,
    /// The client, not the server, decided how it went.
    pub client_bound: bool,
}

impl Trial {
    /// `rows` are in order of due time.
    pub fn of(record: &StageRecord, rows: &[Row], gaps: &Gaps, targets: &[SloTarget]) -> Self {
        let load = record.plan.load;
        let closed_loop = matches!(load, Load::Concurrency(_));
        let stopped = record.end.is_some_and(|end| end.stop != Stop::Done);
        let requests = Requests { rows, gaps, closed_loop, stopped, pending: &[], excuse_client: false };
        let margins: Vec<_> = targets.iter().map(|target| requests.margin(target)).collect();
        let count = |fate: &dyn Fn(Fate) -> bool| rows.iter().filter(|row| fate(row.fate)).count();
        let request_ms = mean(rows.iter().filter_map(|row| row.value(Metric::E2e)));
        let span = record.end.map_or(Nanos::ZERO, |end| end.at - record.started);

        let busy = record.end.is_some_and(|end| end.client.busy >= BUSY) && span >= BUSY_FOR;
        let lagged = match load {
            Load::Concurrency(streams) => {
                let idle_ms = mean(rows.iter().skip(streams as usize).filter_map(Row::own_lag_ms));
                streams > 1 && idle_ms.zip(request_ms).is_some_and(|(idle, ms)| idle > (ms * IDLE).max(2.0))
            }
            _ => {
                let excused = Requests { excuse_client: true, ..requests };
                let mut missed =
                    targets.iter().zip(&margins).filter(|(_, margin)| margin.missed()).peekable();
                missed.peek().is_some()
                    && missed.all(|(target, margin)| {
                        excused.margin(target).value > (margin.value + BLAME).max(0.0)
                    })
            }
        };
        Self {
            stage: record.plan.index,
            load,
            check: load == Load::Concurrency(1) && record.plan.duration.is_none(),
            offered: offered(load, rows),
            requests: rows.len(),
            ok: count(&|fate| fate == Fate::Ok),
            failed: count(&|fate| matches!(fate, Fate::Failed(_))),
            throttled: count(&|fate| fate == Fate::Failed(ErrorKind::Http(429))) > 0,
            cut: stopped && count(&|fate| fate == Fate::Cancelled) > 0,
            seconds: span.secs(),
            request_s: request_ms.map(|ms| ms / 1e3),
            margins,
            backlog: Backlog::of(rows).filter(|_| !closed_loop),
            client_bound: busy || lagged || count(&|fate| fate == Fate::Failed(ErrorKind::Client)) > 0,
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
    pub fn held(&self) -> bool {
        self.ok > 0 && !self.missed() && self.saturated_at().is_none() && !self.client_bound
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    stat::moments(&values.collect::<Vec<_>>()).map(|(mean, _)| mean)
}

/// Random arrivals run above or below their rate by chance, and the server meets the rate that they had.
fn offered(load: Load, rows: &[Row]) -> f64 {
    let due: Vec<Nanos> = rows.iter().filter(|row| row.turn == 0).map(|row| row.due).collect();
    match (load, due.as_slice()) {
        (Load::Concurrency(streams), _) => f64::from(streams),
        (_, [first, .., last]) if due.len() >= FEWEST_FOR_RATE && last > first => {
            (due.len() - 1) as f64 / (*last - *first).secs()
        }
        (Load::Rate { rate, .. }, _) => rate,
        (Load::Replay, _) => 0.0,
    }
}
