//! Writes a run as the result file of inference-benchmarker.

use analysis::definitions::{RestatedStage, Restatement};
use analysis::{StageSummary, Stat};
use record::RunInfo;
use serde_json::{Value, json};

use super::metadata::{tags, wall_clock};
use crate::collected::Collected;

/// The keys of the latencies in a stage's result.
pub const LATENCIES: [&str; 3] = ["time_to_first_token_ms", "inter_token_latency_ms", "e2e_latency_ms"];
/// The percentiles that the tool gives for each latency.
const PERCENTILES: [u8; 7] = [50, 60, 70, 80, 90, 95, 99];

/// The file for the stages that used `model`.
pub fn document(run: &Collected, info: &RunInfo, restated: &Restatement, model: &str) -> Value {
    let all = restated.stages.iter().zip(restated_results(run, restated));
    let results: Vec<Value> =
        all.filter(|(stage, _)| stage.model == model).map(|(_, result)| result).collect();
    let config = |key: &'static str| results.iter().map(move |result| &result["config"][key]);
    let rates: Vec<f64> = config("rate").filter_map(Value::as_f64).collect();
    let records = || info.stages.iter().filter(|record| record.plan.model == model);
    let start = records().map(|record| record.started).min().unwrap_or_default();
    let end = records().filter_map(|record| record.end).map(|end| end.at).max().unwrap_or(start);
    json!({
        "config": {
            "max_vus": config("max_vus").filter_map(Value::as_u64).max(),
            "duration_secs": config("duration_secs").filter_map(Value::as_u64).max(),
            "benchmark_kind": if rates.is_empty() { "Throughput" } else { "Rate" },
            "warmup_duration_secs": 0,
            "rates": (!rates.is_empty()).then_some(&rates),
            "num_rates": rates.len(),
            "prompt_options": null,
            "decode_options": null,
            "tokenizer": info.tokenizer.as_deref().unwrap_or(model),
            "model_name": model,
            "profile": null,
            "meta": tags(run).collect::<Value>(),
            "run_id": run.summary.run_id,
        },
        "results": results,
        "start_time": wall_clock(info, start).to_string(),
        "end_time": wall_clock(info, end).to_string(),
        "system": {"cpu": [], "memory": "", "os_name": info.client.os, "os_version": "", "kernel": "", "hostname": ""},
    })
}

/// Each stage of a run that is restated under inference-benchmarker's formulas, with all of its percentiles.
pub fn restated_results(run: &Collected, restated: &Restatement) -> Vec<Value> {
    let result = |stage: &RestatedStage| {
        let totals = StageSummary {
            load: stage.load.clone(),
            requests: stage.requests,
            duration_s: stage.duration_s,
            total_input_tokens: stage.total_input_tokens,
            total_output_tokens: stage.total_output_tokens,
            requests_per_s: stage.requests_per_s,
            output_tokens_per_s: stage.output_tokens_per_s,
            ..StageSummary::default()
        };
        let mut result = result_from_summary(run, &totals);
        for key in LATENCIES {
            let measure = stage.measure(key.trim_end_matches("_ms"));
            for percent in PERCENTILES {
                result[key][format!("p{percent}")] =
                    json!(measure.and_then(|measure| measure.percentile(percent)));
            }
            result[key]["avg"] = json!(measure.and_then(|measure| measure.ms).map(|stat| stat.mean));
        }
        result
    };
    restated.stages.iter().map(result).collect()
}

/// A stage as inference-benchmarker would write it, but with only the percentiles that a summary has.
pub fn result_from_summary(run: &Collected, stage: &StageSummary) -> Value {
    let latency = |stat: Option<Stat>| {
        stat.map(|stat| json!({"p50": stat.p50, "p90": stat.p90, "p95": stat.p95, "p99": stat.p99, "avg": stat.mean}))
    };
    let (load, requests) = (&stage.load, stage.requests);
    let (id, executor) = match load.rate {
        _ if run.warmups.contains(&stage.index) => ("warmup".into(), "ConstantVUs"),
        Some(rate) => (format!("constant@{rate:.2}req/s"), "ConstantArrivalRate"),
        None => ("throughput".into(), "ConstantVUs"),
    };
    json!({
        "id": id,
        "executor_type": executor,
        "config": {
            "max_vus": load.concurrency.or(load.max_in_flight),
            "duration_secs": stage.duration_s.map(|seconds| seconds.round() as u64),
            "rate": load.rate,
        },
        "total_requests": requests.ok.saturating_add(requests.failed),
        "total_tokens": stage.total_output_tokens,
        "token_throughput_secs": stage.output_tokens_per_s,
        "duration_ms": stage.duration_s.map(|seconds| (seconds * 1000.0).round() as u64),
        "time_to_first_token_ms": latency(stage.ttfo_ms.or(stage.ttft_ms)),
        "inter_token_latency_ms": latency(stage.tpot_ms),
        "failed_requests": requests.failed,
        "successful_requests": requests.ok,
        "request_rate": stage.requests_per_s,
        "total_tokens_sent": stage.total_input_tokens,
        "e2e_latency_ms": latency(stage.e2e_ms),
    })
}
