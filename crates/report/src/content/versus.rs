//! The answer of a `versus` run: which arm is best and what each costs, and then each arm against the baseline.

use analysis::compare::{Change, Verdict};
use analysis::summary::{ArmComparison, ArmVerdict, RankingOutcome, Versus};
use analysis::{Level, StageSummary, Summary, WarningCode};
use record::ArmOrder;

use super::{changes, distinct};
use crate::document::{Block, Column, Span, TableBuilder, Tone};
use crate::numbers::{count, money, number, percent, plural};

/// More comparisons than this get a row each, in place of a table each.
const MAX_FULL_TABLES: usize = 2;
/// Warnings that an arm may be fast for the wrong reason.
const DOUBTS: [WarningCode; 2] = [WarningCode::ShorterReplies, WarningCode::RepeatingReplies];

fn stage(summary: &Summary, index: Option<u32>) -> Option<&StageSummary> {
    summary.stages.iter().find(|stage| Some(stage.index) == index)
}

fn has_several_loads(summary: &Summary) -> bool {
    distinct(summary.stages.iter().map(|stage| &stage.arm)).len() < summary.stages.len()
}

/// A stage's arm, with its load where the run has several.
fn arm_at_load(summary: &Summary, stage: &StageSummary) -> String {
    let arm = stage.arm.as_deref().unwrap_or_default();
    if has_several_loads(summary) { format!("{arm} at {}", stage.load.in_words()) } else { arm.into() }
}

/// The opening sentences. Nothing for a run without arms.
pub fn best_arm(summary: &Summary) -> Vec<Block> {
    let Some(versus) = &summary.versus else { return vec![] };
    let (lead, text) = answer(summary, versus);
    let doubts = summary.warnings.iter().filter(|it| it.level == Level::Warning && DOUBTS.contains(&it.code));
    let doubts = doubts.map(|warning| Block::item(Tone::Warn.of("But:"), &warning.message));
    [Block::item(lead, text)].into_iter().chain(doubts).chain(costs(summary, versus)).collect()
}

fn answer(summary: &Summary, versus: &Versus) -> (Span, String) {
    let ranking = &versus.ranking;
    let [leader, rival] = [ranking.stage, ranking.rival_stage]
        .map(|index| stage(summary, index).map(|stage| arm_at_load(summary, stage)).unwrap_or_default());
    let lead = ranking.lead.as_ref();
    let figure = lead.map_or("", |lead| match lead.unit.as_str() {
        "ms" => "mean end-to-end time",
        "share" => "error rate",
        _ => "throughput within the targets",
    });
    let size = lead.and_then(changes::size).unwrap_or_default();
    let sureness = match lead.and_then(changes::interval) {
        Some(interval) => format!("with 95% confidence, {interval}"),
        None => "too few requests to say how sure that is".into(),
    };
    let gap = format!("{figure} is {size} against {rival} ({sureness})");
    let rate = stage(summary, ranking.stage).and_then(super::targets::throughput);
    let gives = rate.map(|(rate, unit)| format!(" It gives {} {unit}.", number(rate))).unwrap_or_default();
    let (best, no_winner) = (Tone::Good.of(format!("Best: {leader}.")), Tone::Warn.of("No winner."));
    match ranking.outcome {
        RankingOutcome::Clear => (best, format!("Its {gap}.{gives}")),
        RankingOutcome::OnlyOneWithinTargets => (best, format!("No other arm met the targets.{gives}")),
        RankingOutcome::Tied => {
            let threshold = percent(lead.map_or(versus.threshold, |lead| lead.threshold));
            (
                Tone::Strong.of("A tie."),
                format!("{leader} and {rival} are within {threshold} in {figure} ({sureness})."),
            )
        }
        RankingOutcome::Unclear => (
            Tone::Warn.of("No clear winner."),
            format!("For {leader}, the {gap}. More time or requests would narrow that."),
        ),
        RankingOutcome::DependsOnLoad => (
            no_winner,
            "Different arms lead at different loads. With --slo, the targets choose among them.".into(),
        ),
        RankingOutcome::NoneWithinTargets => (no_winner, "No arm met the targets.".into()),
        RankingOutcome::TooFewArms => (no_winner, "Fewer than two arms were measured.".into()),
    }
}

/// Each arm's cost at the load where it did the most, within the targets if it met them at all.
fn costs(summary: &Summary, versus: &Versus) -> Option<Block> {
    let merit = |stage: &&StageSummary| {
        let met = stage.slo.as_ref().is_some_and(|slo| slo.met);
        (Some(stage.index) == versus.ranking.stage, met, stage.requests_per_s.unwrap_or(0.0).to_bits())
    };
    let of_arm = |arm: &Option<String>| {
        let stage = summary.stages.iter().filter(|stage| stage.arm == *arm).max_by_key(merit)?;
        Some(format!("{} on {}", money(stage.cost?.per_million_tokens?), arm_at_load(summary, stage)))
    };
    let costs: Vec<_> =
        distinct(summary.stages.iter().map(|stage| &stage.arm)).into_iter().filter_map(of_arm).collect();
    let text = format!("{}. Input and output tokens count alike.", costs.join("; "));
    (!costs.is_empty()).then(|| Block::item(Tone::Strong.of("A million tokens cost:"), text))
}

