//! The answer of a capacity search, in figures and in words.

use record::{By, RunInfo};

use super::findings::{Cause, Findings};
use super::fleet::size_fleet;
use super::load::{level, rounded};
use super::stages::reconcile_stages;
use super::trial::Trial;
use crate::prediction::widened;
use crate::summary::{CapacityLimit, CapacityUnit, Gate, MissCause};
use crate::wording::{ms, number, percent};
use crate::{Capacity, Interval, StageSummary, Summary};

/// An interval whose half-width is more than this share of the answer gets a note.
const MAX_HALF_WIDTH: f64 = 0.1;

/// Sets the summary's `capacity`, and fails its gate if the search found none or the server went down.
pub(super) fn conclude(summary: &mut Summary, findings: &Findings, info: &RunInfo) {
    let unit = match findings.by {
        _ if findings.session_pace().is_some() => CapacityUnit::Sessions,
        By::Rate => CapacityUnit::Requests,
        By::Concurrency => CapacityUnit::Streams,
    };
    let mut capacity = Capacity { by: findings.by, unit: Some(unit), gpus: info.gpus, ..Capacity::default() };
    let failure = match findings.missed_when_idle() {
        Some((target, trial)) => {
            let target = findings.targets[target].to_string();
            let measured = stage(summary, trial).and_then(|stage| measured(stage, &target));
            capacity.binding = Some(target.clone());
            capacity.evidence =
                stage(summary, trial).map(|stage| diagnosis(stage, findings)).unwrap_or_default();
            Some(format!(
                "{target} is missed even at the lowest load, one request at a time{}",
                measured.map(|measured| format!(": {measured}")).unwrap_or_default()
            ))
        }
        None => estimate_capacity(&mut capacity, summary, findings, info),
    };
    size_fleet(&mut capacity, summary, findings, info);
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
    reconcile_stages(&mut summary.stages, findings, &capacity);
    summary.capacity = Some(capacity);
}

/// Fills in the capacity and its interval. Returns the reason if there is none.
fn estimate_capacity(
    capacity: &mut Capacity,
    summary: &Summary,
    findings: &Findings,
    info: &RunInfo,
) -> Option<String> {
    let limit = findings.limit();
    let round_load = |load: f64| if findings.by == By::Rate { rounded(load) } else { load.floor().max(1.0) };
    if let Some((Cause::Target(target), _)) = limit {
        capacity.binding = Some(findings.targets[target].to_string());
    }
    capacity.limited_by = limit.map(|(cause, limit)| limited_by(summary, findings, cause, limit.value));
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
                    "The search ended before it found the limit. Raise --budget, or any --max-load or quota."
                        .into()
                }
            });
        }
        Some((cause, limit)) => {
            let value = round_load(limit.value);
            let error = info.prediction.as_ref().map_or(0.0, |prediction| prediction.e2e_error);
            let bounds = widened(Interval { low: limit.low, high: limit.high }, error);
            let high = if findings.by == By::Rate {
                rounded(bounds.high)
            } else {
                bounds.high.ceil().max(value + 1.0)
            };
            let low = round_load(bounds.low);
            (capacity.value, capacity.low, capacity.high) = (Some(value), Some(low), Some(high));
            capacity.evidence = explain_limit(summary, findings, cause, limit.value, capacity.limited_by);
            capacity.note = (high - low
                > (2.0 * MAX_HALF_WIDTH * value).max(f64::from(findings.by == By::Concurrency)))
            .then(|| match info.prediction {
                Some(_) => "The interval is wide, as it holds the twin's own error.".into(),
                None => "The interval is wide. A larger --budget narrows it.".into(),
            });
        }
    }
    None
}

/// The trials that missed, the nearest to `limit` first.
fn failed_trials(findings: &Findings, limit: f64) -> Vec<&Trial> {
    let mut failed: Vec<_> =
        findings.usable_trials().filter(|trial| !trial.passed() && !trial.client_bound).collect();
    failed.sort_by(|a, b| (a.offered - limit).abs().total_cmp(&(b.offered - limit).abs()));
    failed
}

/// A target is missed through failures if that is so in the nearest trial that missed it.
fn limited_by(summary: &Summary, findings: &Findings, cause: Cause, limit: f64) -> CapacityLimit {
    let target = match cause {
        Cause::Target(target) => target,
        Cause::Queue => return CapacityLimit::Queue,
        Cause::Client => return CapacityLimit::Client,
    };
    let missed = |trial: &&Trial| trial.margins.get(target).is_some_and(|margin| margin.missed());
    let nearest =
        failed_trials(findings, limit).into_iter().find(missed).and_then(|trial| stage(summary, trial));
    let by_failures = nearest.filter(|stage| {
        // `--max-error-rate` has no verdict of its own.
        let verdict = stage.slo.as_ref().and_then(|slo| slo.targets.get(target));
        verdict.is_none_or(|verdict| verdict.missed_by == Some(MissCause::Failures))
    });
    match by_failures {
        Some(stage) if 2 * stage.errors.get("http_429").unwrap_or(&0) > stage.requests.failed => {
            CapacityLimit::RateLimit
        }
        Some(_) => CapacityLimit::Failures,
        None => CapacityLimit::Latency,
    }
}

/// Sentences on what limits the server. They come from the failed trials nearest the limit, where the cause shows.
fn explain_limit(
    summary: &Summary,
    findings: &Findings,
    cause: Cause,
    limit: f64,
    by: Option<CapacityLimit>,
) -> Vec<String> {
    let failed_trials = failed_trials(findings, limit);
    let stages = || failed_trials.iter().filter_map(|trial| stage(summary, trial));
    // A diagnosis is about the server's speed.
    let diagnosed =
        stages().filter(|_| !matches!(by, Some(CapacityLimit::RateLimit | CapacityLimit::Failures)));
    let mut lines =
        diagnosed.map(|stage| diagnosis(stage, findings)).find(|lines| !lines.is_empty()).unwrap_or_default();
    if lines.is_empty() {
        lines.extend(stages().find_map(|stage| gauges(stage, findings)));
    }
    if let Some((stage, group)) =
        stages().take(1).find_map(|stage| Some((stage, stage.error_groups.first()?)))
    {
        let share = percent(stage.error_rate.unwrap_or(0.0));
        lines.push(format!(
            "At {}, {share} of requests failed ({}: {}).",
            offered_label(stage, findings),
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

/// The load that a stage really had, in words.
fn offered_label(stage: &StageSummary, findings: &Findings) -> String {
    let trial = findings.trials.iter().find(|trial| trial.stage == stage.index);
    trial.map_or_else(|| stage.load.in_words(), Trial::label)
}

fn diagnosis(stage: &StageSummary, findings: &Findings) -> Vec<String> {
    let found = stage.server.iter().flat_map(|server| &server.diagnosis);
    found.map(|finding| format!("At {}: {}", offered_label(stage, findings), finding.message)).collect()
}

fn gauges(stage: &StageSummary, findings: &Findings) -> Option<String> {
    let gauges = stage.server.as_ref()?.gauges;
    let (running, queued) = (number(gauges.running?.max), number(gauges.queued?.max));
    let cache =
        gauges.kv_cache_use.map(|used| format!(", and its KV cache was up to {} full", percent(used.max)));
    let (load, cache) = (offered_label(stage, findings), cache.unwrap_or_default());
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
