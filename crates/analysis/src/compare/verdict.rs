//! From two sides' runs to a verdict for each figure.

use record::Stop;

use super::difference::{Difference, difference, noise_source};
use super::matching::{Match, Run, Stage, caveats, joined, matches};
use super::{Change, Comparison, Noise, StageComparison, Verdict};
use crate::estimates::COMPARABLE_PERCENTILES;
use crate::noise::ALPHA;
use crate::{Figure, Metric, Statistic};

const MEDIAN: Statistic = Statistic::Percentile(50.0);
const TAIL: Statistic = Statistic::Percentile(99.0);

/// A latency that has doubled and grown by this much more may not pass merely for lack of data.
const FAR_SLOWER_MS: f64 = 50.0;

/// The figures that can fail a comparison unless `--gate` names others.
pub const DEFAULT_GATES: [Figure; 5] = [
    Figure::Latency(Metric::Ttft, MEDIAN),
    Figure::Latency(Metric::Tpot, MEDIAN),
    Figure::Latency(Metric::E2e, MEDIAN),
    Figure::OutputTokensPerS,
    Figure::ErrorRate,
];

/// Shown where they can be judged, gated or not.
const ALSO_SHOWN: [Figure; 7] = [
    Figure::RequestsPerS,
    Figure::Goodput,
    Figure::Latency(Metric::Ttft, TAIL),
    Figure::Latency(Metric::Tpot, TAIL),
    Figure::Latency(Metric::E2e, TAIL),
    Figure::Latency(Metric::ToolCall, MEDIAN),
    Figure::SessionTime(MEDIAN),
];

/// What counts as a regression.
#[derive(Debug, Clone)]
pub struct Options {
    /// The figures that can fail the comparison; the default ones if empty.
    pub gates: Vec<Figure>,
    /// The smallest relative change that counts, from 0 to 1.
    pub threshold: f64,
}

/// The two sides have no stage to compare.
#[derive(Debug, thiserror::Error)]
#[error("the runs have no stage in common; run both with the same load\n  base: {base}\n  new:  {new}")]
pub struct NoMatch {
    base: String,
    new: String,
}

/// Reads a figure as `--gate` spells it. A latency alone means its median.
pub fn parse_gate(text: &str) -> Result<Figure, String> {
    let figure = text.parse().or_else(|error| format!("{}.p50", text.trim()).parse().map_err(|_| error))?;
    match figure {
        Figure::Latency(_, Statistic::Percentile(percent))
        | Figure::SessionTime(Statistic::Percentile(percent))
            if !COMPARABLE_PERCENTILES.contains(&percent) =>
        {
            Err("a gate takes the mean, p50, p90, p95 or p99".into())
        }
        figure => Ok(figure),
    }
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
    Ok(Comparison {
        base: names(base),
        new: names(new),
        threshold: options.threshold,
        regressed: stages.iter().flat_map(|stage| &stage.changes).any(|change| change.regression),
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

/// The gates for one stage. Default gates that it has no figure for are left out: embeddings, say, have no TTFT.
fn gates_of(matched: &Match, options: &Options) -> Vec<Figure> {
    let has =
        |figure| matched.base.iter().chain(&matched.new).any(|stage| stage.estimates.get(figure).is_some());
    let mut gates = options.gates.clone();
    if gates.is_empty() {
        let fitted = DEFAULT_GATES.map(|figure| match figure {
            Figure::OutputTokensPerS if !has(figure) => Figure::RequestsPerS,
            figure => figure,
        });
        gates.extend(fitted.into_iter().filter(|&figure| figure == Figure::ErrorRate || has(figure)));
    }
    gates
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
    for &figure in gates.iter().chain(&DEFAULT_GATES).chain(&ALSO_SHOWN) {
        let mut change = judge_change(
            figure,
            difference(matched, figure, alpha),
            gates.contains(&figure),
            options.threshold,
        );
        if figure == Figure::ErrorRate && stopped_serving(matched) {
            change = Change { verdict: Verdict::Worse, gated: true, regression: true, ..change };
        }
        let shown = change.gated || change.verdict != Verdict::Unknown;
        if shown && changes.iter().all(|known| known.figure != change.figure) {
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

fn judge_change(
    figure: Figure,
    Difference { base, new, change, interval }: Difference,
    gated: bool,
    threshold: f64,
) -> Change {
    let more_is_worse = matches!(figure, Figure::Latency(..) | Figure::SessionTime(_) | Figure::ErrorRate);
    let verdict = match interval {
        None => Verdict::Unknown,
        Some(interval) if interval.low <= 0.0 && interval.high >= 0.0 => Verdict::NoClearChange,
        Some(interval) if (interval.low > 0.0) == more_is_worse => Verdict::Worse,
        Some(_) => Verdict::Better,
    };
    let large = base.zip(new).is_some_and(|(base, new)| (new - base).abs() > base * threshold);
    Change {
        figure: figure.to_string(),
        label: figure.label(),
        unit: figure.unit(),
        base,
        new,
        change,
        interval,
        verdict,
        gated,
        regression: gated && large && verdict == Verdict::Worse,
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
