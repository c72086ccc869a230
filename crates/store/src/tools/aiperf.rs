//! AIPerf's summary, `profile_export_aiperf.json`.

use analysis::summary::LoadSummary;
use analysis::{StageSummary, Stat};
use serde_json::Value;

use super::{Reading, collected, load, number, requests, stat, text, whole};
use crate::collect::{Collected, Tool};

pub fn read(document: &Value) -> Option<Reading> {
    let counted =
        ["request_count", "error_request_count"].iter().any(|key| document[key].get("unit").is_some());
    (counted
        || document.get("aiperf_version").is_some()
            && document.get("input_config").is_some()
            && document.get("error_summary").is_some())
    .then(|| {
        let started = text(&document["start_time"]);
        let run_id = text(&document["benchmark_id"]).or_else(|| started.clone()).unwrap_or_default();
        let mut run = collected(Tool::Aiperf, run_id, vec![stage(document)?]);
        run.summary.version = text(&document["aiperf_version"]).unwrap_or_default();
        Ok(Collected { started, ..run })
    })
}

fn stage(result: &Value) -> Result<StageSummary, String> {
    let average = |key: &str| &result[key]["avg"];
    // A count of zero is left out of the file.
    let count = |key: &str| match average(key) {
        Value::Null => Ok(0),
        value => whole(value).ok_or_else(|| format!("`{key}` is not a count")),
    };
    let ok = count("request_count")?;
    let scaled = |key: &str, scale: f64| {
        stat(ok, |figure| Some(number(&result[key][if figure == "mean" { "avg" } else { figure }])? * scale))
    };
    let time = |key: &str| -> Result<Option<Stat>, String> {
        if result[key].is_null() { Ok(None) } else { Ok(scaled(key, ms_per_unit(result, key)?)) }
    };
    let config = &result["input_config"];
    let model =
        text(&config["models"]["items"][0]["name"]).or_else(|| text(&config["endpoint"]["model_names"][0]));
    Ok(StageSummary {
        model: model.unwrap_or_default(),
        load: load_of(config),
        duration_s: time("benchmark_duration")?.map(|ms| ms.mean / 1000.0),
        requests: requests(ok, count("error_request_count")?, 0),
        requests_per_s: number(average("request_throughput")),
        input_tokens_per_s: number(average("input_token_throughput")),
        output_tokens_per_s: number(average("output_token_throughput")),
        goodput_per_s: number(average("goodput")),
        total_input_tokens: whole(average("total_isl")),
        total_output_tokens: whole(average("total_osl")),
        ttft_ms: time("time_to_first_token")?,
        ttfo_ms: time("time_to_first_output_token")?,
        // Its ITL is one mean gap for each request; the pooled gaps are its inter-chunk latency.
        tpot_ms: time("inter_token_latency")?,
        itl_ms: time("inter_chunk_latency")?,
        e2e_ms: time("request_latency")?,
        input_tokens: scaled("input_sequence_length", 1.0),
        output_tokens: scaled("output_sequence_length", 1.0),
        reasoning_tokens: scaled("reasoning_token_count", 1.0),
        ..StageSummary::default()
    })
}

fn ms_per_unit(result: &Value, key: &str) -> Result<f64, String> {
    match result[key]["unit"].as_str().unwrap_or_default().trim().to_lowercase().as_str() {
        "ns" => Ok(1e-6),
        "us" | "µs" => Ok(1e-3),
        "ms" => Ok(1.0),
        "s" | "sec" => Ok(1e3),
        other => Err(format!("`{key}` is in {other:?}, which is no known unit of time")),
    }
}

/// Newer files list phases; older ones have one `loadgen` object.
fn load_of(config: &Value) -> LoadSummary {
    let mut phases = config["phases"].as_array().into_iter().flatten();
    let phase = phases
        .rfind(|phase| phase["kind"] != "warmup" && phase["name"] != "warmup")
        .unwrap_or(&config["loadgen"]);
    load(number(&phase["rate"]).or_else(|| number(&phase["request_rate"])), whole(&phase["concurrency"]))
}
