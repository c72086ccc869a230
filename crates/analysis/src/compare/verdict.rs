//! From two sides' runs to a verdict for each figure.

use record::Stop;

use super::difference::{difference, noise_source};
use super::gates::{Thresholds, gates_for, shown_figures};
use super::judge::judge_change;
use super::matching::{Match, Run, Stage, caveats, differing_lengths, joined, matches};
use super::{Comparison, Noise, StageComparison};
use crate::Figure;
use crate::noise::ALPHA;
use crate::summary::{Change, Verdict};

/// A latency that has doubled and grown by this much more may not pass merely for lack of data.
const FAR_SLOWER_MS: f64 = 50.0;

/// What counts as a regression.
#[derive(Debug, Clone)]
pub struct Options {
    /// The figures that can fail the comparison; the default ones if empty.
    pub gates: Vec<Figure>,
    pub thresholds: Thresholds,
}

/// The two sides have no stage to compare.
#[derive(Debug, thiserror::Error)]
#[error("the runs have no stage in common; run both with the same load\n  base: {base}\n  new:  {new}")]
pub struct NoMatch {
    base: String,
    new: String,
}

/// Compares each stage of the `new` runs with the matching stage of the `base` runs.
pub fn compare(base: &[Run], new: &[Run], options: &Options) -> Result<Comparison, NoMatch> {
    let mut notes = caveats(base, new);
    let (paired, unpaired): (Vec<_>, Vec<_>) = matches(base, new, &mut notes)
        .into_iter()
        .partition(|matched| !matched.base.is_empty() && !matched.new.is_empty());
    let (only_base, only_new): (Vec<_>, Vec<_>) =
        unpaired.into_iter().partition(|matched| matched.new.is_empty());
    let [only_base, only_new] =
        [only_base, only_new].map(|side| joined(side.into_iter().map(|matched| matched.label)));
    if paired.is_empty() {
        return Err(NoMatch { base: only_base, new: only_new });
    }
    let cut_short = !only_base.is_empty() && new.iter().any(is_unfinished);
    for (side, labels) in [("base", only_base), ("new", only_new)] {
        notes.extend(
            (!labels.is_empty()).then(|| format!("Only on the {side} side, and not compared: {labels}.")),
        );
    }

    let gates: Vec<Vec<Figure>> = paired.iter().map(|matched| gates_of(matched, options)).collect();
    // The Bonferroni correction. Only the worse end of an interval can fail a gate, so the test is one-sided, and the
    // two-sided error rate is doubled.
    let alpha = 2.0 * ALPHA / gates.iter().map(Vec::len).sum::<usize>().max(1) as f64;
    let stages: Vec<_> = paired
        .iter()
        .zip(&gates)
        .map(|(matched, gates)| compare_stage(matched, gates, options, alpha))
        .collect();
    notes.extend(paired.iter().filter_map(differing_lengths));
    notes.extend(coverage_notes(&paired, &stages));
    let measured = |gate: &&Figure| {
        let has = |side: &[Stage]| {
            side.iter().any(|stage| **gate == Figure::ErrorRate || stage.estimates.get(**gate).is_some())
        };
        paired.iter().any(|matched| has(&matched.base) && has(&matched.new))
    };
    let unmeasured = options.gates.iter().find(|gate| !measured(gate));
    let undecided = (unmeasured.map(|gate| format!("{} was not measured on both sides", gate.label())))
        .or_else(|| stages.iter().find_map(|stage| unjudged_gate(stage, options)))
        .or_else(|| cut_short.then(|| "the new run ended before some of the base's stages".into()));
    let names = |side: &[Run]| side.iter().map(|run| run.name.to_owned()).collect();
    let changes = || stages.iter().flat_map(|stage| &stage.changes);
    let regressed = changes().any(|change| change.regression);
    Ok(Comparison {
        base: names(base),
        new: names(new),
        threshold: options.thresholds.general(),
        regressed,
        inconclusive: !regressed && changes().any(|change| change.inconclusive),
        undecided,
        stages,
        notes,
    })
}

