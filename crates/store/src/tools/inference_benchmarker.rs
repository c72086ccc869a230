//! inference-benchmarker's result file.

use analysis::StageSummary;
use serde_json::Value;

use super::mapping::{ReadResult, build_run, load, requests, required_count, tags};
use crate::collected::{Collected, Tool};
use crate::json_value::{number, text, whole_number};
use crate::statistics::build_stat;

pub fn read(document: &Value) -> Option<ReadResult> {
    let config = &document["config"];
    let recognised =
        config.get("benchmark_kind").is_some() || document["results"][0].get("executor_type").is_some();
    recognised.then(|| {
        let results = document["results"].as_array().ok_or("`results` is missing or is not a list")?;
        let model = text(&config["model_name"]).or_else(|| text(&config["tokenizer"])).unwrap_or_default();
        let stages = results.iter().map(|result| stage(result, &model)).collect::<Result<_, _>>()?;
        let started = text(&document["start_time"]);
        let run_id = text(&config["run_id"]).or_else(|| started.clone()).unwrap_or_default();
        let mut run = build_run(Tool::InferenceBenchmarker, run_id, stages);
        run.summary.tags = tags(&config["meta"]);
        let warmups =
            (0..).zip(results).filter(|(_, result)| result["id"] == "warmup").map(|(index, _)| index);
        Ok(Collected { started, warmups: warmups.collect(), benchmarker: Some(results.clone()), ..run })
    })
}

fn stage(result: &Value, model: &str) -> Result<StageSummary, String> {
    let ok = required_count(result, "successful_requests")?;
    let latency = |key: &str| {
        build_stat(ok, |statistic| number(&result[key][if statistic == "mean" { "avg" } else { statistic }]))
    };
    Ok(StageSummary {
        model: model.into(),
        load: load(number(&result["config"]["rate"]), whole_number(&result["config"]["max_vus"])),
        duration_s: number(&result["duration_ms"]).map(|ms| ms / 1000.0),
        requests: requests(ok, required_count(result, "failed_requests")?, 0),
        requests_per_s: number(&result["request_rate"]),
        output_tokens_per_s: number(&result["token_throughput_secs"]),
        total_input_tokens: whole_number(&result["total_tokens_sent"]),
        total_output_tokens: whole_number(&result["total_tokens"]),
        // The tool ignores reasoning, so its TTFT is the time to the first answer token. It fills both figures.
        ttft_ms: latency("time_to_first_token_ms"),
        ttfo_ms: latency("time_to_first_token_ms"),
        // One mean gap for each request, which we call TPOT.
        tpot_ms: latency("inter_token_latency_ms"),
        e2e_ms: latency("e2e_latency_ms"),
        ..StageSummary::default()
    })
}
