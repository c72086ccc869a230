//! A comparison: the verdict first, and then each figure's change with its interval.

use analysis::Comparison;
use analysis::compare::{Change, Verdict};

use super::distinct;
use crate::document::{Block, Column, Span, TableBuilder, Tone};
use crate::numbers::{ms, number, percent, plural, range};

/// `value` in the unit of `change`.
fn value(change: &Change, value: f64) -> String {
    match change.unit {
        "ms" => ms(value),
        "share" => percent(value),
        _ => number(value),
    }
}

/// A relative change in percent, or the change of a share in percentage points.
fn signed(change: &Change, by: f64) -> String {
    let unit = if change.unit == "share" { " pt" } else { "%" };
    match by * 100.0 {
        by if by.is_infinite() => format!("{}∞", if by < 0.0 { "-" } else { "+" }),
        by if by.abs() < 0.05 => format!("0.0{unit}"),
        by if by.abs() < 100.0 => format!("{by:+.1}{unit}"),
        by => format!("{by:+.0}{unit}"),
    }
}

fn verdict(change: &Change) -> Span {
    match change.verdict {
        _ if change.regression => Tone::Bad.of("REGRESSION"),
        Verdict::Better => Tone::Good.of("better"),
        Verdict::Worse => Tone::Warn.of("worse"),
        verdict => Tone::Faint.of(verdict.as_str()),
    }
}

fn headline(comparison: &Comparison) -> String {
    let all = || comparison.stages.iter().flat_map(|stage| &stage.changes);
    let worse = distinct(all().filter(|change| change.regression).map(|change| change.label.as_str()));
    if comparison.regressed {
        format!("Regression{}{}", if worse.is_empty() { "" } else { " in " }, worse.join(", "))
    } else if let Some(reason) = &comparison.undecided {
        format!("No verdict: {reason}")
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
        let label = |change: &Change| format!("{}{}", change.label, if change.gated { "" } else { " †" });
        let table = TableBuilder::new(&stage.changes)
            .column(Column::label(""), |change| Some(label(change)))
            .column(Column::figure("", "base"), |change| Some(value(change, change.base?)))
            .column(Column::figure("", "new"), |change| Some(value(change, change.new?)))
            .column(Column::figure("", "change"), |change| Some(signed(change, change.change?)))
            .column(Column::figure("", "interval").drop_order(1), |change| {
                let bounds = change.interval?;
                Some(range(&signed(change, bounds.low), &signed(change, bounds.high)))
            })
            .column(Column::label("verdict"), |change| Some(verdict(change)));
        blocks.extend([Block::heading(format!("{}{runs}", stage.label)), table.block()]);
    }
    let ungated = if any_ungated { " Figures marked † cannot fail the comparison." } else { "" };
    let threshold = percent(comparison.threshold);
    blocks
        .push(Block::aside(format!("A regression is worse beyond both the noise and {threshold}.{ungated}")));
    blocks.extend(
        distinct(&comparison.notes).into_iter().map(|note| Block::item(Tone::Warn.of("Note:"), note)),
    );
    blocks
}
