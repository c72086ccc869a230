//! Writes a stage as the result file of `vllm bench serve`.

use analysis::definitions::RestatedStage;
use record::{Api, ArrivalProcess, Load, Nanos, RunInfo};
use serde_json::{Value, json};

use super::metadata::{tags, wall_clock};
use crate::collected::Collected;

pub fn document(run: &Collected, info: &RunInfo, stage: &RestatedStage) -> Value {
    let record = info.stages.iter().find(|record| record.plan.index == stage.index);
    let backend = record.map(|record| match record.plan.api {
        Api::Chat => "openai-chat",
        Api::Completions => "openai",
        Api::Embeddings => "openai-embeddings",
        other => other.as_str(),
    });
    let burstiness = match record.map(|record| record.plan.load) {
        Some(Load::Rate { arrival: ArrivalProcess::Gamma(shape), .. }) => Some(shape),
        // vLLM's value for constant gaps is infinity, which JSON lacks.
        Some(Load::Rate { arrival: ArrivalProcess::Constant, .. } | Load::Replay) => None,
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
    // Tags are top-level keys, as with `--metadata`. Of vLLM's own keys, they may replace only `label`.
    for (name, value) in tags(run) {
        if document.get(name).is_none() || name == "label" {
            document[name] = value.into();
        }
    }
    document
}