/// Each arm against the baseline, and how that was measured. Nothing for a run without arms.
pub fn arm_comparisons(summary: &Summary) -> Vec<Block> {
    let Some(versus) = &summary.versus else { return vec![] };
    let arms: Vec<_> = versus.arms.iter().filter(|arm| arm.blocks > 0).collect();
    let mut blocks = match arms.len() {
        0 => return vec![],
        1..=MAX_FULL_TABLES => arms.iter().flat_map(|arm| full_table(summary, versus, arm)).collect(),
        _ => vec![Block::heading(format!("Against {}", versus.baseline)), short_table(summary, &arms)],
    };
    blocks.push(Block::aside(method(versus, &arms)));
    blocks
}

fn change_verdict(change: &Change) -> Span {
    match change.verdict {
        verdict @ (Verdict::Better | Verdict::Worse) if change.is_clearly(verdict) => {
            changes::tone(verdict).of(verdict.as_str())
        }
        _ if change.is_within_threshold() => Tone::Faint.of("same"),
        _ => Tone::Faint.of("inconclusive"),
    }
}

fn verdict(arm: &ArmComparison) -> Span {
    let has = |verdict| arm.changes.iter().any(|change| change.gated && change.is_clearly(verdict));
    match arm.verdict {
        ArmVerdict::Better => Tone::Good.of("better"),
        ArmVerdict::Worse => Tone::Warn.of("worse"),
        ArmVerdict::Inconclusive if has(Verdict::Better) && has(Verdict::Worse) => "a trade-off".into(),
        verdict => verdict.as_str().into(),
    }
}

fn full_table(summary: &Summary, versus: &Versus, arm: &ArmComparison) -> Vec<Block> {
    let name = stage(summary, Some(arm.stage)).map(|stage| arm_at_load(summary, stage)).unwrap_or_default();
    let agreement = arm.agreement.map(|agreement| {
        Block::text(format!(
            "Of {} pairs of replies, {} are identical and {} start with the same words.",
            count(agreement.replies),
            percent(agreement.identical),
            percent(agreement.same_opening)
        ))
    });
    let heading = Block::heading(format!("{name} against {}: {}", versus.baseline, verdict(arm).text()));
    [heading, changes::table(&arm.changes, ["baseline", "this arm"], change_verdict)]
        .into_iter()
        .chain(agreement)
        .collect()
}

fn short_table(summary: &Summary, arms: &[&ArmComparison]) -> Block {
    let load = |arm: &&ArmComparison| Some(stage(summary, Some(arm.stage))?.load.in_words());
    let mut table = TableBuilder::new(arms)
        .column(Column::label("Arm"), |arm| Some(arm.arm.clone()))
        .column(Column::label("Load"), |arm| load(arm).filter(|_| has_several_loads(summary)))
        .column(Column::label("Verdict"), |arm| Some(verdict(arm)));
    // A column of error rates that are all zero says nothing.
    let shown = arms.iter().flat_map(|arm| &arm.changes).filter(|it| it.gated && it.change != Some(0.0));
    for label in distinct(shown.map(|change| &change.label)) {
        table = table.column(Column::figure("Change in", label), |arm| {
            let change = arm.changes.iter().find(|change| change.label == *label)?;
            Some(change_verdict(change).tone().of(changes::size(change)?))
        });
    }
    table
        .column(Column::figure("Replies", "identical").drop_order(1), |arm| {
            Some(percent(arm.agreement?.identical))
        })
        .block()
}

fn method(versus: &Versus, arms: &[&ArmComparison]) -> String {
    let blocks = arms.iter().map(|arm| u64::from(arm.blocks)).max().unwrap_or(0);
    let order = match versus.order {
        ArmOrder::Interleaved => format!("The arms took turns, in {} each", plural(blocks, "block")),
        ArmOrder::Together => format!("The arms ran at the same time, in {} each", plural(blocks, "block")),
        ArmOrder::Restarted => format!(
            "Servers that are started in turn cannot be interleaved, so each arm ran {}, in alternating order",
            plural(blocks, "time")
        ),
    };
    let changes = || arms.iter().flat_map(|arm| &arm.changes);
    let has_ungated = arms.len() <= MAX_FULL_TABLES && changes().any(|change| !change.gated);
    format!(
        "{order}{}. Changes are measured on pairs of the same request, and count only beyond both the noise and {}.{}",
        if versus.stopped_early { ", until the verdict was clear" } else { "" },
        changes::thresholds(versus.threshold, changes()),
        if has_ungated { " Figures marked † do not decide the verdict." } else { "" },
    )
}
