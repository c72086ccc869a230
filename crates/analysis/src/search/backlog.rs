//! Detects an open loop's queue growing without bound, and measures the rate that the server sustained meanwhile.

use itertools::Itertools;
use record::Nanos;

use crate::analyzer::row::Row;
use crate::session::SessionPace;
use crate::spool::{Sorted, Spool};
use crate::stat::slope;

/// Fewer requests than this show no trend.
const MIN_REQUESTS: usize = 6;
/// A queue at full utilisation varies at random by about the square root of its arrivals. It is growing if it gained
/// this many times as much.
const GROWING_FACTOR: f64 = 1.5;
/// Ending a trial early takes this factor instead, as a short slow period would understate the server.
const RUNAWAY_FACTOR: f64 = 2.5;
/// End-to-end times also grow while a batch fills, so their growth counts only in a trial that lasts this many of them.
const MIN_SPAN_IN_REPLIES: f64 = 8.0;
/// The wait is rising if the medians of the trial's four quarters exceed all of these ratios.
const MIN_THIRD_OVER_FIRST: f64 = 1.5;
const MIN_FOURTH_OVER_SECOND: f64 = 1.3;
const MIN_FOURTH_OVER_FIRST: f64 = 2.0;
const MIN_FOURTH_OVER_THIRD: f64 = 0.95;

/// How the queue behaved during one trial.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    /// The sessions a second that the server got through.
    pub served: f64,
    pub growing: bool,
    /// It grew by so much that the trial can end early.
    pub runaway: bool,
    pub requests: usize,
}

impl Backlog {
    /// Looks for growth in the wait for the first token, and then in end-to-end time: a server that admits every
    /// request has no queue, and slows all replies instead.
    pub fn of(rows: &Spool<Row>) -> Option<Self> {
        let end = |row: &Row| row.ok().then_some(row.end);
        let started = Self::of_wait(rows, 0.0, |row| row.first_token().or(end(row)))?;
        if started.growing {
            return Some(started);
        }
        Self::of_wait(rows, MIN_SPAN_IN_REPLIES, end).filter(|ended| ended.growing).or(Some(started))
    }

    /// A queue of first steps drains faster than whole sessions could, as their later steps are still to come. So the rate
    /// of an overloaded server is at most that of all its steps, over the steps of a session.
    pub fn with_later_steps(self, sessions: Option<SessionPace>, steps_per_s: f64) -> Self {
        let whole = sessions.map(|pace| steps_per_s / pace.steps).filter(|&rate| self.growing && rate > 0.0);
        Self { served: whole.map_or(self.served, |whole| whole.min(self.served)), ..self }
    }

    /// Measures the wait from each send until `reached`. Growth counts only if the trial lasted `min_span_in_waits`
    /// times the initial wait.
    fn of_wait(
        rows: &Spool<Row>,
        min_span_in_waits: f64,
        reached: impl Fn(&Row) -> Option<Nanos>,
    ) -> Option<Self> {
        // Counted from the send, so that a late client does not look like a slow server.
        let first_turns = rows.iter().filter(|row| row.turn == 0).enumerate();
        let points = first_turns
            .filter_map(|(index, row)| Some((index as f64, row.sent.get()?.secs(), reached(&row)?.secs())));
        let points = Spool::of(rows.scratch(), points);
        let count = Some(points.len()).filter(|&count| count >= MIN_REQUESTS)?;
        let served = 1.0 / slope(points.iter().map(|(index, _, at)| (index, at, 1.0)))?;
        let medians = points.parts(4).filter_map(|quarter| {
            Sorted::of(rows.scratch(), quarter.map(|(_, sent, at)| at - sent)).percentile(50.0)
        });
        let [first, second, third, fourth] = medians.collect_array()?;
        let span = points.last()?.1 - points.get(0)?.1;
        let queue_growth = (fourth - first) * count as f64 / span;
        let rising = third > first * MIN_THIRD_OVER_FIRST
            && fourth > second * MIN_FOURTH_OVER_SECOND
            && fourth > first * MIN_FOURTH_OVER_FIRST
            && fourth > third * MIN_FOURTH_OVER_THIRD;
        let random_variation = (count as f64).sqrt();
        let growing =
            rising && queue_growth > GROWING_FACTOR * random_variation && span >= min_span_in_waits * first;
        let runaway = growing && (fourth - first) * served > RUNAWAY_FACTOR * random_variation;
        (served.is_finite() && served > 0.0).then_some(Self { served, growing, runaway, requests: count })
    }
}
