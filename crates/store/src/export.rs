//! Our runs as other tools write theirs, under those tools' formulas, for the dashboards that read them.

use analysis::definitions::{RestatedStage, Restatement, Tool};
use analysis::{StageSummary, Stat};
use jiff::Timestamp;
use record::{Api, Arrival, Load, Nanos, RunInfo};
use serde_json::{Value, json};

use crate::collect::Collected;

/// The tag by which an export of a simulated run stays labelled.
pub(crate) const SIMULATED: &str = "simulated";
pub(crate) const BENCHMARKER_LATENCIES: [&str; 3] =
    ["time_to_first_token_ms", "inter_token_latency_ms", "e2e_latency_ms"];

/// The result files of the restatement's tool: vLLM has one for each stage, and inference-benchmarker one for
/// each model. The other tools have none.
pub fn documents(run: &Collected, info: &RunInfo, restated: &Restatement) -> Vec<Value> {
    match restated.tool {
        Tool::Vllm => restated.stages.iter().map(|stage| vllm(run, info, stage)).collect(),
        Tool::InferenceBenchmarker => {
            let mut models: Vec<&str> = Vec::new();
            for stage in &restated.stages {
                models.extend((!models.contains(&stage.model.as_str())).then_some(stage.model.as_str()));
            }
            models.into_iter().map(|model| benchmarker(run, info, restated, model)).collect()
        }
        Tool::Aiperf | Tool::Guidellm => Vec::new(),
    }
}

fn wall_clock(info: &RunInfo, moment: Nanos) -> Timestamp {
    Timestamp::from_nanosecond((Nanos(info.origin_unix_ns) + moment).0.into()).unwrap_or_default()
}

fn tags(run: &Collected) -> impl Iterator<Item = (&str, &str)> {
    let names = run.summary.tags.keys().map(String::as_str).chain(["engine", "version"]);
    let simulated = run.summary.simulated.then_some((SIMULATED, "true"));
    names.filter_map(|name| Some((name, run.tag(name)?))).chain(simulated)
}

fn vllm(run: &Collected, info: &RunInfo, stage: &RestatedStage) -> Value {
    let record = info.stages.iter().find(|record| record.plan.index == stage.index);
    let backend = record.map(|record| match record.plan.api {
        Api::Chat => "openai-chat",
        Api::Completions => "openai",
        Api::Embeddings => "openai-embeddings",
        other => other.as_str(),
    });
    let burstiness = match record.map(|record| record.plan.load) {
        Some(Load::Rate { arrival: Arrival::Gamma(shape), .. }) => Some(shape),
        // vLLM's value for even gaps is infinity, which JSON lacks.
        Some(Load::Rate { arrival: Arrival::Constant, .. } | Load::Replay) => None,
        _ => Some(1.0),
    };
    let started = wall_clock(info, record.map_or(Nanos::ZERO, |record| record.started));
    let summary = run.summary.stages.iter().find(|summary| summary.index == stage.index);
    let mut document = json!({
        "date": started.strftime("%Y%m%d-%H%M%S").to_string(),
        "endpoint_type": backend,
        "backend": backend,
        "label": null,
        "model_id": stage.model,
        "tokenizer_id": info.tokenizer.as_ref().unwrap_or(&stage.model),
        "num_prompts": stage.requests.planned,
        "run_id": run.summary.run_id,
        "request_rate": stage.load.rate.map_or(json!("inf"), Value::from),
        "burstiness": burstiness,
        "max_concurrency": stage.load.concurrency.or(stage.load.max_in_flight),
        "duration": stage.duration_s,
        "completed": stage.requests.ok,
        "failed": stage.requests.failed,
        "total_input_tokens": stage.total_input_tokens,
        "total_output_tokens": stage.total_output_tokens,
        "request_throughput": stage.requests_per_s,
        "request_goodput": summary.and_then(|ours| Some(ours.goodput_per_s? * ours.duration_s? / stage.duration_s?)),
        "output_throughput": stage.output_tokens_per_s,
        "total_token_throughput": stage.total_tokens_per_s,
    });
    for measure in &stage.measures {
        let stat = json!(measure.ms);
        for (theirs, ours) in [
            ("mean", "mean"),
            ("median", "p50"),
            ("std", "std"),
            ("p90", "p90"),
            ("p95", "p95"),
            ("p99", "p99"),
        ] {
            document[format!("{theirs}_{}_ms", measure.name)] = stat[ours].clone();
        }
    }
    for (name, value) in tags(run) {
        if document.get(name).is_none() || name == "label" {
            document[name] = value.into();
        }
    }
    document
}

fn benchmarker(run: &Collected, info: &RunInfo, restated: &Restatement, model: &str) -> Value {
    let all = restated.stages.iter().zip(benchmarker_results(run, restated));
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
pub fn benchmarker_results(run: &Collected, restated: &Restatement) -> Vec<Value> {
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
        let mut result = benchmarker_result(run, &totals);
        for key in BENCHMARKER_LATENCIES {
            let measure = stage.measure(key.trim_end_matches("_ms"));
            for percent in [50, 60, 70, 80, 90, 95, 99] {
                result[key][format!("p{percent}")] =
                    json!(measure.and_then(|measure| measure.percentile(percent.into())));
            }
            result[key]["avg"] = json!(measure.and_then(|measure| measure.ms).map(|stat| stat.mean));
        }
        result
    };
    restated.stages.iter().map(result).collect()
}

/// A stage as inference-benchmarker would write it, as far as a summary tells.
pub(crate) fn benchmarker_result(run: &Collected, stage: &StageSummary) -> Value {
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
