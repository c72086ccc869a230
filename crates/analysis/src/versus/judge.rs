//! From the changes in an arm's figures to one verdict.

use record::{RunInfo, VersusInfo};

use super::paired::Paired;
use super::replies::agreement;
use super::stage::ArmStage;
use super::stopping::Look;
use crate::Figure;
use crate::compare::difference::difference;
use crate::compare::gates::{Thresholds, gates_for, parse_gate, shown_figures};
use crate::compare::judge::judge_change;
use crate::summary::{ArmComparison, ArmVerdict, Change, Verdict};

/// The rules by which one run's arms are compared.
pub(super) struct Rules<'a> {
    pub info: &'a RunInfo,
    named_gates: Vec<Figure>,
    pub thresholds: Thresholds,
    /// How many arms, at how many loads, are compared with the baseline. They share the rate of false alarms.
    comparisons: usize,
}

impl<'a> Rules<'a> {
    pub fn new(info: &'a RunInfo, versus: &VersusInfo) -> Self {
        let arms = versus.arms.iter().filter(|arm| arm.skipped.is_none()).count();
        Self {
            info,
            named_gates: versus.gates.iter().filter_map(|gate| parse_gate(gate).ok()).collect(),
            thresholds: versus.thresholds.parse().unwrap_or_default(),
            comparisons: arms.saturating_sub(1).max(1) * versus.loads.max(1) as usize,
        }
    }

    /// Whether a worse arm fails the run.
    pub fn has_named_gates(&self) -> bool {
        !self.named_gates.is_empty()
    }

    fn gates(&self, base: ArmStage, new: ArmStage) -> Vec<Figure> {
        gates_for(&self.named_gates, |figure| base.value(figure).and(new.value(figure)).is_some())
    }

    /// The Bonferroni correction, over all gates and comparisons.
    fn alpha(&self, gates: &[Figure], look: Look) -> f64 {
        look.alpha() / (gates.len() * self.comparisons) as f64
    }

    pub fn compare(&self, base: ArmStage, new: ArmStage, look: Look) -> ArmComparison {
        let (paired, gates) = (Paired::new(base, new, self.info), self.gates(base, new));
        let change = |figure| {
            let difference = paired.difference(figure, self.alpha(&gates, look));
            judge_change(figure, difference, gates.contains(&figure), self.thresholds.of(figure))
        };
        let changes: Vec<_> = shown_figures(&gates)
            .map(change)
            .filter(|change| change.gated || change.verdict != Verdict::Unknown)
            .collect();
        let verdict = match [base, new].map(|side| side.summary.requests.ok > 0) {
            _ if !base.was_measured() || !new.was_measured() => ArmVerdict::Inconclusive,
            [true, false] => ArmVerdict::Worse,
            [false, true] => ArmVerdict::Better,
            [false, false] => ArmVerdict::Inconclusive,
            [true, true] => self.verdict(&changes),
        };
        ArmComparison {
            arm: new.name().into(),
            load: new.summary.load.label.clone(),
            stage: new.summary.index,
            baseline_stage: base.summary.index,
            verdict,
            changes,
            pairs: paired.pairs().count() as u64,
            blocks: paired.rounds() as u32,
            agreement: agreement(base, new, self.info),
        }
    }

    /// The change in one figure. Stages that did not take turns with each other are compared as wholes.
    pub fn change(&self, base: ArmStage, new: ArmStage, figure: Figure, look: Option<Look>) -> Change {
        let alpha = self.alpha(&self.gates(base, new), look.unwrap_or(Look::Only));
        let difference = match look {
            Some(_) => Paired::new(base, new, self.info).difference(figure, alpha),
            None => difference(&base.as_side(), &new.as_side(), figure, alpha),
        };
        judge_change(figure, difference, true, self.thresholds.of(figure))
    }

    fn verdict(&self, changes: &[Change]) -> ArmVerdict {
        let gated = || changes.iter().filter(|change| change.gated);
        let any = |verdict, prefix: &str| {
            gated().any(|change| change.figure.starts_with(prefix) && change.is_clearly(verdict))
        };
        // Some figures may be better and others worse. Failures then count first, and the whole wait next. A gate that
        // the user named is not made up for by another.
        let deciding: &[&str] = match (any(Verdict::Worse, ""), any(Verdict::Better, "")) {
            (true, true) if !self.has_named_gates() => &["error_rate", "e2e_ms"],
            (false, false) if gated().all(Change::is_within_threshold) => return ArmVerdict::Same,
            _ => &[""],
        };
        let of_figures = |prefix: &&str| {
            let worse = any(Verdict::Worse, prefix).then_some(ArmVerdict::Worse);
            worse.or(any(Verdict::Better, prefix).then_some(ArmVerdict::Better))
        };
        deciding.iter().find_map(of_figures).unwrap_or(ArmVerdict::Inconclusive)
    }
}
