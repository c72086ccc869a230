//! The warnings that rest on what the server said.

use record::excerpt;

use super::agreement::Disagreement;
use super::pages::Pages;
use super::summary::{Breakdown, Energy, RuleCount};
use crate::analyzer::token_checks::MAX_UNPLANNED_CACHE_SHARE;
use crate::wording::percent;
use crate::{Warning, WarningCode};

const MAX_LISTED_WORKERS: usize = 4;

pub(super) fn disagrees(found: Vec<Disagreement>) -> Option<Warning> {
    let sentences: Vec<&str> = found.iter().map(|it| it.sentence.as_str()).collect();
    let warning = Warning::new(
        WarningCode::ServerDisagrees,
        sentences.join(" "),
        "Ours are the figures that a client gets. To measure the engine alone, send the load straight to it, and \
         check that the metrics are those of every worker.",
    );
    (!found.is_empty()).then(|| warning.note_unless(found.iter().any(|it| it.matters)))
}

/// `mixed` are the pages that several servers answered, and `workers` the URLs that a router lists.
pub(super) fn mixed_metrics(mixed: &[String], workers: &[String]) -> Option<Warning> {
    let mut flags: Vec<String> =
        workers.iter().take(MAX_LISTED_WORKERS).map(|url| format!("--metrics-url {url}")).collect();
    if workers.len() > MAX_LISTED_WORKERS {
        flags.push("and so on; `tokometer probe` lists them".into());
    }
    let remedy = match flags.is_empty() {
        true => "Name each worker's own page with --metrics-url.".to_owned(),
        false => format!("Name each worker's own page: {}", flags.join(" ")),
    };
    if mixed.is_empty() {
        let message = format!("A router has no metrics of its workers as a whole. {remedy}");
        return (!workers.is_empty()).then(|| Warning::note(WarningCode::MixedMetrics, message, remedy));
    }
    let message = format!(
        "{} is answered by several servers in turn, as behind a load balancer, so no figure or diagnosis is taken \
         from it.",
        mixed.join(", ")
    );
    Some(Warning::new(WarningCode::MixedMetrics, message, remedy))
}

/// For replies that give no cached count, as those of vLLM and SGLang by default.
pub(super) fn unplanned_cache_hits(counted: Option<f64>, expected: Option<f64>) -> Option<Warning> {
    let (counted, expected) = counted.zip(expected)?;
    (counted - expected > MAX_UNPLANNED_CACHE_SHARE).then(|| {
        crate::warning::unplanned_cache_hits(format!(
            "By its own counters the server took {} of the prompt tokens from its cache, where the workload and \
             the chat template share at most {}.",
            percent(counted),
            percent(expected)
        ))
    })
}

pub(super) fn inconsistent(timings: &Breakdown) -> Option<Warning> {
    let describe = |rule: &RuleCount| format!("{} in {} (such as {})", rule.rule, rule.count, rule.example);
    let rules: Vec<String> = timings.broken_rules.iter().map(describe).collect();
    let (broken, all) = (timings.timings_inconsistent, timings.timings_checked);
    (broken > 0).then(|| {
        Warning::new(
            WarningCode::ServerTimingsInconsistent,
            format!("{broken} of the server's {all} timing records break a rule: {}.", rules.join("; ")),
            "Treat the phases with care. Check that the workers' clocks agree, and that \
             perf_metrics_max_requests is large enough on each of them.",
        )
    })
}

pub(super) fn unavailable(pages: &Pages) -> Option<Warning> {
    let failed = pages.by_url.iter().filter_map(|(url, page)| {
        let why = excerpt(page.first_failure.as_ref()?, 200);
        Some(format!("{url} could not be read {} time(s): {why}", page.failures))
    });
    let failed: Vec<String> = failed.collect();
    (!failed.is_empty()).then(|| {
        Warning::note(
            WarningCode::MetricsUnavailable,
            format!("{}.", failed.join("; ")),
            "The client's figures stand, but some of the server's may be missing. Check the page with curl, \
             or name the right one with --metrics-url.",
        )
    })
}

pub(super) fn coarse(energy: Option<Energy>, pages: &Pages) -> Option<Warning> {
    let is_frozen = pages.by_url.values().any(|page| page.meter.is_frozen());
    let updates = if is_frozen { 0 } else { energy.filter(|energy| energy.coarse)?.updates };
    Some(Warning::new(
        WarningCode::CoarseEnergySamples,
        format!(
            "The GPU readings changed {updates} time(s) during the stage, too seldom to give its energy."
        ),
        "Run for longer, or start dcgm-exporter with -c 1000: by default it refreshes every 30 s.",
    ))
}
