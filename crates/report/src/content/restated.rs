//! A run under another tool's formulas, with that tool's names.

use analysis::Stat;
use analysis::definitions::{Measure, RestatedStage, Restatement};

use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{count, ms, number};

fn stage(run: &str, stage: &RestatedStage) -> Vec<Block> {
    let cell = |pick: fn(Stat) -> f64| move |measure: &Measure| measure.ms.map(pick).map(ms);
    let table = TableBuilder::new(&stage.measures)
        .column(Column::label(""), |measure| Some(measure.name))
        .column(Column::figure("", "mean"), cell(|stat| stat.mean))
        .column(Column::figure("", "median"), cell(|stat| stat.p50))
        .column(Column::figure("", "p90").drop_order(1), cell(|stat| stat.p90))
        .column(Column::figure("", "p95").drop_order(2), cell(|stat| stat.p95))
        .column(Column::figure("", "p99"), cell(|stat| stat.p99));
    let rates = [
        (stage.output_tokens_per_s, "output tokens/s"),
        (stage.total_tokens_per_s, "total tokens/s"),
        (stage.requests_per_s, "requests/s"),
    ];
    let rates = rates.into_iter().filter_map(|(rate, unit)| Some(format!("{} {unit}", number(rate?))));
    let outcomes = format!("{} of {} succeeded", count(stage.requests.ok), count(stage.requests.planned));
    let totals = Block::text(rates.chain([outcomes]).collect::<Vec<_>>().join(" · "));
    let table = (stage.requests.ok > 0).then(|| table.block());
    section(format!("{run} · {} · {}", stage.model, stage.load.in_words()), table.into_iter().chain([totals]))
}

/// Named runs, all under the formulas of one tool.
pub fn restatement(runs: &[(&str, &Restatement)]) -> Vec<Block> {
    let Some((_, restatement)) = runs.first() else { return Vec::new() };
    let measures = restatement.stages.first().into_iter().flat_map(|stage| &stage.measures);
    let formulas =
        measures.map(|measure| Block::item(format!("{}:", measure.name), Tone::Faint.of(measure.formula)));
    let notes = restatement.notes.iter().map(|note| Block::item(Tone::Warn.of("Note:"), note));
    let mut blocks = vec![Block::heading(format!("Restated under the formulas of {}", restatement.tool))];
    blocks.extend(formulas);
    blocks.extend(runs.iter().flat_map(|(name, run)| run.stages.iter().flat_map(|one| stage(name, one))));
    blocks.extend(notes);
    blocks
}
