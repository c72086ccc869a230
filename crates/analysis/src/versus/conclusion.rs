//! Puts the answer of a `versus` run into its summary, with its warnings and failed gates.

use itertools::{Itertools, izip};
use record::{RunInfo, Stop, VersusInfo};

use super::judge::Rules;
use super::ranking::{Group, rank};
use super::replies;
use super::stage::ArmStage;
use super::stopping::Look;
use crate::analyzer::blocks::BlockLog;
use crate::summary::{ArmComparison, ArmVerdict, Gate, GateFailure, RankingOutcome, Versus};
use crate::{StageDetail, Summary, Warning, WarningCode};

/// `details` and `logs` are in the order of the summary's stages. A run without arms is left as it is.
pub(crate) fn conclude(summary: &mut Summary, details: &[StageDetail], logs: &[BlockLog], info: &RunInfo) {
    let Some(plan) = &info.versus else { return };
    let stages =
        izip!(&summary.stages, details, logs).map(|(stage, detail, log)| ArmStage::new(stage, detail, log));
    let (stages, rules) = (stages.collect_vec(), Rules::new(info, plan));
    let groups = groups(&stages, plan);
    let names = || plan.arms.iter().map(|arm| arm.name.as_str());
    let is_measured = |name: &&str| stages.iter().any(|stage| stage.name() == *name && stage.was_measured());
    let baseline = names().find(is_measured).or(names().next()).unwrap_or_default();

    let arms = groups.iter().flat_map(|group| against_baseline(group, baseline, &rules)).collect_vec();
    let ranking = rank(&groups, &rules);
    let has_best = matches!(ranking.outcome, RankingOutcome::Clear | RankingOutcome::OnlyOneWithinTargets);
    let best = stages.iter().find(|stage| has_best && Some(stage.summary.index) == ranking.stage);
    let of_replies = groups.iter().rev().flat_map(|group| replies::warnings(&group.stages, info));
    let warnings = of_replies.unique_by(|warning| warning.code).chain(few_blocks(&arms)).collect_vec();
    let failures = arms.iter().filter(|arm| rules.has_named_gates() && arm.verdict == ArmVerdict::Worse);
    let failures = failures.map(|arm| worse_arm(arm, baseline)).collect_vec();
    let versus = Versus {
        baseline: baseline.into(),
        best: best.map(|stage| stage.name().into()),
        arms,
        ranking,
        order: plan.order,
        threshold: rules.thresholds.general(),
        stopped_early: groups.iter().any(|group| group.look == Look::Early),
    };
    summary.warnings.extend(warnings);
    summary.failures.extend(failures);
    summary.versus = Some(versus);
}

/// Whether the arms of one load can be told apart, or are clearly alike, at an early look.
pub(crate) fn is_decided(stages: Vec<ArmStage>, info: &RunInfo) -> bool {
    let Some(plan) = &info.versus else { return false };
    let (rules, group) = (Rules::new(info, plan), Group { stages, look: Look::Early });
    let baseline = group.stages.first().map(ArmStage::name).unwrap_or_default();
    against_baseline(&group, baseline, &rules).iter().all(|arm| arm.verdict != ArmVerdict::Inconclusive)
        && group.stages.iter().all(is_clear_on_targets)
        && rank(&[group], &rules).outcome != RankingOutcome::Unclear
}

/// Whether more requests are unlikely to move a stage to the other side of a target.
fn is_clear_on_targets(stage: &ArmStage) -> bool {
    let Some(slo) = &stage.summary.slo else { return true };
    let bounds = || slo.targets.iter().map(|target| (target.interval, target.limit));
    match slo.met {
        true => bounds().all(|(interval, limit)| interval.is_some_and(|interval| interval.high <= limit)),
        false => bounds().any(|(interval, limit)| interval.is_some_and(|interval| interval.low > limit)),
    }
}

/// The first stage of each arm, then the second of each, and so on.
fn groups<'a>(stages: &[ArmStage<'a>], plan: &VersusInfo) -> Vec<Group<'a>> {
    let by_arm = stages.iter().copied().into_group_map_by(ArmStage::name);
    let loads = by_arm.values().map(Vec::len).max().unwrap_or(0);
    let group = |position: usize| {
        let stages =
            plan.arms.iter().filter_map(|arm| by_arm.get(&*arm.name)?.get(position).copied()).collect_vec();
        let look = match stages.iter().any(|stage| stage.summary.stop == Some(Stop::Decided)) {
            true => Look::Early,
            false if plan.sequential => Look::Last,
            false => Look::Only,
        };
        Group { stages, look }
    };
    (0..loads).map(group).collect()
}

fn against_baseline(group: &Group, baseline: &str, rules: &Rules) -> Vec<ArmComparison> {
    let Some(&base) = group.stages.iter().find(|stage| stage.name() == baseline) else { return Vec::new() };
    let others = group.stages.iter().filter(|stage| stage.name() != baseline);
    others.map(|&stage| rules.compare(base, stage, group.look)).collect()
}

fn few_blocks(arms: &[ArmComparison]) -> Option<Warning> {
    let arm = arms.iter().find(|arm| arm.blocks == 1)?;
    let message = format!(
        "At {} each arm ran only once, so the intervals leave out any drift between their turns.",
        arm.load
    );
    let remedy = "Raise --requests, --duration or --budget, or add --repeat 4.";
    Some(
        Warning::new(WarningCode::FewBlocks, message, remedy)
            .note_unless(arm.verdict != ArmVerdict::Inconclusive),
    )
}

fn worse_arm(arm: &ArmComparison, baseline: &str) -> GateFailure {
    let figures =
        arm.changes.iter().filter(|change| change.regression).map(|change| &change.label).join(", ");
    let how = if figures.is_empty() { ": no request succeeded".into() } else { format!(" in {figures}") };
    let message = format!("{} is worse than {baseline} at {}{how}", arm.arm, arm.load);
    GateFailure { gate: Gate::WorseArm, stage: Some(arm.stage), message }
}
