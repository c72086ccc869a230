//! The changes in figures between two sides, as `compare` and `versus` show them.

use analysis::compare::{Change, Verdict};

use crate::document::{Block, Column, Span, TableBuilder, Tone};
use crate::numbers::{money, ms, number, percent, range, signed_percent};

/// `value` in the unit of `change`.
fn value(change: &Change, value: f64) -> String {
    match change.unit.as_str() {
        "ms" => ms(value),
        "share" => percent(value),
        "cost" => money(value),
        _ => number(value),
    }
}

/// A relative change in percent, the change of a share in percentage points, or a difference in its own unit.
fn signed(change: &Change, by: f64) -> String {
    if change.difference.is_some() {
        return format!("{}{} {}", if by > 0.0 { "+" } else { "" }, number(by), change.unit);
    }
    if change.unit == "share" { signed_percent(by).replace('%', " pt") } else { signed_percent(by) }
}

/// How large the change is, with its sign.
pub fn size(change: &Change) -> Option<String> {
    Some(signed(change, change.difference.or(change.change)?))
}

pub fn interval(change: &Change) -> Option<String> {
    let bounds = change.difference_interval.or(change.interval)?;
    Some(range(&signed(change, bounds.low), &signed(change, bounds.high)))
}

/// A row for each change. `sides` are the titles of its two values.
pub fn table(changes: &[Change], sides: [&str; 2], verdict: fn(&Change) -> Span) -> Block {
    let label = |change: &Change| format!("{}{}", change.label, if change.gated { "" } else { " †" });
    TableBuilder::new(changes)
        .column(Column::label(""), |change| Some(label(change)))
        .column(Column::figure("", sides[0]), |change| Some(value(change, change.base?)))
        .column(Column::figure("", sides[1]), |change| Some(value(change, change.new?)))
        .column(Column::figure("", "change"), size)
        .column(Column::figure("", "interval").drop_order(1), interval)
        .column(Column::label("verdict"), |change| Some(verdict(change)))
        .block()
}

/// Such as `5%`, or `5% (TTFT p99: 20%)` where a figure has its own.
pub fn thresholds<'a>(general: f64, changes: impl Iterator<Item = &'a Change>) -> String {
    let own = changes.filter(|change| change.threshold != general);
    let own = super::distinct::distinct(
        own.map(|change| format!("{}: {}", change.label, percent(change.threshold))),
    );
    if own.is_empty() { percent(general) } else { format!("{} ({})", percent(general), own.join(", ")) }
}

pub fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Better => Tone::Good,
        Verdict::Worse => Tone::Warn,
        Verdict::NoClearChange | Verdict::Unknown => Tone::Faint,
    }
}