/// Why `stage` is undecided, if a gate that needs a verdict has none. A gate that the user named always needs one. A
/// default gate needs one only if it probably hides a regression, or if no other gate has a verdict.
fn unjudged_gate(stage: &StageComparison, options: &Options) -> Option<String> {
    let (mut unjudged, judged): (Vec<_>, Vec<_>) = stage
        .changes
        .iter()
        .filter(|change| change.gated)
        .partition(|change| change.verdict == Verdict::Unknown);
    let is_needed = !options.gates.is_empty() || judged.is_empty();
    unjudged.retain(|change| match (change.base, change.new) {
        (Some(base), Some(new)) => is_needed || (change.unit == "ms" && new > 2.0 * base + FAR_SLOWER_MS),
        (Some(_), None) => true,
        (None, new) => is_needed && (new.is_some() || judged.is_empty()),
    });
    let change = unjudged.first()?;
    Some(match change.base.and(change.new) {
        Some(_) => format!("{} has too little data to judge {}", stage.label, change.label),
        None => format!("{} was not measured on both sides of {}", change.label, stage.label),
    })
}

fn gates_of(matched: &Match, options: &Options) -> Vec<Figure> {
    gates_for(&options.gates, |figure| {
        matched.base.iter().chain(&matched.new).any(|stage| stage.estimates.get(figure).is_some())
    })
}

fn is_unfinished(run: &Run) -> bool {
    let finished = |stop| matches!(stop, Some(Stop::Done | Stop::Decided));
    run.analysis.summary.stages.iter().any(|stage| stage.error.is_none() && !finished(stage.stop))
}

fn served(side: &[Stage]) -> bool {
    side.iter().any(|stage| stage.summary.requests.ok > 0)
}

/// Whether the base served requests and the new side served none. That is a regression whatever the gates are.
fn stopped_serving(matched: &Match) -> bool {
    let failed = |stage: &Stage| stage.summary.error.is_some() || stage.summary.requests.failed > 0;
    served(&matched.base) && !served(&matched.new) && matched.new.iter().any(failed)
}

fn compare_stage(matched: &Match, gates: &[Figure], options: &Options, alpha: f64) -> StageComparison {
    let mut changes: Vec<Change> = Vec::new();
    for figure in shown_figures(gates) {
        let mut change = judge_change(
            figure,
            difference(&matched.base, &matched.new, figure, alpha),
            gates.contains(&figure),
            options.thresholds.of(figure),
        );
        if figure == Figure::ErrorRate && stopped_serving(matched) {
            change = Change {
                verdict: Verdict::Worse,
                gated: true,
                regression: true,
                inconclusive: false,
                ..change
            };
        }
        if change.gated || change.verdict != Verdict::Unknown {
            changes.push(change);
        }
    }
    let (base_runs, new_runs) = (matched.base.len(), matched.new.len());
    StageComparison {
        label: matched.label.clone(),
        base_runs,
        new_runs,
        noise: noise_source(base_runs, new_runs),
        changes,
    }
}

/// Notes on what the verdict does not cover.
fn coverage_notes(paired: &[Match], stages: &[StageComparison]) -> Vec<String> {
    let mut notes = Vec::new();
    for (matched, stage) in paired.iter().zip(stages) {
        let unknown = stage.changes.iter().filter(|change| change.verdict == Verdict::Unknown);
        let (unbounded, missing): (Vec<_>, Vec<_>) =
            unknown.partition(|change| change.base.and(change.new).is_some());
        let labels =
            |changes: Vec<&Change>| changes.iter().map(|it| it.label.as_str()).collect::<Vec<_>>().join(", ");
        if stopped_serving(matched) {
            let error = matched.new.iter().find_map(|stage| stage.summary.error.as_deref());
            notes.push(format!(
                "{}: {} on the new side.",
                stage.label,
                error.unwrap_or("no request succeeded")
            ));
        } else if !missing.is_empty() {
            notes.push(format!("{}: not measured on both sides: {}.", stage.label, labels(missing)));
        }
        if !unbounded.is_empty() {
            let advice = "Send more requests, or use --repeat, which ITL always needs.";
            notes.push(format!("{}: too little data to judge {}. {advice}", stage.label, labels(unbounded)));
        }
    }
    if stages.iter().any(|stage| stage.noise == Noise::WithinRuns) {
        let note = "The intervals come from the noise within single runs, which leaves out run-to-run noise. \
                    Three runs a side, or --repeat 3, take that in.";
        notes.push(note.into());
    }
    notes
}
