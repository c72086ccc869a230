//! The columns that inference-benchmarker's `parse_results.py` makes, and the way back from them.

use std::path::Path;

use analysis::StageSummary;
use serde_json::{Value, json};

use super::Kind::{self, Float, Int, Text};
use super::{MAIN_TAGS, Row, Table};
use crate::collect::Collected;
use crate::error::{At, Error, Result};
use crate::export::{self, BENCHMARKER_LATENCIES as LATENCIES};
use crate::tools::{self, number};

pub const NEEDED: &[&str] = &["executor_type", "successful_requests", "failed_requests"];

const TOTALS: [(&str, Kind); 10] = [
    ("id", Text),
    ("executor_type", Text),
    ("total_requests", Int),
    ("total_tokens", Int),
    ("token_throughput_secs", Float),
    ("duration_ms", Int),
    ("failed_requests", Int),
    ("successful_requests", Int),
    ("request_rate", Float),
    ("total_tokens_sent", Int),
];
const CONFIG: [(&str, Kind); 3] = [("max_vus", Int), ("duration_secs", Int), ("rate", Float)];
const FIGURES: [&str; 8] = ["p50", "p60", "p70", "p80", "p90", "p95", "p99", "avg"];

fn latency_columns() -> impl Iterator<Item = (String, &'static str, &'static str)> {
    LATENCIES
        .into_iter()
        .flat_map(|latency| FIGURES.map(|figure| (format!("{latency}_{figure}"), latency, figure)))
}

pub fn table(runs: &[Collected]) -> Table {
    let named = |(name, kind): (&str, Kind)| (name.to_owned(), kind);
    let columns = (TOTALS.into_iter().chain(CONFIG).map(named))
        .chain(latency_columns().map(|(name, ..)| (name, Float)))
        .chain(["model", "run_id"].into_iter().chain(MAIN_TAGS).map(|name| named((name, Text))))
        .chain(["error_rate", "prompt_tokens", "decoded_tokens"].map(|name| named((name, Float))));
    let mut rows = Vec::new();
    for run in runs {
        for (at, stage) in run.summary.stages.iter().enumerate() {
            let known = run.benchmarker.as_ref().and_then(|results| results.get(at));
            rows.push(row(
                run,
                stage,
                &known.cloned().unwrap_or_else(|| export::benchmarker_result(run, stage)),
            ));
        }
    }
    Table { columns: columns.collect(), rows }
}

fn row(run: &Collected, stage: &StageSummary, result: &Value) -> Vec<Value> {
    let ok = stage.requests.ok;
    let mean = |total: &str| json!(number(&result[total]).map(|total| total / ok as f64));
    let latency = |(_, latency, figure)| if ok > 0 { result[latency][figure].clone() } else { Value::Null };
    (TOTALS.iter().map(|(name, _)| result[name].clone()))
        .chain(CONFIG.iter().map(|(name, _)| result["config"][name].clone()))
        .chain(latency_columns().map(latency))
        .chain([json!(stage.model), json!(run.summary.run_id)])
        .chain(MAIN_TAGS.map(|tag| json!(run.tag(tag))))
        .chain([
            json!(stage.error_rate.map(|share| share * 100.0)),
            mean("total_tokens_sent"),
            mean("total_tokens"),
        ])
        .collect()
}

/// Puts the rows back into the tool's own documents, one for each model, run id and set of tags.
pub fn runs(rows: &[Row], location: &Path) -> Result<Vec<Collected>> {
    let mut groups: Vec<(Value, Vec<Value>)> = Vec::new();
    for row in rows {
        let cells = |columns: &[(&'static str, Kind)]| -> Result<Value> {
            columns.iter().map(|&(name, kind)| Ok((name, row.get(name, kind)?))).collect()
        };
        let mut result = cells(&TOTALS)?;
        if result["executor_type"].is_null() {
            return Err(Error::new(&row.place, "has no `executor_type`"));
        }
        result["config"] = cells(&CONFIG)?;
        for (name, latency, figure) in latency_columns() {
            result[latency][figure] = row.get(&name, Float)?;
        }
        let meta: Value = MAIN_TAGS.into_iter().map(|tag| (tag, row.tag(tag))).collect();
        let config = json!({"model_name": row.text("model"), "run_id": row.text("run_id"), "meta": meta});
        match groups.iter_mut().find(|(known, _)| *known == config) {
            Some((_, results)) if results.contains(&result) => {}
            Some((_, results)) => results.push(result),
            None => groups.push((config, vec![result])),
        }
    }
    let runs = groups
        .into_iter()
        .filter_map(|(config, results)| tools::read(&json!({"config": config, "results": results})));
    runs.map(|run| {
        Ok(Collected { source: location.to_owned(), ..run.at(location, "has a row that cannot be used")? })
    })
    .collect()
}
