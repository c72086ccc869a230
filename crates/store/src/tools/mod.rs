//! Other tools' results, mapped onto our keys by what they mean. One file for each tool.
//!
//! A figure that a tool does not write is NaN in a `Stat`, which every output shows as null.

mod aiperf;
mod guidellm;
mod inference_benchmarker;
mod lookalikes;
mod vllm;

use std::collections::BTreeMap;

use analysis::summary::{LoadSummary, Requests};
use analysis::{Metric, StageSummary, Stat};
pub use lookalikes::lookalike;
use record::Load;
use serde_json::Value;

use crate::collect::{Collected, Tool};

/// Why a document that a reader recognised cannot be used.
pub type Reading = Result<Collected, String>;

/// Each gives `None` for a document that is not its tool's.
const READERS: [fn(&Value) -> Option<Reading>; 4] =
    [inference_benchmarker::read, guidellm::read, aiperf::read, vllm::read];

pub fn read(document: &Value) -> Option<Reading> {
    let mut reading = READERS.iter().find_map(|read| read(document))?;
    if let Ok(Collected { summary, .. }) = &mut reading {
        summary.simulated =
            summary.tags.remove(crate::export::SIMULATED).is_some_and(|value| value == "true");
    }
    Some(reading)
}

/// Whether this is a line of AIPerf's per-request file, whose run is read from the summary beside it.
pub fn is_companion(document: &Value) -> bool {
    document["metadata"].get("request_start_ns").is_some()
}

/// A number, which `--metadata` and spreadsheets may have turned into text.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

pub fn whole(value: &Value) -> Option<u64> {
    let exact = |number: &f64| (0.0..1e18).contains(number) && number.fract() == 0.0;
    value.as_u64().or_else(|| number(value).filter(exact).map(|number| number as u64))
}

/// A string, number or truth value as text.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A count that every result of the tool has.
fn required(object: &Value, key: &str) -> Result<u64, String> {
    whole(&object[key]).ok_or_else(|| format!("`{key}` is missing or is not a count"))
}

fn tags(object: &Value) -> BTreeMap<String, String> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect()
}

pub const FIGURES: [&str; 8] = ["mean", "min", "p50", "p90", "p95", "p99", "max", "std"];

/// A distribution from whichever of `FIGURES` are known; `None` if none is.
pub fn stat(count: u64, figure: impl Fn(&str) -> Option<f64>) -> Option<Stat> {
    let figures = FIGURES.map(figure);
    let [mean, min, p50, p90, p95, p99, max, std] = figures.map(|figure| figure.unwrap_or(f64::NAN));
    figures.iter().any(Option::is_some).then_some(Stat { count, mean, min, p50, p90, p95, p99, max, std })
}

/// With a rate, a concurrency is only a cap on the requests in flight.
fn load(rate: Option<f64>, concurrency: Option<u64>) -> LoadSummary {
    let concurrency = concurrency.and_then(|streams| u32::try_from(streams).ok());
    match (rate, concurrency) {
        (Some(rate), max_in_flight) => {
            let label = Load::Rate { rate, arrival: record::Arrival::Constant, ramp_to: None }.to_string();
            LoadSummary { rate: Some(rate), max_in_flight, label, ..LoadSummary::default() }
        }
        (None, Some(streams)) => LoadSummary {
            concurrency,
            label: Load::Concurrency(streams).to_string(),
            ..LoadSummary::default()
        },
        (None, None) => named_load("unlimited"),
    }
}

/// A load that has neither a rate nor a concurrency.
fn named_load(label: impl ToString) -> LoadSummary {
    LoadSummary { label: label.to_string(), ..LoadSummary::default() }
}

fn requests(ok: u64, failed: u64, cancelled: u64) -> Requests {
    Requests { planned: ok.saturating_add(failed).saturating_add(cancelled), ok, failed, cancelled }
}

/// Numbers the stages, derives what the tool left out, and drops the zeros that stand for "not measured".
fn collected(tool: Tool, run_id: String, mut stages: Vec<StageSummary>) -> Collected {
    for (index, stage) in (0..).zip(&mut stages) {
        let ok = stage.requests.ok;
        let mean = |total: Option<u64>| {
            stat(ok, |figure| Some(total? as f64 / ok as f64).filter(|_| figure == "mean"))
        };
        stage.index = index;
        stage.error_rate = stage.requests.error_rate();
        stage.input_tokens = stage.input_tokens.or(mean(stage.total_input_tokens));
        stage.output_tokens = stage.output_tokens.or(mean(stage.total_output_tokens));
        let input_rate =
            stage.total_input_tokens.zip(stage.duration_s).map(|(tokens, span)| tokens as f64 / span);
        stage.input_tokens_per_s = stage.input_tokens_per_s.or(input_rate).filter(|rate| rate.is_finite());
        for &metric in Metric::ALL {
            let zero_time = |stat: &Stat| metric.unit() == "ms" && stat.mean == 0.0;
            stage.set_stat(metric, stage.stat(metric).filter(|stat| ok > 0 && !zero_time(stat)));
        }
        stage.streamed = stage.ttft_ms.is_some();
    }
    let mut run = Collected::new(tool);
    run.summary.run_id = run_id;
    run.summary.stages = stages;
    run
}
