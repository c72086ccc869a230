//! From one server's capacity to the size and the cost of a fleet.

use record::{By, Prices, RunInfo, Search};

use super::findings::Findings;
use super::load::rounded;
use crate::cost::Work;
use crate::summary::FleetCost;
use crate::{Capacity, StageSummary, Summary};

const HOURS_IN_A_MONTH: f64 = 730.0;

/// Fills in all that follows from the capacity's value and interval.
pub(super) fn size_fleet(capacity: &mut Capacity, summary: &Summary, findings: &Findings, info: &RunInfo) {
    let Some(Search::Capacity { demand, demand_in_requests, session_steps, .. }) = info.search else {
        return;
    };
    (capacity.demand, capacity.demand_in_requests) = (demand, demand_in_requests && demand.is_some());
    let (Some(value), Some(low)) = (capacity.value, capacity.low) else { return };
    capacity.per_gpu = capacity.gpus.map(|gpus| value / f64::from(gpus));

    let passed = findings.usable_trials().filter(|trial| trial.passed());
    let passed: Vec<_> = passed
        .filter_map(|trial| {
            Some((trial.offered, summary.stages.iter().find(|stage| stage.index == trial.stage)?))
        })
        .collect();
    let steps = session_steps.or(findings.session_pace().map(|pace| pace.steps)).unwrap_or(1.0);
    let requests_per_s = |load: f64| match capacity.by {
        By::Rate => Some(load * steps),
        By::Concurrency => closed_loop_rate(&passed, load),
    };
    capacity.requests_per_s = requests_per_s(value).map(rounded);
    // The fleet is sized by the interval's lower end, as one sized at the estimate would fall short half of the time.
    let each_per_s = requests_per_s(low);
    let each = if demand_in_requests { each_per_s } else { Some(low) };
    let servers = demand.zip(each).map(|(demand, each)| demand / each);
    // The margin keeps a rounding error from adding a replica to a demand that fits exactly.
    capacity.replicas = servers.map(|servers| (servers - 1e-9).ceil().max(1.0) as u64);
    let total_per_s = each_per_s.map(|each| each * servers.unwrap_or(1.0));
    capacity.demand_requests_per_s = servers.and(total_per_s);

    let largest = passed.iter().map(|(_, stage)| *stage).max_by_key(|stage| stage.requests.ok);
    let replicas = capacity.replicas.unwrap_or(1);
    capacity.cost =
        largest.zip(total_per_s).and_then(|(stage, rate)| cost(stage, rate, replicas, info.prices));
}

/// The requests a second at `streams`, from the trial that passed nearest to that. More streams than it had are not
/// taken to give more.
fn closed_loop_rate(passed: &[(f64, &StageSummary)], streams: f64) -> Option<f64> {
    let (offered, stage) =
        passed.iter().rev().min_by(|a, b| (a.0 - streams).abs().total_cmp(&(b.0 - streams).abs()))?;
    let steady = stage.steady.as_ref().and_then(|steady| steady.figures.requests_per_s);
    Some(steady.or(stage.requests_per_s)? * (streams / offered).min(1.0))
}

/// An hour in which `replicas` serve `requests_per_s` requests like those of `stage`.
fn cost(stage: &StageSummary, requests_per_s: f64, replicas: u64, prices: Prices) -> Option<FleetCost> {
    let work = Work::of(stage);
    let scaled = |count: u64| (count as f64 * requests_per_s * 3600.0 / work.requests as f64).round() as u64;
    let hour = Work {
        requests: scaled(work.requests),
        input_tokens: work.input_tokens.map(scaled),
        cached_tokens: scaled(work.cached_tokens),
        output_tokens: work.output_tokens.map(scaled),
        seconds: Some(3600.0 * replicas as f64),
    };
    hour.cost(prices).map(|cost| FleetCost {
        per_hour: cost.total,
        per_month: cost.total * HOURS_IN_A_MONTH,
        per_million_output_tokens: cost.per_million_output_tokens,
        per_million_tokens: cost.per_million_tokens,
    })
}
