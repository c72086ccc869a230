//! The figures for each step of a schedule, and how long the server took to recover from each spike.

use std::ops::Range;

use itertools::Itertools;
use record::{LoadStep, Nanos, StageRecord};

use super::accumulator::StageAccumulator;
use super::figures::of_window;
use super::row::Row;
use crate::slo::judged_latency;
use crate::spool::{Sorted, Spool};
use crate::summary::{Recovery, StepSummary};
use crate::{Metric, Slo, Statistic};

/// A wait counts as recovered up to this many times the p90 before the spike, plus `RECOVERY_SLACK_MS`.
const RECOVERY_FACTOR: f64 = 1.5;
const RECOVERY_SLACK_MS: f64 = 5.0;
/// The server has recovered with the first request that is in time, if this share of those up to the `RECOVERY_RUN`th
/// from it are too.
const RECOVERY_SHARE: f64 = 0.8;
const RECOVERY_RUN: usize = 10;

/// A step with its times on the run's clock, and the rows that came due in it.
struct Timed {
    step: LoadStep,
    from: Nanos,
    to: Nanos,
    rows: Range<usize>,
}

/// Empty without a schedule. The rows are in order of due time.
pub(super) fn of_schedule(
    stage: &StageAccumulator,
    record: &StageRecord,
    slo: Option<&Slo>,
) -> Vec<StepSummary> {
    let (rows, steps) = (&stage.rows, timed_steps(&stage.rows, record));
    let longest = rows.iter().map(|row| row.end - row.due).max().unwrap_or_default();
    let mut first_open = 0;
    let summary = |(index, Timed { step, from, to, rows: own }): (usize, &Timed)| {
        first_open += rows.range(first_open..own.start).take_while(|row| row.due + longest < *from).count();
        let (inside, open) = (rows.range(own.clone()), rows.range(first_open..own.end));
        let judge = |slo: &Slo| {
            slo.judge(
                &Spool::of(rows.scratch(), inside.clone()),
                &stage.gaps,
                record.plan.load.is_closed_loop(),
            )
        };
        StepSummary {
            level: step.level(),
            from_s: (*from - record.started).secs(),
            to_s: (*to - record.started).secs(),
            slo: slo.filter(|_| !own.is_empty()).map(judge),
            figures: of_window(inside.clone(), open, (*from, *to), rows.scratch()),
            recovery: recovery(rows, &steps, index),
        }
    };
    steps.iter().enumerate().map(summary).collect()
}

/// The steps that began before the stage stopped sending.
fn timed_steps(rows: &Spool<Row>, record: &StageRecord) -> Vec<Timed> {
    let Some(schedule) = &record.plan.schedule else { return Vec::new() };
    let planned_end = record.started + record.plan.duration.unwrap_or(schedule.duration());
    let is_cut_short = record.plan.requests.is_some_and(|count| rows.len() as u64 >= count)
        || record.end.is_none_or(|end| end.stop != record::Stop::Done);
    let end =
        rows.last().filter(|_| is_cut_short).map_or(planned_end, |last| planned_end.min(last.due + Nanos(1)));
    let (mut dues, mut next) = (rows.iter().map(|row| row.due).peekable(), 0);
    let timed = schedule.timed_steps().map(|(start, step)| {
        let (from, first) = (record.started + start, next);
        let to = end.min(from + step.duration);
        next += dues.peeking_take_while(|&due| due < to).count();
        Timed { step, from, to, rows: first..next }
    });
    timed.take_while(|timed| timed.from < timed.to).collect()
}

/// `None` unless the step at `index` is level, comes after a higher load, and an earlier step was no higher than it.
fn recovery(rows: &Spool<Row>, steps: &[Timed], index: usize) -> Option<Recovery> {
    let peak = |timed: &Timed| timed.step.from.max(timed.step.to);
    let (earlier, own) = (&steps[..index], &steps[index]);
    let level = Some(own.step.to).filter(|&level| level == own.step.from && level > 0.0)?;
    let before_spike = earlier.iter().rev().take_while(|timed| peak(timed) > level).count();
    let calm = earlier.iter().rev().skip(before_spike).find(|timed| !timed.rows.is_empty());
    let calm = calm.filter(|timed| before_spike > 0 && peak(timed) <= level)?;

    // A failure is an endless wait, and a reply that came whole starts at its end.
    let wait = |row: Row| judged_latency(&row, Metric::TtftFromDue, Statistic::Mean);
    let calm_waits = rows.range(calm.rows.clone()).filter_map(wait).filter(|ms| ms.is_finite());
    let limit_ms =
        Sorted::of(rows.scratch(), calm_waits).percentile(90.0)? * RECOVERY_FACTOR + RECOVERY_SLACK_MS;

    let last = steps[index..].iter().take_while(|timed| peak(timed) <= level).last()?;
    let mut later =
        rows.range(own.rows.start..last.rows.end).filter_map(|row| Some((row.due, wait(row)? <= limit_ms)));
    later.clone().next()?;
    let mut is_first = true;
    while let Some((due, is_in_time)) = later.next() {
        let run =
            || later.clone().take(RECOVERY_RUN - 1).map(|(_, is_in_time)| f64::from(is_in_time)).chain([1.0]);
        if is_in_time && run().sum::<f64>() >= RECOVERY_SHARE * run().count() as f64 {
            return Some(Recovery {
                after_s: Some(if is_first { 0.0 } else { (due - own.from).secs() }),
                limit_ms,
            });
        }
        is_first = false;
    }
    Some(Recovery { after_s: None, limit_ms })
}
