//! Targets: whether a stage met them, why not, and which load is the best that does.

use std::collections::{BTreeMap, BTreeSet};

use analysis::summary::{MissCause, SloSummary, SloVerdict};
use analysis::{Figure, Level, StageSummary, Warning, WarningCode};

use super::distinct;
use super::stage::main_rate;
use super::stages::{LabelledStage, level};
use crate::document::{Block, Column, Span, TableBuilder, Tone, section};
use crate::numbers::{ms, number, percent, range};

/// The curves of a run beyond this many get no sentence.
const MAX_CURVES: usize = 6;

/// `value` in the unit of `verdict`.
pub fn in_unit(verdict: &SloVerdict, value: f64) -> String {
    if verdict.unit == "share" { percent(value) } else { ms(value) }
}

/// Such as `TTFT p95`, with the class if the target is a class's own.
pub fn label(verdict: &SloVerdict) -> String {
    let figure =
        verdict.figure.replace("_from_due", "").parse().map_or(verdict.figure.clone(), Figure::label);
    verdict.class.as_ref().map_or(figure.clone(), |class| format!("{figure} of {class}"))
}

/// What was measured. Where failures decided the verdict, it is the figure of the requests that succeeded.
fn measured(verdict: &SloVerdict) -> Option<Span> {
    let by_failures = verdict.missed_by == Some(MissCause::Failures) && verdict.unit == "ms";
    let value =
        if by_failures { verdict.value_of_successes } else { verdict.value.or(verdict.value_of_successes) };
    Some(if verdict.met || by_failures { Tone::Plain } else { Tone::Bad }.of(in_unit(verdict, value?)))
}

/// Why a target was missed, in a few words. `failed` is the share of requests that failed.
fn cause(verdict: &SloVerdict, failed: Option<f64>) -> String {
    match verdict.missed_by {
        Some(MissCause::Failures) if verdict.class.is_none() => {
            format!("{} failed", percent(failed.unwrap_or(0.0)))
        }
        Some(MissCause::Failures) => format!("failures in {}", verdict.class.as_deref().unwrap_or_default()),
        Some(MissCause::Unfinished) => "requests hung".into(),
        Some(MissCause::NotMeasured) => format!("no {}", label(verdict)),
        Some(MissCause::Latency) | None => label(verdict),
    }
}

/// `met`, or `missed` with the first cause.
pub fn slo_verdict(slo: &SloSummary, failed: Option<f64>) -> Span {
    match slo.targets.iter().find(|verdict| !verdict.met) {
        _ if slo.met => Tone::Good.of("met"),
        Some(missed) => Tone::Bad.of(format!("missed: {}", cause(missed, failed))),
        None => match failed.filter(|&share| share > 0.0) {
            Some(share) => Tone::Bad.of(format!("missed: {} failed", percent(share))),
            None => Tone::Bad.of("missed"),
        },
    }
}

/// A stage's verdict, with what a search made of it.
pub fn verdict(stage: &StageSummary) -> Option<Span> {
    let slo = stage.slo.as_ref()?;
    let plain = slo_verdict(slo, stage.error_rate);
    Some(match stage.trial {
        Some(trial) if trial.client_bound => Tone::Warn.of("client too slow"),
        Some(trial) if trial.outweighed => {
            Tone::Faint.of(format!("{} ‡", if slo.met { "met" } else { "missed" }))
        }
        Some(trial) if trial.queue_grew && slo.targets.iter().all(|it| it.met) => {
            Tone::Bad.of("missed: queue grew")
        }
        _ => plain,
    })
}

/// Adds a column for each target that any of `items` has.
pub fn target_columns<'a, T>(
    mut table: TableBuilder<'a, T>,
    items: &[T],
    slo_of: impl Fn(&T) -> Option<&SloSummary>,
) -> TableBuilder<'a, T> {
    let all = || items.iter().filter_map(&slo_of).flat_map(|slo| &slo.targets);
    for target in distinct(all().map(|verdict| &verdict.target)) {
        let Some(first) = all().find(|verdict| verdict.target == *target) else { continue };
        let column = Column::figure(&label(first), &format!("< {}", in_unit(first, first.limit)));
        table = table
            .column(column, |item| measured(slo_of(item)?.targets.iter().find(|it| it.target == *target)?));
    }
    table
}

/// A table of the targets, if there is only one stage. Several stages have their verdicts in the overview.
pub fn targets(stages: &[LabelledStage]) -> Vec<Block> {
    let [LabelledStage { stage, .. }] = stages else { return vec![] };
    let Some(slo) = &stage.slo else { return vec![] };
    let outcome = |verdict: &SloVerdict| match verdict.missed_by {
        _ if verdict.met => Tone::Good.of("met"),
        Some(MissCause::Latency) | None => Tone::Bad.of("missed"),
        Some(_) => Tone::Bad.of(format!("missed: {}", cause(verdict, stage.error_rate))),
    };
    let table = TableBuilder::new(&slo.targets)
        .column(Column::label("Target"), |verdict| Some(verdict.target.clone()))
        .column(Column::figure("", "measured"), measured)
        .column(Column::figure("", "95% interval").drop_order(2), |verdict| {
            let bounds = verdict.interval?;
            Some(range(&in_unit(verdict, bounds.low), &in_unit(verdict, bounds.high)))
        })
        .column(Column::figure("", "requests within").drop_order(1), |verdict| verdict.within.map(percent))
        .column(Column::figure("", "verdict"), |verdict| Some(outcome(verdict)));
    let goodput = stage.goodput_per_s.zip(slo.good_share).map(|(rate, share)| {
        Block::text(format!(
            "Goodput: {} requests/s. {} of requests met every limit.",
            number(rate),
            percent(share)
        ))
    });
    let from_due = slo.targets.iter().any(|verdict| verdict.figure.contains("from_due"));
    let from_due =
        from_due.then(|| Block::aside("Latencies are judged from the time that each request was due."));
    let misses = (stage.requests.failed > 0).then(|| Block::aside("Failed requests count as misses."));
    section("Targets", [Some(table.block()), goodput, from_due, misses].into_iter().flatten())
}

