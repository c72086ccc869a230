//! The answer of a capacity search, in figures and in words.

use record::By;

use super::findings::{Cause, Findings};
use super::load::{level, rounded};
use super::trial::Trial;

use crate::summary::{CapacityUnit, Gate};
use crate::wording::{ms, number, percent};
use crate::{Capacity, Level, StageSummary, Summary, WarningCode};

/// An interval whose half-width is more than this share of the answer gets a note.
const MAX_HALF_WIDTH: f64 = 0.1;

/// Sets the summary's `capacity`, and fails its gate if the search found none or the server went down.
pub(super) fn conclude(summary: &mut Summary, findings: &Findings, demand: Option<f64>, gpus: Option<u32>) {
    let unit = match findings.by {
        _ if findings.session_pace().is_some() => CapacityUnit::Sessions,
        By::Rate => CapacityUnit::Requests,
        By::Concurrency => CapacityUnit::Streams,
    };
    let mut capacity = Capacity {
        by: findings.by,
        unit: Some(unit),
        gpus,
        per_gpu: None,
        value: None,
        low: None,
        high: None,
        binding: None,
        evidence: Vec::new(),
        demand,
        replicas: None,
        note: None,
    };
    let failure = match findings.missed_when_idle() {
        Some((target, trial)) => {
            let target = findings.targets[target].to_string();
            let measured = stage(summary, trial).and_then(|stage| measured(stage, &target));
            capacity.binding = Some(target.clone());
            capacity.evidence = stage(summary, trial).map(diagnosis).unwrap_or_default();
            Some(format!(
                "{target} is missed even at the lowest load, one request at a time{}",
                measured.map(|measured| format!(": {measured}")).unwrap_or_default()
            ))
        }
        None => estimate_capacity(&mut capacity, summary, findings),
    };
    // Use the interval's lower end, as a fleet sized at the estimate would fall short half of the time.
    capacity.replicas = demand.zip(capacity.low).map(|(demand, low)| (demand / low).ceil().max(1.0) as u64);

    capacity.per_gpu = capacity.value.zip(gpus).map(|(value, gpus)| value / f64::from(gpus));
    summary.warnings.extend(capacity.value.and_then(|value| findings.short_trials(value)));

    if let Some(trial) = findings.fatal_trial() {
        let words = summary.stages.last().and_then(|stage| stage.error_groups.first());
        let words =
            words.map_or("no reply came".into(), |group| format!("{}: {}", group.kind, group.message));
        capacity.note = Some(
            "The search ended early. These are the findings from before the server stopped answering.".into(),
        );
        summary.fail(
            Gate::Capacity,
            format!("the server stopped answering during the trial at {} ({words})", trial.label()),
        );
    } else if let Some(failure) = failure {
        summary.fail(Gate::Capacity, failure);
    }
    reconcile_stages(&mut summary.stages, findings);
    summary.capacity = Some(capacity);
}

/// Fills in the capacity and its interval. Returns the reason if there is none.
fn estimate_capacity(capacity: &mut Capacity, summary: &Summary, findings: &Findings) -> Option<String> {
    let limit = findings.limit();
    let round_load = |load: f64| if findings.by == By::Rate { rounded(load) } else { load.floor().max(1.0) };
    if let Some((Cause::Target(target), _)) = limit {
        capacity.binding = Some(findings.targets[target].to_string());
    }
    let Some(best) = findings
        .best()
        .filter(|_| limit.is_none_or(|(cause, limit)| cause == Cause::Client || limit.value > 0.0))
    else {
        let lowest = findings.usable_trials().min_by(|a, b| a.offered.total_cmp(&b.offered));
        return Some(match (lowest, limit) {
            (Some(lowest), Some((Cause::Client, _))) => {
                format!(
                    "the client could not deliver even {}, so the server's capacity is unknown",
                    lowest.label()
                )
            }
            (Some(lowest), Some(_)) => {
                format!("the targets were missed down to the lowest load tried, {}", lowest.label())
            }
            _ => "no trial came to a verdict in the time; raise --budget, or shorten the requests".into(),
        });
    };
    match limit {
        None | Some((Cause::Client, _)) => {
            capacity.value = Some(round_load(best.offered.min(level(best.load))));
            capacity.low = capacity.value;
            let beyond = findings.usable_trials().filter(|trial| trial.client_bound && limit.is_some());
            capacity.note = Some(match beyond.max_by(|a, b| a.offered.total_cmp(&b.offered)) {
                Some(trial) => format!(
                    "The client is the limit, not the server: it could not deliver {}. The server's capacity is \
                     unknown, and at least this. Give Tokometer more idle cores, or more open files.",
                    trial.label()
                ),
                None => {
                    "The search ended before it found the limit. Raise --budget, or any --max-load.".into()
                }
            });
        }
        Some((cause, limit)) => {
            let value = round_load(limit.value);
            let high = if findings.by == By::Rate {
                rounded(limit.high)
            } else {
                limit.high.ceil().max(value + 1.0)
            };
            let low = round_load(limit.low);
            (capacity.value, capacity.low, capacity.high) = (Some(value), Some(low), Some(high));
            capacity.evidence = explain_limit(summary, findings, cause, limit.value);
            capacity.note = (high - low
                > (2.0 * MAX_HALF_WIDTH * value).max(f64::from(findings.by == By::Concurrency)))
            .then(|| "The interval is wide. A larger --budget narrows it.".into());
        }
    }
    None
}

