//! inference-benchmarker's result file.

use analysis::StageSummary;
use serde_json::Value;

use super::{Reading, collected, load, number, requests, required, stat, tags, text, whole};
use crate::collect::{Collected, Tool};

pub fn read(document: &Value) -> Option<Reading> {
    let config = &document["config"];
    let ours =
        config.get("benchmark_kind").is_some() || document["results"][0].get("executor_type").is_some();
    ours.then(|| {
        let results = document["results"].as_array().ok_or("`results` is missing or is not a list")?;
        let model = text(&config["model_name"]).or_else(|| text(&config["tokenizer"])).unwrap_or_default();
        let stages = results.iter().map(|result| stage(result, &model)).collect::<Result<_, _>>()?;
        let started = text(&document["start_time"]);
        let run_id = text(&config["run_id"]).or_else(|| started.clone()).unwrap_or_default();
        let mut run = collected(Tool::InferenceBenchmarker, run_id, stages);
        run.summary.tags = tags(&config["meta"]);
        let warmups =
            (0..).zip(results).filter(|(_, result)| result["id"] == "warmup").map(|(index, _)| index);
        Ok(Collected { started, warmups: warmups.collect(), benchmarker: Some(results.clone()), ..run })
    })
}

fn stage(result: &Value, model: &str) -> Result<StageSummary, String> {
    let ok = required(result, "successful_requests")?;
    let latency =
        |key: &str| stat(ok, |figure| number(&result[key][if figure == "mean" { "avg" } else { figure }]));
    Ok(StageSummary {
        model: model.into(),
        load: load(number(&result["config"]["rate"]), whole(&result["config"]["max_vus"])),
        duration_s: number(&result["duration_ms"]).map(|ms| ms / 1000.0),
        requests: requests(ok, required(result, "failed_requests")?, 0),
        requests_per_s: number(&result["request_rate"]),
        output_tokens_per_s: number(&result["token_throughput_secs"]),
        total_input_tokens: whole(&result["total_tokens_sent"]),
        total_output_tokens: whole(&result["total_tokens"]),
        // It does not see reasoning, so its first token is the first of the answer, and the only one it knows.
        ttft_ms: latency("time_to_first_token_ms"),
        ttfo_ms: latency("time_to_first_token_ms"),
        // One mean gap for each request, which we call TPOT.
        tpot_ms: latency("inter_token_latency_ms"),
        e2e_ms: latency("e2e_latency_ms"),
        ..StageSummary::default()
    })
}
