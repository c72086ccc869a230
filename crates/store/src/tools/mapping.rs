//! What the readers of all tools share to build our summary from a tool's figures.

use std::collections::BTreeMap;

use analysis::summary::{LoadSummary, Requests};
use analysis::{Metric, StageSummary, Stat};
use record::Load;
use serde_json::Value;

use crate::collected::{Collected, Tool};
use crate::json_value::{number, text, whole_number};
use crate::statistics::build_stat;

/// The run in a document that a reader recognised, or why it cannot be used.
pub type ReadResult = Result<Collected, String>;

/// A count that every result of the tool has.
pub fn required_count(object: &Value, key: &str) -> Result<u64, String> {
    whole_number(&object[key]).ok_or_else(|| format!("`{key}` is missing or is not a count"))
}

/// A latency whose statistics have keys such as `median_ttft_ms`, as in the results of vLLM and SGLang.
pub fn flat_latency(result: &Value, metric: &str, count: u64) -> Option<Stat> {
    let figure = |name: &str| number(&result[format!("{name}_{metric}_ms")]);
    build_stat(count, |name| figure(name).or_else(|| figure("median").filter(|_| name == "p50")))
}

/// The scalar members of a JSON object, as tags.
pub fn tags(object: &Value) -> BTreeMap<String, String> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
        .collect()
}

/// A stage's load. With a rate, a concurrency is only a cap on the requests in flight.
pub fn load(rate: Option<f64>, concurrency: Option<u64>) -> LoadSummary {
    let concurrency = concurrency.and_then(|streams| u32::try_from(streams).ok());
    match (rate, concurrency) {
        (Some(rate), max_in_flight) => {
            let label =
                Load::Rate { rate, arrival: record::ArrivalProcess::Constant, ramp_to: None }.to_string();
            LoadSummary { rate: Some(rate), max_in_flight, label, ..LoadSummary::default() }
        }
        (None, Some(streams)) => LoadSummary {
            concurrency,
            label: Load::Concurrency(streams).to_string(),
            ..LoadSummary::default()
        },
        (None, None) => named_load(analysis::compare::UNLIMITED),
    }
}

/// A load that has neither a rate nor a concurrency.
pub fn named_load(label: impl ToString) -> LoadSummary {
    LoadSummary { label: label.to_string(), ..LoadSummary::default() }
}

/// The counts of a stage. Other tools do not record how many requests were planned, so that is their sum.
pub fn requests(ok: u64, failed: u64, cancelled: u64) -> Requests {
    Requests { planned: ok.saturating_add(failed).saturating_add(cancelled), ok, failed, cancelled }
}

/// A run of `stages`. Numbers them, derives what the tool left out, and drops the zeros that stand for "not
/// measured".
pub fn build_run(tool: Tool, run_id: String, mut stages: Vec<StageSummary>) -> Collected {
    for (index, stage) in (0..).zip(&mut stages) {
        let ok = stage.requests.ok;
        let mean = |total: Option<u64>| {
            build_stat(ok, |statistic| Some(total? as f64 / ok as f64).filter(|_| statistic == "mean"))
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
