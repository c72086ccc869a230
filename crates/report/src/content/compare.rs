//! A comparison: the verdict first, and then each figure's change with its interval.

use analysis::Comparison;
use analysis::compare::{Change, Verdict};

use super::{changes, distinct};
use crate::document::{Block, Span, Tone};
use crate::numbers::plural;

fn verdict(change: &Change) -> Span {
    match change.verdict {
        _ if change.regression => Tone::Bad.of("REGRESSION"),
        Verdict::NoClearChange if change.inconclusive => Tone::Warn.of("inconclusive"),
        verdict => changes::tone(verdict).of(verdict.as_str()),
    }
}

fn headline(comparison: &Comparison) -> String {
    let all = || comparison.stages.iter().flat_map(|stage| &stage.changes);
    let worse = distinct(all().filter(|change| change.regression).map(|change| change.label.as_str()));
    let open = all().filter(|change| change.inconclusive && change.verdict != Verdict::Unknown);
    let open = distinct(open.map(|change| change.label.as_str()));
    if comparison.regressed {
        format!("Regression{}{}", if worse.is_empty() { "" } else { " in " }, worse.join(", "))
    } else if let Some(reason) = &comparison.undecided {
        format!("No verdict: {reason}")
    } else if !open.is_empty() {
        format!("Inconclusive: the noise leaves room for a regression in {}", open.join(", "))
    } else if all().any(|change| change.gated && change.verdict != Verdict::Unknown) {
        let unjudged = all().filter(|change| change.gated && change.verdict == Verdict::Unknown);
        match distinct(unjudged.map(|change| change.label.as_str()))[..] {
            [] => "No regression".into(),
            ref unjudged => {
                format!("No regression in what could be judged, which leaves out {}", unjudged.join(", "))
            }
        }
    } else {
        "No verdict: no gated figure could be compared".into()
    }
}

pub fn comparison(comparison: &Comparison) -> Vec<Block> {
    let sides = format!("Base: {}. New: {}.", comparison.base.join(", "), comparison.new.join(", "));
    let mut blocks = vec![Block::heading(headline(comparison)), Block::text(sides)];
    let mut any_ungated = false;
    for stage in &comparison.stages {
        let runs = format!(" ({} against {})", plural(stage.new_runs as u64, "run"), stage.base_runs);
        let runs = if stage.base_runs.max(stage.new_runs) > 1 { runs.as_str() } else { "" };
        any_ungated |= stage.changes.iter().any(|change| !change.gated);
        let table = changes::table(&stage.changes, ["base", "new"], verdict);
        blocks.extend([Block::heading(format!("{}{runs}", stage.label)), table]);
    }
    let ungated = if any_ungated { " Figures marked † cannot fail the comparison." } else { "" };
    let threshold =
        changes::thresholds(comparison.threshold, comparison.stages.iter().flat_map(|stage| &stage.changes));
    blocks
        .push(Block::aside(format!("A regression is worse beyond both the noise and {threshold}.{ungated}")));
    blocks.extend(
        distinct(&comparison.notes).into_iter().map(|note| Block::item(Tone::Warn.of("Note:"), note)),
    );
    blocks
}
