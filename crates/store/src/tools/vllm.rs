//! The result file of `vllm bench serve`, from its Python or its Rust client.

use analysis::StageSummary;
use serde_json::Value;

use super::mapping::{ReadResult, build_run, flat_latency, load, requests, required_count, tags};
use crate::collected::{Collected, Tool};
use crate::json_value::{number, text, whole_number};

/// vLLM's own top-level keys with text values. Any other such key came from `--metadata`, and becomes a tag.
const BUILT_IN_TEXT_KEYS: [&str; 8] = [
    "date",
    "endpoint_type",
    "backend",
    "model_id",
    "tokenizer_id",
    "request_rate",
    "ramp_up_strategy",
    "run_id",
];

pub fn read(document: &Value) -> Option<ReadResult> {
    let has = |key| document.get(key).is_some();
    // Many scripts that descend from vLLM's have its `completed`, but not its other keys.
    (has("request_throughput") && (has("num_prompts") || has("completed") && has("model_id"))).then(|| {
        let started = text(&document["date"]);
        let run_id = text(&document["run_id"]).or_else(|| started.clone()).unwrap_or_default();
        let mut run = build_run(Tool::Vllm, run_id, vec![stage(document)?]);
        run.summary.tags = tags(document);
        run.summary
            .tags
            .retain(|key, _| document[key].is_string() && !BUILT_IN_TEXT_KEYS.contains(&key.as_str()));
        Ok(Collected { started, ..run })
    })
}

fn stage(result: &Value) -> Result<StageSummary, String> {
    let ok = required_count(result, "completed")?;
    // Older files count only the successes.
    let failed = whole_number(&result["failed"])
        .map_or_else(|| required_count(result, "num_prompts").map(|all| all.saturating_sub(ok)), Ok)?;
    let latency = |metric| flat_latency(result, metric, ok);
    Ok(StageSummary {
        model: text(&result["model_id"]).unwrap_or_default(),
        load: load(number(&result["request_rate"]), whole_number(&result["max_concurrency"])),
        duration_s: number(&result["duration"]),
        requests: requests(ok, failed, 0),
        requests_per_s: number(&result["request_throughput"]),
        output_tokens_per_s: number(&result["output_throughput"]),
        // Some versions spell the key with a colon.
        goodput_per_s: number(&result["request_goodput"]).or_else(|| number(&result["request_goodput:"])),
        total_input_tokens: whole_number(&result["total_input_tokens"]),
        total_output_tokens: whole_number(&result["total_output_tokens"]),
        ttft_ms: latency("ttft"),
        tpot_ms: latency("tpot"),
        itl_ms: latency("itl"),
        e2e_ms: latency("e2el"),
        ..StageSummary::default()
    })
}