/// Sentences on what limits the server. They come from the failed trials nearest the limit, where the cause shows.
fn explain_limit(summary: &Summary, findings: &Findings, cause: Cause, limit: f64) -> Vec<String> {
    let mut failed_trials: Vec<_> =
        findings.usable_trials().filter(|trial| !trial.passed() && !trial.client_bound).collect();
    failed_trials.sort_by(|a, b| (a.offered - limit).abs().total_cmp(&(b.offered - limit).abs()));
    let stages = || failed_trials.iter().filter_map(|trial| stage(summary, trial));
    let mut lines = stages().map(diagnosis).find(|lines| !lines.is_empty()).unwrap_or_default();
    if lines.is_empty() {
        lines.extend(stages().find_map(gauges));
    }
    if let Some((stage, group)) =
        stages().take(1).find_map(|stage| Some((stage, stage.error_groups.first()?)))
    {
        let share = percent(stage.error_rate.unwrap_or(0.0));
        lines.push(format!(
            "At {}, {share} of requests failed ({}: {}).",
            stage.load.in_words(),
            group.kind,
            group.message
        ));
    }
    let saturated = failed_trials.iter().filter_map(|trial| Some((trial, trial.saturated_at()?)));
    if let Some((trial, served)) = saturated.max_by_key(|(trial, _)| trial.requests) {
        let binds = if cause == Cause::Queue { " That sets the limit, before any target does." } else { "" };
        lines.push(format!(
            "At {}, the queue grew without bound: the server took up about {} {}.{binds}",
            trial.label(),
            number(served),
            trial.unit().per_second()
        ));
    }
    lines
}

fn stage<'a>(summary: &'a Summary, trial: &Trial) -> Option<&'a StageSummary> {
    summary.stages.iter().find(|stage| stage.index == trial.stage)
}

fn diagnosis(stage: &StageSummary) -> Vec<String> {
    let findings = stage.server.iter().flat_map(|server| &server.diagnosis);
    findings.map(|finding| format!("At {}: {}", stage.load.in_words(), finding.message)).collect()
}

fn gauges(stage: &StageSummary) -> Option<String> {
    let gauges = stage.server.as_ref()?.gauges;
    let (running, queued) = (number(gauges.running?.max), number(gauges.queued?.max));
    let cache =
        gauges.kv_cache_use.map(|used| format!(", and its KV cache was up to {} full", percent(used.max)));
    let (load, cache) = (stage.load.in_words(), cache.unwrap_or_default());
    Some(format!("At {load}, the server had up to {running} requests running and {queued} waiting{cache}."))
}

/// What a stage measured for `target`, in words.
fn measured(stage: &StageSummary, target: &str) -> Option<String> {
    let verdict = stage.slo.as_ref()?.targets.iter().find(|verdict| verdict.target == target)?;
    Some(match (verdict.value, stage.error_rate) {
        (Some(value), _) if verdict.unit == "ms" => format!("{} is {}", verdict.figure, ms(value)),
        (_, Some(rate)) if rate > 0.0 => format!("{} of requests failed", percent(rate)),
        _ => format!("{} was not measured", verdict.figure),
    })
}

/// Makes each stage's verdict agree with its trial's, which also counts requests that were cancelled when already late.
/// Drops the warnings that short, overloading trials raise by design.
fn reconcile_stages(stages: &mut [StageSummary], findings: &Findings) {
    let largest_stage = stages.iter().max_by_key(|stage| stage.requests.ok).map(|stage| stage.index);
    for stage in stages {
        let Some(trial) = findings.trials.iter().find(|trial| trial.stage == stage.index) else { continue };
        if let Some(slo) = &mut stage.slo {
            slo.targets
                .iter_mut()
                .zip(&trial.margins)
                .for_each(|(verdict, margin)| verdict.met &= !margin.missed());
            slo.met &= !trial.missed() && trial.saturated_at().is_none();
        }
        stage.warnings.retain(|warning| match warning.code {
            WarningCode::RateNotReached | WarningCode::NotSteady => {
                trial.passed() && largest_stage == Some(trial.stage)
            }
            WarningCode::TooFewSamples | WarningCode::SessionsCutOff => largest_stage == Some(trial.stage),
            _ => true,
        });
        // The answer does not rest on the time of a session, and short trials have a warning of their own.
        let cut_off = stage.warnings.iter_mut().filter(|warning| warning.code == WarningCode::SessionsCutOff);
        cut_off.for_each(|warning| warning.level = Level::Note);
    }
}

/// One line on how the last trial went, and where the limit now seems to be.
pub(super) fn progress(findings: &Findings) -> Option<String> {
    let trial = findings.trials.last().filter(|trial| !trial.is_health_check)?;
    let missed = findings.targets.iter().zip(&trial.margins).filter(|(_, margin)| margin.missed());
    let missed: Vec<_> = missed.map(|(target, _)| target.to_string()).collect();
    let verdict = match trial.saturated_at() {
        _ if trial.client_bound => "the client could not keep up".into(),
        Some(_) => "the queue grew without bound".into(),
        None if !missed.is_empty() => format!("missed {}", missed.join(" and ")),
        None if trial.ok == 0 => "no request finished".into(),
        None => "met".into(),
    };
    let bracket = findings.limit().filter(|(_, limit)| limit.low > 0.0 && findings.best().is_some());
    let bracket = bracket
        .map(|(_, limit)| format!("; the limit is between {} and {}", number(limit.low), number(limit.high)));
    Some(format!("{}: {verdict}{}", trial.label(), bracket.unwrap_or_default()))
}
