//! Follows one trial as it runs, and says when it has shown enough.

use std::collections::BTreeMap;

use record::{Entry, Load, Nanos, StageRecord};

use super::backlog::Backlog;
use super::margin::{Margin, Pending, Requests};
use super::seeker::Plan;
use super::trial::Trial;
use crate::SloTarget;
use crate::analyzer::row::Row;
use crate::analyzer::stream::Stream;
use crate::gaps::Gaps;

/// A verdict is tried each time that the trial has lasted this share longer, but no sooner than this.
const LOOK_AFTER: (f64, Nanos) = (0.25, Nanos::from_millis(20));
/// A trial this close to a limit runs on, as that is where its requests say most.
const CLOSE: f64 = 0.1;
const FEWEST_LATE: usize = 6;
/// A trial whose last requests all failed, this many of them, has nothing more to show.
const FAILURES_IN_A_ROW: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Go,
    /// Send no more, and wait for what is in flight.
    Drain,
    Cancel,
}

pub struct Watch {
    plan: Plan,
    targets: Vec<SloTarget>,
    record: Option<StageRecord>,
    rows: Vec<Row>,
    gaps: Gaps,
    /// Due times by request index.
    in_flight: BTreeMap<u64, Nanos>,
    /// The longest that a reply has taken from its first token to its last.
    longest_reply_ms: f64,
    failures_in_a_row: usize,
    next_look: Nanos,
    cancel_at: Nanos,
    met: bool,
    missed: bool,
}

impl Watch {
    pub(super) fn new(plan: Plan, deadline: Nanos, targets: Vec<SloTarget>, request_s: f64) -> Self {
        let (record, rows, gaps, in_flight, failures_in_a_row, next_look, met, missed) = Default::default();
        let (longest_reply_ms, cancel_at) = (request_s * 1e3, deadline);
        Self {
            plan,
            targets,
            record,
            rows,
            gaps,
            in_flight,
            longest_reply_ms,
            failures_in_a_row,
            next_look,
            cancel_at,
            met,
            missed,
        }
    }

    pub fn observe(&mut self, entry: &Entry) {
        match entry {
            Entry::Stage(record) => self.record = Some(record.clone()),
            Entry::Sent { plan, due, .. } => drop(self.in_flight.insert(plan.index, *due)),
            Entry::Request(exchange) => {
                let row = Row::new(exchange, &Stream::of(exchange), 0);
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

    /// `now` is the time on the run's clock.
    pub fn order(&mut self, now: Nanos) -> Order {
        let elapsed = self.record.as_ref().map_or(Nanos::ZERO, |record| now - record.started);
        if now >= self.cancel_at || elapsed >= self.plan.latest {
            return Order::Cancel;
        }
        if self.failures_in_a_row >= FAILURES_IN_A_ROW {
            self.missed = true;
        } else if now >= self.next_look && !self.missed && self.plan.earliest < Nanos::MAX {
            self.next_look = now + Nanos::from_secs_f64(elapsed.secs() * LOOK_AFTER.0).max(LOOK_AFTER.1);
            self.look(now, elapsed);
        }
        if self.missed {
            self.cancel_at = self.cancel_at.min(now + self.plan.grace);
        }
        if self.met || self.missed { Order::Drain } else { Order::Go }
    }

    fn look(&mut self, now: Nanos, elapsed: Nanos) {
        self.sort();
        // First tokens are not known until a reply ends, so only a request that has outlasted any reply by far is
        // taken to be waiting for one. The answer rests on what the records show afterwards.
        let pending = self.in_flight.values().map(|&due| (now - due).ms());
        let pending: Vec<_> = pending
            .map(|last_ms| Pending { first_ms: last_ms - 2.0 * self.longest_reply_ms, last_ms })
            .collect();
        let closed_loop = matches!(self.plan.load, Load::Concurrency(_));
        let requests = Requests {
            rows: &self.rows,
            gaps: &self.gaps,
            pending: &pending,
            closed_loop,
            stopped: false,
            excuse_client: false,
        };
        let margins: Vec<_> = self.targets.iter().map(|target| requests.margin(target)).collect();
        let clear = |margin: &Margin| margin.is_sure() && margin.value.abs() > CLOSE;

        // The opening requests of a closed loop all come at once, and say little of the rest.
        let opening = if let Load::Concurrency(streams) = self.plan.load { streams as usize } else { 0 };
        self.missed = margins
            .iter()
            .any(|margin| margin.missed() && clear(margin) && margin.late >= FEWEST_LATE + opening)
            || !closed_loop && Backlog::of(&self.rows).is_some_and(|backlog| backlog.runaway);
        self.met |=
            elapsed >= self.plan.earliest && margins.iter().all(|margin| margin.value > 0.0 && clear(margin));
    }

    fn sort(&mut self) {
        self.rows.sort_by_key(|row| (row.due, row.index));
    }

    pub(super) fn finish(mut self) -> Option<Trial> {
        self.sort();
        Some(Trial::of(self.record.as_ref()?, &self.rows, &self.gaps, &self.targets))
    }
}
