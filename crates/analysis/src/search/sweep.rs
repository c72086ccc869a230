//! A sweep of concurrency: its levels, where it stops, and the knee of its curve.

use record::By;

use crate::summary::Gate;
use crate::wording::percent;
use crate::{Knee, StageSummary, Summary, Warning, WarningCode};

/// A doubling of the streams is flat if it multiplies the throughput by less than this.
const MIN_GAIN: f64 = 1.1;
/// The sweep stops after this many flat doublings in a row, as a single one may be noise.
const FLAT_LEVELS: usize = 2;
/// A level with a higher error rate is beyond what the server accepts.
const MAX_ERROR_RATE: f64 = 0.2;
/// The client is the limit once a timing thread is busy for this share of a stage.
const MAX_BUSY_SHARE: f64 = 0.9;
/// The server is down if more connections than this failed, or more than the requests that succeeded.
const MAX_CONNECT_ERRORS: u64 = 10;

/// The next level of a curve that has `stages` so far, at most `max_streams`; `None` once the curve is whole.
///
/// Levels double until they are past saturation. Then one more goes on each side of the knee.
pub fn next_level(stages: &[StageSummary], max_streams: u32) -> Option<u32> {
    let Some(last) = stages.last() else { return Some(1) };
    let doublings = stages.iter().take_while(|stage| streams(stage).is_power_of_two()).count();
    let next = streams(last).saturating_mul(2);
    if doublings == stages.len() && next <= max_streams && !is_past_saturation(stages) {
        return Some(next);
    }
    let knee = streams(knee_of(&stages[..doublings].iter().collect::<Vec<_>>())?);
    let beside = [(knee >= 4).then_some(knee / 4 * 3), (knee >= 2).then_some(knee / 2 * 3)];
    let mut untried =
        beside.into_iter().flatten().filter(|&level| stages.iter().all(|stage| streams(stage) != level));
    untried.next().filter(|_| !is_down(last))
}

fn is_past_saturation(stages: &[StageSummary]) -> bool {
    let (earlier, recent) = stages.split_at(stages.len().saturating_sub(FLAT_LEVELS));
    let mut best = earlier.iter().map(throughput).fold(0.0, f64::max);
    let flat = recent.iter().all(|stage| {
        let flat = throughput(stage) < best * MIN_GAIN;
        best = best.max(throughput(stage));
        flat
    });
    flat || stages.last().is_some_and(|last| !is_valid(last))
}

fn streams(stage: &StageSummary) -> u32 {
    stage.load.concurrency.unwrap_or(0)
}

/// Requests a second. The steady state is preferred, as ramp-up and drain take more of each higher level.
fn throughput(stage: &StageSummary) -> f64 {
    let steady = stage.steady.as_ref().and_then(|steady| steady.figures.requests_per_s);
    steady.or(stage.requests_per_s).unwrap_or(0.0)
}

fn is_client_bound(stage: &StageSummary) -> bool {
    stage.client.busy.is_some_and(|busy| busy >= MAX_BUSY_SHARE) && streams(stage) > 1
        || stage.errors.contains_key("client")
}

/// Whether a level's figures describe a working server.
fn is_valid(stage: &StageSummary) -> bool {
    stage.requests.ok > 0
        && stage.error_rate.is_none_or(|rate| rate <= MAX_ERROR_RATE)
        && !is_client_bound(stage)
}

/// Whether the server stopped accepting connections, or failed every request other than by rate limiting.
fn is_down(stage: &StageSummary) -> bool {
    stage.errors.get("connect").is_some_and(|&count| count > stage.requests.ok.min(MAX_CONNECT_ERRORS))
        || stage.requests.ok == 0 && stage.requests.failed > 0 && !stage.errors.contains_key("http_429")
}

/// The level with the most throughput for its latency (Kleinrock's power), if the curve goes on beyond it.
fn knee_of<'a>(curve: &[&'a StageSummary]) -> Option<&'a StageSummary> {
    // By Little's law, latency is the streams over the throughput.
    let power = |stage: &StageSummary| throughput(stage).powi(2) / f64::from(streams(stage));
    let knee = curve.iter().filter(|stage| is_valid(stage)).max_by(|a, b| power(a).total_cmp(&power(b)))?;
    let beyond =
        |stage: &&StageSummary| streams(stage) > streams(knee) && !is_client_bound(stage) && !is_down(stage);
    curve.iter().any(beyond).then_some(knee)
}

/// Marks the knee of each curve: one for each model and pair of lengths.
pub(super) fn conclude(summary: &mut Summary, max_error_rate: Option<f64>) {
    let same = |a: &StageSummary, b: &StageSummary| a.model == b.model && a.load.sizes() == b.load.sizes();
    let (mut knees, mut failures) = (Vec::new(), Vec::new());
    for curve in summary.stages.chunk_by(same).filter(|curve| curve[0].error.is_none()) {
        let (model, knee) = (&curve[0].model, knee_of(&curve.iter().collect::<Vec<_>>()));
        knees.extend(knee.map(|knee| Knee {
            stage: knee.index,
            by: By::Concurrency,
            value: streams(knee).into(),
        }));
        if let Some(stage) = curve.iter().find(|stage| is_down(stage)) {
            failures
                .push((Gate::NoSuccess, format!("{model} stopped answering at {}", stage.load.in_words())));
        }
        if curve.iter().all(|stage| stage.slo.as_ref().is_some_and(|slo| !slo.met)) {
            failures.push((Gate::Slo, format!("{model} missed the targets at every level of the sweep")));
        }
        // Levels past the knee overload the server on purpose.
        let usable = curve.iter().filter(|stage| knee.is_none_or(|knee| streams(stage) <= streams(knee)));
        let worst = usable.filter_map(|stage| stage.error_rate).fold(0.0, f64::max);
        if max_error_rate.is_some_and(|limit| worst > limit) {
            let share = percent(worst);
            failures.push((
                Gate::ErrorRate,
                format!("{model}: {share} of requests failed before saturation, above --max-error-rate"),
            ));
        }
        if let Some(stage) = curve.iter().find(|stage| is_client_bound(stage)) {
            summary.warnings.push(Warning::new(
                WarningCode::ClientOverloaded,
                format!(
                    "The sweep of {model} ended at {} because the client was the limit, not the server.",
                    stage.load.in_words()
                ),
                "Give Tokometer more idle cores, or more open files.",
            ));
        }
    }
    let mut knees = knees.into_iter();
    (summary.knee, summary.further_knees) = (knees.next(), knees.collect());
    failures.into_iter().for_each(|(gate, message)| summary.fail(gate, message));
}
