//! The columns of runs that are restated under another tool's formulas.

use analysis::definitions::{RestatedStage, Restatement};
use serde_json::{Value, json};

use super::grid::ColumnType::{Float, Int, Text};
use super::grid::{Column, Grid};
use crate::statistics::STATISTICS;

pub fn grid(runs: &[(&str, &Restatement)]) -> Grid {
    let cells = |name: &str, run: &Restatement, stage: &RestatedStage| {
        let totals = [
            ("run", Text, json!(name)),
            ("definitions", Text, json!(run.tool)),
            ("stage", Int, json!(stage.index)),
            ("model", Text, json!(stage.model)),
            ("load", Text, json!(stage.load.label)),
            ("requests_ok", Int, json!(stage.requests.ok)),
            ("requests_failed", Int, json!(stage.requests.failed)),
            ("duration_s", Float, json!(stage.duration_s)),
            ("requests_per_s", Float, json!(stage.requests_per_s)),
            ("output_tokens_per_s", Float, json!(stage.output_tokens_per_s)),
            ("total_tokens_per_s", Float, json!(stage.total_tokens_per_s)),
        ];
        let measures = stage.measures.iter().flat_map(|measure| {
            let stat = json!(measure.ms);
            STATISTICS.map(|statistic| {
                (Column::new(format!("{}_ms_{statistic}", measure.name), Float), stat[statistic].clone())
            })
        });
        let totals =
            totals.into_iter().map(|(name, column_type, value)| (Column::new(name, column_type), value));
        totals.chain(measures).unzip::<_, Value, Vec<_>, Vec<_>>()
    };
    let stages =
        runs.iter().flat_map(|(name, run)| run.stages.iter().map(move |stage| cells(name, run, stage)));
    // Every stage has the same measures, as one tool defines them all.
    let (mut columns, rows): (Vec<_>, _) = stages.unzip();
    Grid { columns: columns.pop().unwrap_or_default(), rows }
}
