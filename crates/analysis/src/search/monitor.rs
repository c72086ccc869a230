//! Follows one trial as it runs, and ends it early once its verdict is clear.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Entry, Load, Nanos, Planned, StageRecord};

use super::backlog::Backlog;
use super::margin::{Margin, Pending, TrialRequests};
use super::plan::TrialPlan;
use super::trial::Trial;
use crate::SloTarget;
use crate::analyzer::opening::without_burst;
use crate::analyzer::reply_shape::ReplyShape;
use crate::analyzer::row::{NO_CLASS, Row, sort_by_due};
use crate::gap_histogram::GapHistogram;
use crate::session::SessionLog;
use crate::slo::class_indices;
use crate::spool::{Scratch, Spool};

/// A trial with a smaller margin runs to its end, as requests near the limit are the most informative.
const MIN_CLEAR_MARGIN: f64 = 0.1;
/// A trial ends as missed only once this many requests were over the limit.
const MIN_LATE_REQUESTS: usize = 6;
/// A trial ends as missed after this many failures in a row.
const MAX_FAILURES_IN_A_ROW: usize = 50;
/// The time between evaluations, as a share of the trial's time so far.
const EVALUATION_INTERVAL_SHARE: f64 = 0.25;
const MIN_EVALUATION_INTERVAL: Nanos = Nanos::from_millis(20);

/// What the driver should do with the running trial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrialControl {
    Continue,
    /// Send no more, and wait for what is in flight.
    Drain,
    /// Send no more, and cancel what is in flight.
    Cancel,
}

/// Collects the entries of a running trial, and decides when it can stop.
pub struct TrialMonitor {
    plan: TrialPlan,
    targets: Vec<SloTarget>,
    record: Option<StageRecord>,
    rows: Spool<Row>,
    gaps: GapHistogram,
    sessions: SessionLog,
    /// The indices of the classes that have targets of their own.
    classes: BTreeMap<Arc<str>, u16>,
    /// Due times and classes by request index.
    in_flight: BTreeMap<u64, (Nanos, u16)>,
    /// The longest that a reply has taken from its first token to its last.
    longest_reply_ms: f64,
    failures_in_a_row: usize,
    next_evaluation: Nanos,
    cancel_at: Nanos,
    met: bool,
    missed: bool,
}

impl TrialMonitor {
    pub(super) fn new(
        plan: TrialPlan,
        deadline: Nanos,
        targets: Vec<SloTarget>,
        latency_s: f64,
        scratch: &Scratch,
    ) -> Self {
        let (record, gaps, in_flight, failures_in_a_row, next_evaluation, met, missed) = Default::default();
        let (longest_reply_ms, cancel_at) = (latency_s * 1e3, deadline);
        Self {
            plan,
            classes: class_indices(&targets),
            targets,
            record,
            rows: Spool::new(scratch),
            sessions: SessionLog::new(scratch),
            gaps,
            in_flight,
            longest_reply_ms,
            failures_in_a_row,
            next_evaluation,
            cancel_at,
            met,
            missed,
        }
    }

    /// Takes one entry of the trial.
    pub fn observe(&mut self, entry: &Entry) {
        match entry {
            Entry::Stage(record) => self.record = Some(record.clone()),
            Entry::Sent { plan, due, .. } => {
                self.in_flight.insert(plan.index, (*due, self.class_of(plan)));
            }
            Entry::Request(exchange) => {
                let shape = ReplyShape::of(exchange);
                let row = Row::new(exchange, &shape, self.class_of(&exchange.request.plan));
                self.sessions.add(&exchange.request, &row, &shape);
                self.in_flight.remove(&row.index);
                if row.ok() {
                    self.gaps.add_reply(exchange);
                    let reply_ms = row.first_token().map_or(0.0, |first| (row.end - first).ms());
                    self.longest_reply_ms = self.longest_reply_ms.max(reply_ms);
                }
                self.failures_in_a_row = if row.failed() { self.failures_in_a_row + 1 } else { 0 };
                self.rows.push(row);
            }
            Entry::Scrape(_) | Entry::Timing { .. } => {}
        }
    }

    fn class_of(&self, plan: &Planned) -> u16 {
        plan.class.as_ref().and_then(|name| self.classes.get(name)).copied().unwrap_or(NO_CLASS)
    }

    /// What to do at `now`, a time on the run's clock.
    pub fn control(&mut self, now: Nanos) -> TrialControl {
        let elapsed = self.record.as_ref().map_or(Nanos::ZERO, |record| now - record.started);
        if now >= self.cancel_at || elapsed >= self.plan.cancel_after {
            return TrialControl::Cancel;
        }
        if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW {
            self.missed = true;
        } else if now >= self.next_evaluation && !self.missed && self.plan.earliest < Nanos::MAX {
            self.next_evaluation = now
                + Nanos::from_secs_f64(elapsed.secs() * EVALUATION_INTERVAL_SHARE)
                    .max(MIN_EVALUATION_INTERVAL);
            self.evaluate(now, elapsed);
        }
        if self.missed {
            self.cancel_at = self.cancel_at.min(now + self.plan.grace);
        }
        if self.met || self.missed { TrialControl::Drain } else { TrialControl::Continue }
    }

    /// Sets `met` or `missed` if the requests so far leave no doubt.
    fn evaluate(&mut self, now: Nanos, elapsed: Nanos) {
        sort_by_due(&mut self.rows);
        // A request's first token is not reported until it ends. So one in flight is taken to lack it only after twice
        // the longest streaming time seen. This only decides when to stop: the answer comes from the final records.
        let pending = self.in_flight.values().map(|&(due, class)| ((now - due).ms(), class));
        let pending: Vec<_> = pending
            .map(|(last_ms, class)| Pending {
                class,
                first_ms: last_ms - 2.0 * self.longest_reply_ms,
                last_ms,
            })
            .collect();
        let closed_loop = matches!(self.plan.load, Load::Concurrency(_));
        let judged = without_burst(&self.rows, self.plan.load);
        let requests = TrialRequests {
            rows: judged.as_ref().unwrap_or(&self.rows),
            gaps: &self.gaps,
            pending: &pending,
            closed_loop,
            stopped: false,
            subtract_client_lag: false,
        };
        let margins: Vec<_> = self.targets.iter().map(|target| requests.margin(target)).collect();
        let clear = |margin: &Margin| margin.is_significant() && margin.value.abs() > MIN_CLEAR_MARGIN;

        // The opening requests of a closed loop all come at once, and say little of the rest.
        let opening = if let Load::Concurrency(streams) = self.plan.load { streams as usize } else { 0 };
        self.missed = margins
            .iter()
            .any(|margin| margin.missed() && clear(margin) && margin.late >= MIN_LATE_REQUESTS + opening)
            || !closed_loop && Backlog::of(&self.rows).is_some_and(|backlog| backlog.runaway);
        self.met |=
            elapsed >= self.plan.earliest && margins.iter().all(|margin| margin.value > 0.0 && clear(margin));
    }

    pub(super) fn finish(mut self) -> Option<Trial> {
        sort_by_due(&mut self.rows);
        self.sessions.sort();
        Some(Trial::of(self.record.as_ref()?, &self.rows, &self.gaps, &self.sessions, &self.targets))
    }
}
