//! inference-perf's `stage_N_lifecycle_metrics.json`, and its summary of all stages, which has the same layout.

use analysis::StageSummary;
use serde_json::Value;

use super::mapping::{ReadResult, build_run, load, named_load, requests, required_count};
use crate::collected::Tool;
use crate::json_value::{number, whole_number};
use crate::statistics::build_stat;

pub fn read(document: &Value) -> Option<ReadResult> {
    let has_all = ["load_summary", "successes", "failures"].iter().all(|key| document[key].is_object());
    has_all.then(|| Ok(build_run(Tool::InferencePerf, String::new(), vec![stage(document)?])))
}

fn stage(report: &Value) -> Result<StageSummary, String> {
    let (asked, successes) = (&report["load_summary"], &report["successes"]);
    let ok = required_count(successes, "count")?;
    let scaled = |distribution: &Value, scale: f64| {
        build_stat(ok, |name| {
            Some(number(&distribution[if name == "p50" { "median" } else { name }])? * scale)
        })
    };
    let latency = |key: &str| scaled(&successes["latency"][key], 1e3);
    let rate = |key: &str| number(&successes["throughput"][key]);
    Ok(StageSummary {
        // A closed loop has a rate too, which is only what starts its requests.
        load: match (whole_number(&asked["concurrency"]), number(&asked["requested_rate"])) {
            (None, None) => named_load("all stages"),
            (streams, rate) => load(rate.filter(|_| streams.is_none()), streams),
        },
        duration_s: number(&report["benchmark_time_seconds"]),
        requests: requests(ok, required_count(&report["failures"], "count")?, 0),
        requests_per_s: rate("requests_per_sec"),
        input_tokens_per_s: rate("input_tokens_per_sec"),
        output_tokens_per_s: rate("output_tokens_per_sec"),
        ttft_ms: latency("time_to_first_token"),
        tpot_ms: latency("time_per_output_token"),
        itl_ms: latency("inter_token_latency"),
        e2e_ms: latency("request_latency"),
        input_tokens: scaled(&successes["prompt_tokens"], 1.0)
            .or_else(|| scaled(&successes["prompt_len"], 1.0)),
        output_tokens: scaled(&successes["output_len"], 1.0),
        ..StageSummary::default()
    })
}
