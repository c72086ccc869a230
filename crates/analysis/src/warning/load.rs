//! Warnings that the load was not the one asked for, or was too little to judge by.

use record::{ErrorKind, Load, Stop};

use super::{Evidence, Warning, WarningCode};
use crate::analyzer::row::{OutcomeKind, Row};
use crate::spool::{Sorted, Spool};
use crate::wording::{ms, number, percent};
use crate::{Metric, stat};

/// A trend is looked for in the medians of this many consecutive parts of a stage.
const TREND_PARTS: usize = 8;
/// Five requests for each part.
const MIN_TREND_REQUESTS: usize = TREND_PARTS * 5;
/// Refusals are only a note up to one request in this many.
const REFUSED_ONE_IN: u64 = 100;
/// Waits for a quota are only a note up to this share of a request's time.
const MAX_QUOTA_WAIT_SHARE: f64 = 0.1;
/// Sending may take this many times as long as the schedule, plus `SCHEDULE_SLACK_S`.
const MAX_SCHEDULE_FACTOR: f64 = 1.1;
const SCHEDULE_SLACK_S: f64 = 0.25;
/// The server has fallen behind if the wait grew by over this many seconds a second, and by over `MAX_WAIT_GROWTH`
/// times in all.
const MAX_WAIT_SLOPE: f64 = 0.05;
const MAX_WAIT_GROWTH: f64 = 2.0;
/// A median may change over a stage by this factor, plus `DRIFT_SLACK_MS`.
const MAX_DRIFT_FACTOR: f64 = 1.25;
const DRIFT_SLACK_MS: f64 = 1.0;
/// The steady state's throughput may be this many times the whole stage's.
const MAX_STEADY_RATE_FACTOR: f64 = 1.25;

/// A latency that moved one way through a stage.
struct Trend {
    from_ms: f64,
    to_ms: f64,
    /// Seconds of latency gained in each second.
    slope: f64,
}

impl Trend {
    /// A queue's length varies at random, so the parts' medians must be monotone, with at most one pair out of order.
    /// The first `skipped` rows are left out.
    fn of(rows: &Spool<Row>, skipped: usize, metric: Metric) -> Option<Self> {
        // Later turns have longer prompts by design.
        let first_turns = rows.iter().skip(skipped).filter(|row| row.turn == 0);
        let points = first_turns.filter_map(|row| Some((row.due.ms(), row.value(metric)?)));
        let points = Spool::of(rows.scratch(), points);
        if points.len() < MIN_TREND_REQUESTS {
            return None;
        }
        let mut parts = Vec::new();
        for part in points.parts(TREND_PARTS) {
            let median = |read: fn((f64, f64)) -> f64| {
                Sorted::of(rows.scratch(), part.clone().map(read)).percentile(50.0)
            };
            parts.push((median(|point| point.0)?, median(|point| point.1)?));
        }
        let (first, last) = (parts[0], parts[TREND_PARTS - 1]);
        let pairs = (0..TREND_PARTS).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
        let out_of_order =
            pairs.filter(|&(earlier, later)| (parts[later].1 - parts[earlier].1) * (last.1 - first.1) <= 0.0);
        let slope = (last.1 - first.1) / (last.0 - first.0);
        (out_of_order.count() <= 1 && slope.is_finite()).then_some(Self {
            from_ms: first.1,
            to_ms: last.1,
            slope,
        })
    }
}

pub(super) fn rate_limited(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let refusals: Vec<_> = accumulator.tally.errors.iter().filter(|(kind, _)| kind.is_overload()).collect();
    let count = refusals.iter().map(|(_, count)| **count).reduce(|a, b| a + b)?;
    let kinds: Vec<_> = refusals.iter().map(|(kind, _)| kind.to_string()).collect();
    let effect = match stage.load.concurrency {
        Some(_) => {
            "Each refused stream waited before its next request, so the concurrency was lower than planned."
        }
        None => "The latencies are those of the lighter load that it let in.",
    };
    let warning = Warning::new(
        WarningCode::RateLimited,
        format!(
            "The server turned away {count} of {} requests ({}). {effect}",
            stage.requests.planned,
            kinds.join(", ")
        ),
        "The throughput may be that of a quota or a limit on the queue, not of the engine. Lower the load, or raise \
         that limit.",
    );
    Some(warning.note_unless(count * REFUSED_ONE_IN > stage.requests.planned))
}

