//! The sentences that open a report: what its reader came for.

use analysis::{Metric, Summary};

use super::stages::LabelledStage;
use super::targets::{best_loads, best_stage, throughput};
use super::{capacity, depth, distinct, steps, versus};
use crate::document::{Block, Tone};
use crate::numbers::{money, ms, number, percent, signed_percent};

/// The answer of one run, whose stages these are.
pub fn of_run(summary: &Summary, stages: &[LabelledStage]) -> Vec<Block> {
    if summary.capacity.is_some() {
        return capacity::answer(summary);
    }
    if summary.versus.is_some() {
        return versus::best_arm(summary);
    }
    let found =
        [best_loads(stages), knees(summary, stages), depth::answer(stages), steps::answer(stages)].concat();
    let has_loads = distinct(stages.iter().map(LabelledStage::load)).len() > 1;
    match stages {
        _ if !found.is_empty() => found,
        [only] => Vec::from_iter(pace_of_sessions(only)),
        _ => Vec::from_iter(most_throughput(stages).filter(|_| has_loads)),
    }
}

fn knees(summary: &Summary, stages: &[LabelledStage]) -> Vec<Block> {
    let knee = summary.knees().map(|knee| {
        let stage = stages.iter().find(|labelled| labelled.stage.index == knee.stage);
        let rate = stage.and_then(|labelled| throughput(labelled.stage));
        let unit = stage.map(|labelled| labelled.stage.load.unit).unwrap_or_default();
        let curve = stage.map(LabelledStage::curve).filter(|curve| !curve.is_empty());
        let curve = curve.map(|curve| format!(" ({curve})")).unwrap_or_default();
        let gives =
            rate.map(|(rate, unit)| format!("It gives {} {unit}. ", number(rate))).unwrap_or_default();
        let lead = Tone::Strong.of(format!("Knee{curve}: {}.", capacity::load(knee.by, unit, knee.value)));
        Block::item(lead, format!("{gives}More load buys little throughput for much latency."))
    });
    knee.collect()
}

/// Nothing for a stage of single requests.
fn pace_of_sessions(labelled: &LabelledStage) -> Option<Block> {
    let stage = labelled.stage;
    let (wait, whole) = stage.sessions.and(stage.ttft_ms.zip(stage.e2e_ms))?;
    let lead = format!("At {}, a step waits {} for its first token,", labelled.load(), ms(wait.p50));
    let cached = stage
        .prefix_hit_rate
        .reported
        .map(|share| format!(" {} of the prompt tokens were cached.", percent(share)));
    Some(Block::item(
        Tone::Strong.of(lead),
        format!("and takes {} in all (medians).{}", ms(whole.p50), cached.unwrap_or_default()),
    ))
}

fn most_throughput(stages: &[LabelledStage]) -> Option<Block> {
    let best = best_stage(&stages.iter().collect::<Vec<_>>())?;
    let (rate, unit) = throughput(best.stage)?;
    let metric = best.stage.first_wait();
    let what = match metric {
        Metric::Ttft => "the first token",
        Metric::FirstAudio => "the first audio",
        _ => "a request",
    };
    let wait = format!("{what} takes {}", ms(best.stage.stat(metric)?.p50));
    let lead = Tone::Strong.of(format!("Most throughput: {} {unit}.", number(rate)));
    Some(Block::item(lead, format!("That is at {}, where {wait} (median).", best.label())))
}

/// Which of several runs did the most, within its targets if it has any, and how the next compares.
pub fn of_overlay(stages: &[LabelledStage]) -> Vec<Block> {
    let best_of = |run| best_stage(&stages.iter().filter(|it| it.run_index == run).collect::<Vec<_>>());
    let best = distinct(stages.iter().map(|labelled| labelled.run_index)).into_iter().filter_map(best_of);
    let mut best: Vec<_> =
        best.filter_map(|labelled| Some((labelled, throughput(labelled.stage)?))).collect();
    best.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    let has_targets = stages.iter().any(|labelled| labelled.stage.slo.is_some());
    let Some(&(first, (rate, unit))) = best.first() else {
        return Vec::from_iter(
            has_targets.then(|| Block::item(Tone::Bad.of("No run met its targets"), "at any load.")),
        );
    };
    let within = if has_targets { " within the targets" } else { "" };
    let rival = best.get(1).filter(|(_, (_, other_unit))| *other_unit == unit);
    let against = rival.map(|(next, (other, _))| {
        format!(
            ", which is {} against {} at {}",
            signed_percent(rate / other - 1.0),
            next.run.name,
            next.load()
        )
    });
    let lead = Tone::Strong.of(format!("Most throughput{within}: {}.", first.run.name));
    let text =
        format!("It gives {} {unit} at {}{}.", number(rate), first.load(), against.unwrap_or_default());
    let cost = |(labelled, _): &(&LabelledStage, _)| {
        Some(format!("{} on {}", money(labelled.stage.cost?.per_million_tokens?), labelled.run.name))
    };
    let costs = best.iter().filter_map(cost).collect::<Vec<_>>().join("; ");
    let costs = (!costs.is_empty()).then(|| {
        Block::item(Tone::Strong.of("A million tokens cost:"), format!("{costs}, each at its best load."))
    });
    [Block::item(lead, text)].into_iter().chain(costs).collect()
}