/// The rate of a stage's output, or of its requests where nothing else is counted, with the unit.
pub fn throughput(stage: &StageSummary) -> Option<(f64, &'static str)> {
    let output =
        main_rate(stage).filter(|(key, ..)| *key != "input_tokens_per_s").map(|(_, unit, rate)| (rate, unit));
    output.or(stage.requests_per_s.map(|rate| (rate, "requests/s"))).filter(|_| stage.requests.ok > 0)
}

/// Of `stages`, the one with the most throughput. Where they have targets, it and its repeats must have met them.
pub fn best_stage<'a, 'b>(stages: &[&'a LabelledStage<'b>]) -> Option<&'a LabelledStage<'b>> {
    let missed = stages.iter().filter(|it| it.stage.slo.as_ref().is_some_and(|slo| !slo.met));
    let missed: BTreeSet<_> = missed.map(|it| (it.curve(), it.load())).collect();
    let counts = |it: &&&LabelledStage| !missed.contains(&(it.curve(), it.load()));
    let rated =
        stages.iter().filter(counts).filter_map(|&labelled| Some((labelled, throughput(labelled.stage)?.0)));
    rated.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(labelled, _)| labelled)
}

/// The best load within the targets, of each curve that has targets and several loads.
pub fn best_of_each_curve<'a, 'b>(stages: &'a [LabelledStage<'b>]) -> Vec<&'a LabelledStage<'b>> {
    curves(stages)
        .into_values()
        .filter(|curve| curve.len() > 1)
        .filter_map(|curve| best_stage(&curve))
        .collect()
}

/// The stages that have targets, by the name of their curve.
fn curves<'a, 'b>(stages: &'a [LabelledStage<'b>]) -> BTreeMap<String, Vec<&'a LabelledStage<'b>>> {
    let mut curves = BTreeMap::<_, Vec<_>>::new();
    for labelled in stages.iter().filter(|labelled| labelled.stage.slo.is_some()) {
        curves.entry(labelled.curve()).or_default().push(labelled);
    }
    curves
}

/// A sentence on the first target that `stage` missed.
fn miss(stage: &StageSummary) -> Option<String> {
    let verdict = stage.slo.as_ref()?.targets.iter().find(|verdict| !verdict.met)?;
    Some(match (verdict.missed_by, verdict.value.or(verdict.value_of_successes)) {
        (Some(MissCause::Latency) | None, Some(value)) => {
            format!(
                "{} is {}, against {}",
                label(verdict),
                in_unit(verdict, value),
                in_unit(verdict, verdict.limit)
            )
        }
        (Some(MissCause::Failures), _) => {
            format!("{} is missed because {}", verdict.target, cause(verdict, stage.error_rate))
        }
        _ => format!("{} was not measured", label(verdict)),
    })
}

fn burst_hint(stage: &StageSummary) -> &'static str {
    let is_burst =
        |warning: &Warning| warning.code == WarningCode::OpeningBurst && warning.level == Level::Warning;
    if stage.warnings.iter().any(is_burst) {
        " That may be only its opening burst; try --ramp-up."
    } else {
        ""
    }
}

/// For each curve of one run, the best load that meets its targets, or the verdict of its only load.
pub fn best_loads(stages: &[LabelledStage]) -> Vec<Block> {
    let of_curve = |(curve, own): (String, Vec<&LabelledStage>)| {
        let name = if curve.is_empty() { curve } else { format!(" ({curve})") };
        let has_loads = distinct(own.iter().map(|it| it.load())).len() > 1;
        let best = best_stage(&own);
        let is_heavier = |it: &&&LabelledStage| best.is_none_or(|best| level(it.stage) > level(best.stage));
        let missed = own.iter().filter(is_heavier).filter_map(|it| Some((*it, miss(it.stage)?)));
        let missed =
            missed.min_by(|a, b| level(a.0.stage).unwrap_or(0.0).total_cmp(&level(b.0.stage).unwrap_or(0.0)));
        let next = missed
            .map(|(labelled, why)| format!("At {}, {why}.{}", labelled.load(), burst_hint(labelled.stage)));
        let gives = best
            .and_then(|best| throughput(best.stage))
            .map(|(rate, unit)| format!("It gives {} {unit}.", number(rate)));
        let lead = match (best, has_loads) {
            (Some(best), true) => {
                Tone::Good.of(format!("Best load within the targets{name}: {}.", best.load()))
            }
            (Some(best), false) => Tone::Good.of(format!("The targets are met{name} at {}.", best.load())),
            (None, true) => Tone::Bad.of(format!("No load meets the targets{name}.")),
            (None, false) => Tone::Bad.of(format!("The targets are missed{name}.")),
        };
        let text = gives.into_iter().chain(next).collect::<Vec<_>>().join(" ");
        (!text.is_empty()).then(|| Block::item(lead, text))
    };
    curves(stages).into_iter().take(MAX_CURVES).filter_map(of_curve).collect()
}