pub(super) fn quota_paced(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let (held, all) =
        (Some(accumulator.tally.held_by_quota).filter(|&held| held > 0)?, stage.requests.planned);
    let mean_ms = accumulator.tally.quota_wait_ms / all as f64;
    let warning = Warning::new(
        WarningCode::QuotaPaced,
        format!(
            "To stay within the quota, {held} of {all} requests came due later than planned, by {} on average. No \
             latency holds that wait.",
            ms(accumulator.tally.quota_wait_ms / held as f64)
        ),
        "The load was lighter than planned, and the throughput is that of the quota. Lower the load to match.",
    );
    Some(warning.note_unless(stage.e2e_ms.is_none_or(|e2e| mean_ms > MAX_QUOTA_WAIT_SHARE * e2e.mean)))
}

pub(super) fn rate_not_reached(evidence: &Evidence) -> Option<Warning> {
    if evidence.stage.load.concurrency.is_some() {
        return None;
    }
    sends_fell_behind(evidence).or_else(|| replies_fell_behind(evidence))
}

fn sends_fell_behind(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let rows = &accumulator.rows;
    let first_due = rows.get(0)?.due;
    let due_s = (rows.last()?.due - first_due).secs();
    // A request that timed out unsent waited until its end.
    let left_client_at = |row: Row| row.sent.get().or(Some(row.end).filter(|_| timed_out(&row)));
    let sent_s = (rows.iter().filter_map(left_client_at).max()? - first_due).secs();
    let unsent = rows.iter().filter(|row| row.sent.get().is_none() && timed_out(row)).count();
    (due_s > 0.0 && sent_s > due_s * MAX_SCHEDULE_FACTOR + SCHEDULE_SLACK_S).then(|| {
        let rate = |count: usize, seconds: f64| number(count.saturating_sub(1) as f64 / seconds);
        let (due, sent) = (rate(rows.len(), due_s), rate(rows.len() - unsent, sent_s));
        Warning::new(
            WarningCode::RateNotReached,
            format!(
                "Requests came due at {due} a second but left at {sent}. The from_due figures hold the wait."
            ),
            match stage.load.max_in_flight {
                Some(_) => "Raise --max-in-flight, or lower the rate.",
                None => "Lower the rate, or look for slow connections in connect_ms.",
            },
        )
    })
}

fn timed_out(row: &Row) -> bool {
    row.outcome == OutcomeKind::Failed(ErrorKind::Timeout)
}

fn replies_fell_behind(evidence: &Evidence) -> Option<Warning> {
    let metric = evidence.stage.first_wait();
    let trend = Trend::of(&evidence.accumulator.rows, 0, metric.since_due())?;
    (trend.slope > MAX_WAIT_SLOPE && trend.to_ms > trend.from_ms * MAX_WAIT_GROWTH).then(|| {
        Warning::new(
            WarningCode::RateNotReached,
            format!(
                "The server kept up with about {} of the rate: its queue grew throughout, and the median {} rose \
                 from {} to {}.",
                percent(1.0 / (1.0 + trend.slope)),
                metric.label(),
                ms(trend.from_ms),
                ms(trend.to_ms)
            ),
            "These latencies depend on how long the stage ran. Lower the rate, or find the limit with `capacity`.",
        )
    })
}

pub(super) fn not_steady(evidence: &Evidence) -> Option<Warning> {
    // A ramp, a schedule and a trace change their load on purpose.
    let plan = &evidence.record.plan;
    if plan.schedule.is_some() || matches!(plan.load, Load::Replay | Load::Rate { ramp_to: Some(_), .. }) {
        return None;
    }
    // A growing queue has its own warning.
    if rate_not_reached(evidence).is_some() {
        return None;
    }
    // Arms that take turns share the drift, and their rates leave out each block's ramp-up and drain.
    if evidence.accumulator.blocks.seconds().is_some() {
        return drift(evidence).map(|warning| warning.note_unless(false));
    }
    drift(evidence).or_else(|| mostly_ramp_up_and_drain(evidence))
}

fn drift(evidence: &Evidence) -> Option<Warning> {
    // The opening requests of a closed loop queue behind one another.
    let (rows, record) = (&evidence.accumulator.rows, evidence.record);
    let ramped_up = record.started + record.plan.ramp_up.unwrap_or_default();
    let opening = rows.iter().take_while(|row| row.due < ramped_up).count()
        + evidence.stage.load.concurrency.unwrap_or(0) as usize;
    [evidence.stage.first_wait(), Metric::Tpot].into_iter().find_map(|metric| {
        let Trend { from_ms, to_ms, .. } = Trend::of(rows, opening, metric)?;
        (from_ms.max(to_ms) > from_ms.min(to_ms) * MAX_DRIFT_FACTOR + DRIFT_SLACK_MS).then(|| {
            let (label, from, to) = (metric.label(), ms(from_ms), ms(to_ms));
            Warning::new(
                WarningCode::NotSteady,
                format!("The median {label} drifted from {from} to {to} over the stage."),
                if to_ms < from_ms {
                    "Add --warmup, so that the server settles before it is measured."
                } else {
                    "Run for longer to see whether it levels off, or lower the load."
                },
            )
        })
    })
}

