//! Turns runs into rows with the columns of inference-benchmarker's `parse_results.py`, and such rows back into runs.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use analysis::StageSummary;
use serde_json::{Value, json};

use super::grid::ColumnType::{self, Float, Int, Text};
use super::grid::{Column, Grid, MAIN_TAGS};
use super::row::Row;
use crate::collected::Collected;
use crate::error::{Context, Error, Result};
use crate::export::benchmarker::{LATENCIES, result_from_summary};
use crate::json_value::number;
use crate::tools;

/// A table that has these is recognised as inference-benchmarker's.
pub const REQUIRED_COLUMNS: &[&str] = &["executor_type", "successful_requests", "failed_requests"];

/// A column that is copied from the JSON key of the same name.
struct KeyColumn {
    name: &'static str,
    column_type: ColumnType,
}

/// From the top level of a stage's result.
const RESULT_COLUMNS: [KeyColumn; 10] = [
    KeyColumn { name: "id", column_type: Text },
    KeyColumn { name: "executor_type", column_type: Text },
    KeyColumn { name: "total_requests", column_type: Int },
    KeyColumn { name: "total_tokens", column_type: Int },
    KeyColumn { name: "token_throughput_secs", column_type: Float },
    KeyColumn { name: "duration_ms", column_type: Int },
    KeyColumn { name: "failed_requests", column_type: Int },
    KeyColumn { name: "successful_requests", column_type: Int },
    KeyColumn { name: "request_rate", column_type: Float },
    KeyColumn { name: "total_tokens_sent", column_type: Int },
];
/// From the result's `config`.
const CONFIG_COLUMNS: [KeyColumn; 3] = [
    KeyColumn { name: "max_vus", column_type: Int },
    KeyColumn { name: "duration_secs", column_type: Int },
    KeyColumn { name: "rate", column_type: Float },
];
const LATENCY_STATISTICS: [&str; 8] = ["p50", "p60", "p70", "p80", "p90", "p95", "p99", "avg"];

/// A column that is copied from `result[latency][statistic]`.
struct LatencyColumn {
    latency: &'static str,
    statistic: &'static str,
}

impl LatencyColumn {
    fn all() -> impl Iterator<Item = Self> {
        LATENCIES
            .into_iter()
            .flat_map(|latency| LATENCY_STATISTICS.map(|statistic| Self { latency, statistic }))
    }

    fn name(&self) -> String {
        format!("{}_{}", self.latency, self.statistic)
    }
}

pub fn grid(runs: &[Collected]) -> Grid {
    let columns = (RESULT_COLUMNS.iter().chain(&CONFIG_COLUMNS))
        .map(|column| Column::new(column.name, column.column_type))
        .chain(LatencyColumn::all().map(|column| Column::new(column.name(), Float)))
        .chain(["model", "run_id"].into_iter().chain(MAIN_TAGS).map(|name| Column::new(name, Text)))
        .chain(["error_rate", "prompt_tokens", "decoded_tokens"].map(|name| Column::new(name, Float)));
    let mut rows = Vec::new();
    for run in runs {
        for (index, stage) in run.summary.stages.iter().enumerate() {
            let stored = run.benchmarker.as_ref().and_then(|results| results.get(index));
            let result = stored.cloned().unwrap_or_else(|| result_from_summary(run, stage));
            rows.push(row(run, stage, &result));
        }
    }
    Grid { columns: columns.collect(), rows }
}

/// One stage's values, in the order of the columns in `grid`.
fn row(run: &Collected, stage: &StageSummary, result: &Value) -> Vec<Value> {
    let ok = stage.requests.ok;
    let mean = |total: &str| json!(number(&result[total]).map(|total| total / ok as f64));
    let latency = |column: LatencyColumn| {
        if ok > 0 { result[column.latency][column.statistic].clone() } else { Value::Null }
    };
    (RESULT_COLUMNS.iter().map(|column| result[column.name].clone()))
        .chain(CONFIG_COLUMNS.iter().map(|column| result["config"][column.name].clone()))
        .chain(LatencyColumn::all().map(latency))
        .chain([json!(stage.model), json!(run.summary.run_id)])
        .chain(MAIN_TAGS.map(|tag| json!(run.tag(tag))))
        .chain([
            json!(stage.error_rate.map(|share| share * 100.0)),
            mean("total_tokens_sent"),
            mean("total_tokens"),
        ])
        .collect()
}

/// Rebuilds the tool's own documents from the rows, one for each model, run id and set of tags, and reads those.
pub fn runs(rows: &[Row], location: &Path) -> Result<Vec<Collected>> {
    let mut groups: Vec<(Value, Vec<Value>)> = Vec::new();
    let (mut group_indices, mut seen_results) = (HashMap::new(), HashSet::new());
    for row in rows {
        let cells = |columns: &[KeyColumn]| -> Result<Value> {
            columns
                .iter()
                .map(|column| Ok((column.name, row.get(column.name, column.column_type)?)))
                .collect()
        };
        let mut result = cells(&RESULT_COLUMNS)?;
        if result["executor_type"].is_null() {
            return Err(Error::new(&row.location, "has no `executor_type`"));
        }
        result["config"] = cells(&CONFIG_COLUMNS)?;
        for column in LatencyColumn::all() {
            result[column.latency][column.statistic] = row.get(&column.name(), Float)?;
        }
        let meta: Value = MAIN_TAGS.into_iter().map(|tag| (tag, row.tag(tag))).collect();
        let config = json!({"model_name": row.text("model"), "run_id": row.text("run_id"), "meta": meta});
        let index = *group_indices.entry(config.clone()).or_insert(groups.len());
        if index == groups.len() {
            groups.push((config, Vec::new()));
        }
        if seen_results.insert((index, result.to_string())) {
            groups[index].1.push(result);
        }
    }
    let runs = groups
        .into_iter()
        .filter_map(|(config, results)| tools::read(&json!({"config": config, "results": results})));
    runs.map(|run| {
        Ok(Collected {
            source: location.to_owned(),
            ..run.context(location, "has a row that cannot be used")?
        })
    })
    .collect()
}
