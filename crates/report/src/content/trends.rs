//! What is said of figures over many runs: whether they shifted, and when.

use analysis::trend::{Trend, trends};

use super::distinct;
use crate::RunView;
use crate::document::{Block, Tone};
use crate::numbers::{ms, number, signed_percent};

pub fn of(runs: &[RunView]) -> Vec<Trend> {
    trends(runs.iter().map(|run| (run.started_ms, run.summary)))
}

/// A line for each shift, the latest first. Nothing where the runs make no trend.
pub fn shifts(trends: &[Trend], runs: &[RunView]) -> Vec<Block> {
    let Some(count) = trends.iter().map(|trend| trend.points.len()).max() else { return Vec::new() };
    let has_several = distinct(trends.iter().map(|trend| &trend.experiment)).len() > 1;
    let mut shifts: Vec<_> =
        trends.iter().flat_map(|trend| trend.shifts().map(move |it| (trend, it))).collect();
    shifts.sort_by_key(|(_, (first, ..))| std::cmp::Reverse(first.started_ms));
    let lead = match shifts.len() {
        0 => Tone::Good.of(format!("No figure has shifted over these {count} runs.")),
        1 => Tone::Strong.of(format!("One shift over these {count} runs.")),
        shifts => Tone::Strong.of(format!("{shifts} shifts over these {count} runs.")),
    };
    let items = shifts.into_iter().map(|(trend, (first, before, after))| {
        let amount = |value| match trend.figure.unit() {
            "ms" => ms(value),
            unit => format!("{} {unit}", number(value)),
        };
        let date = jiff::Timestamp::from_millisecond(first.started_ms)
            .unwrap_or_default()
            .strftime("%Y-%m-%d %H:%M UTC");
        let experiment = if has_several { format!(" ({})", trend.experiment) } else { String::new() };
        let text = format!(
            "{}{experiment} went from {} to {} ({}) with {}, at {date}.",
            trend.figure.label(),
            amount(before),
            amount(after),
            signed_percent(after / before - 1.0),
            runs[first.run].name,
        );
        Block::item(
            if trend.is_worse(before, after) { Tone::Bad.of("Worse:") } else { Tone::Good.of("Better:") },
            text,
        )
    });
    let aside = "A shift shows once two runs have it. `compare` judges a single new run.";
    [Block::text(lead)].into_iter().chain(items).chain([Block::aside(aside)]).collect()
}