/// Fires on a stage so short that ramp-up and drain dominate its throughput.
fn mostly_ramp_up_and_drain(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    if stage.requests.ok < MIN_TREND_REQUESTS as u64 {
        return None;
    }
    let message = match stage.steady.as_ref().map(|steady| steady.figures.requests_per_s) {
        None => {
            "The stage was all ramp-up and drain, so its throughput is not one that the server held.".into()
        }
        Some(steady) => {
            let (steady, whole) = steady
                .zip(stage.requests_per_s)
                .filter(|(steady, whole)| *steady > whole * MAX_STEADY_RATE_FACTOR)?;
            let (steady, whole) = (number(steady), number(whole));
            format!(
                "Ramp-up and drain pull the throughput down to {whole} req/s; between them it was {steady}."
            )
        }
    };
    let unit = if stage.sessions.is_some() { "session" } else { "request" };
    let remedy = format!(
        "Raise --requests or --duration until the stage lasts at least ten times as long as a {unit}."
    );
    Some(Warning::new(WarningCode::NotSteady, message, remedy))
}

/// A percentile needs at least one value beyond it. Lacking that is a warning if the percentile has a target. For the
/// p90 and p99 of the tables it is a note, as they are shown beside the maximum and the number of requests.
pub(super) fn too_few_samples(Evidence { stage, slo, .. }: &Evidence) -> Option<Warning> {
    let count = Some(stage.requests.ok).filter(|&count| count > 0)?;
    let needed = |percent: f64| (100.0 / (100.0 - percent) - 1e-6).ceil() as u64;
    let unsupported = |percent: &f64| *percent < 100.0 && needed(*percent) > count;
    let targets = slo.iter().flat_map(|slo| &slo.targets).filter_map(|target| target.percent());
    let targeted = stat::sorted(targets.filter(unsupported));
    let has_target = !targeted.is_empty();
    let mut percents =
        if has_target { targeted } else { stat::sorted([90.0, 99.0].into_iter().filter(unsupported)) };
    percents.dedup();
    let enough = needed(*percents.last()?);
    let names: Vec<_> = percents.iter().map(|percent| format!("p{percent}")).collect();
    let warning = Warning::new(
        WarningCode::TooFewSamples,
        format!("Too few requests succeeded ({count}) to support {}.", names.join(" or ")),
        format!("Go by the median, or send at least {enough} requests."),
    );
    Some(warning.note_unless(has_target))
}

pub(super) fn profiled(Evidence { record, .. }: &Evidence) -> Option<Warning> {
    let message = "The engine's profiler ran during this stage, and slowed the server.";
    let remedy = "Take the figures from a run without --engine-profiler.";
    record.plan.profiled.then(|| Warning::new(WarningCode::Profiled, message, remedy))
}

pub(super) fn stopped_early(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let (cause, remedy) = match stage.stop {
        None if stage.error.is_some() => return None,
        None => (
            "the run was killed or is still going",
            "Later stages are missing too; run it again for whole results.",
        ),
        Some(Stop::TokenBudget) => ("its token budget was spent", "Raise the budget to run the whole plan."),
        Some(Stop::StorageFailed) => {
            ("records could no longer be saved", "Free some disk space and run it again.")
        }
        Some(Stop::ClientBehind) => (
            "the client could not record them as fast as they ended",
            "Give --out a faster disk and Tokometer idle cores of its own, or split the load with --shard.",
        ),
        Some(Stop::Done | Stop::Decided | Stop::Interrupted) => return None,
    };
    let message = format!("The stage stopped after {} requests, as {cause}.", stage.requests.planned);
    Some(Warning::new(WarningCode::StoppedEarly, message, remedy))
}

pub(super) fn model_reloaded(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let rows = &accumulator.rows;
    let loads = Sorted::of(rows.scratch(), rows.iter().filter_map(|row| row.model_load.ms())).stat()?;
    Some(Warning::new(
        WarningCode::ModelReloaded,
        format!(
            "{} of {} requests waited up to {} for the model to load. That wait is left out of their latencies, \
             but not out of the throughput.",
            loads.count,
            stage.requests.planned,
            ms(loads.max)
        ),
        "Keep the model loaded (Ollama: OLLAMA_KEEP_ALIVE), and keep other models off the server meanwhile.",
    ))
}
