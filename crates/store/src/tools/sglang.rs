//! A line of the result file of SGLang's `bench_serving`.

use analysis::{StageSummary, Warning, WarningCode};
use record::Load;
use serde_json::Value;

use super::mapping::{ReadResult, build_run, flat_latency, load, named_load, requests, required_count};
use crate::collected::Tool;
use crate::json_value::{number, text, whole_number};

/// Keys that vLLM's result lacks: it has no retokenized count, and calls this latency `e2el`. `backend` tells
/// nothing, as each of the two benchmarks can measure either server.
const OWN_KEYS: [&str; 3] =
    ["total_output_tokens_retokenized", "mean_e2e_latency_ms", "median_e2e_latency_ms"];

pub fn read(document: &Value) -> Option<ReadResult> {
    let has = |key: &str| document.get(key).is_some();
    (has("completed") && OWN_KEYS.into_iter().any(has)).then(|| {
        let mut stage = stage(document)?;
        let counts_failures = has("errors");
        stage.warnings.extend((!counts_failures).then(|| {
            let message = "Without --output-details, SGLang does not record failed requests.";
            Warning::note(WarningCode::FailuresUnknown, message, "Run it with that flag.")
        }));
        let mut run = build_run(Tool::Sglang, text(&document["tag"]).unwrap_or_default(), vec![stage]);
        run.summary
            .stages
            .iter_mut()
            .for_each(|stage| stage.error_rate = stage.error_rate.filter(|_| counts_failures));
        let tags =
            ["tag", "backend", "dataset_name"].map(|key| Some((key.to_owned(), text(&document[key])?)));
        run.summary.tags = tags.into_iter().flatten().collect();
        Ok(run)
    })
}

fn stage(result: &Value) -> Result<StageSummary, String> {
    let ok = required_count(result, "completed")?;
    let listed = result["errors"].as_array().map(|errors| (errors.len() as u64).saturating_sub(ok));
    let server = &result["server_info"];
    Ok(StageSummary {
        model: text(&server["served_model_name"]).or_else(|| text(&server["model_path"])).unwrap_or_default(),
        load: match result["request_rate"].as_str() {
            Some("trace") => named_load(Load::Replay),
            _ => load(number(&result["request_rate"]), whole_number(&result["max_concurrency"])),
        },
        duration_s: number(&result["duration"]),
        requests: requests(ok, listed.unwrap_or(0), 0),
        requests_per_s: number(&result["request_throughput"]),
        input_tokens_per_s: number(&result["input_throughput"]),
        output_tokens_per_s: number(&result["output_throughput"]),
        mean_in_flight: number(&result["concurrency"]),
        total_input_tokens: whole_number(&result["total_input_tokens"]),
        total_output_tokens: whole_number(&result["total_output_tokens"]),
        ttft_ms: flat_latency(result, "ttft", ok),
        tpot_ms: flat_latency(result, "tpot", ok),
        itl_ms: flat_latency(result, "itl", ok),
        e2e_ms: flat_latency(result, "e2e_latency", ok),
        ..StageSummary::default()
    })
}
