//! GuideLLM's `benchmarks.json`, from version 0.2 on.

use analysis::StageSummary;
use analysis::summary::LoadSummary;
use serde_json::Value;

use super::{Reading, collected, load, named_load, number, requests, required, stat, tags, text, whole};
use crate::collect::{Collected, Tool};

const NEWEST_SCHEMA: u64 = 2;

pub fn read(document: &Value) -> Option<Reading> {
    let (metadata, first) = (&document["metadata"], &document["benchmarks"][0]);
    (metadata.get("guidellm_version").is_some() || first["type_"] == "generative_benchmark").then(|| {
        if let Some(schema) = whole(&metadata["version"]).filter(|&schema| schema > NEWEST_SCHEMA) {
            return Err(format!(
                "it has format {schema}, but this Tokometer reads up to format {NEWEST_SCHEMA}"
            ));
        }
        let benchmarks =
            document["benchmarks"].as_array().ok_or("`benchmarks` is missing or is not a list")?;
        let stages = benchmarks.iter().map(stage).collect::<Result<_, _>>()?;
        let run_id = text(either(&first["config"]["run_id"], &first["run_id"])).unwrap_or_default();
        let mut run = collected(Tool::Guidellm, run_id, stages);
        run.summary.version = text(&metadata["guidellm_version"]).unwrap_or_default();
        run.summary.tags = tags(either(&document["config"]["metadata"]["labels"], &first["extras"]));
        let started = number(&first["start_time"])
            .and_then(|seconds| jiff::Timestamp::from_second(seconds as i64).ok());
        Ok(Collected { started: started.map(|time| time.to_string()), ..run })
    })
}

/// A value from its present place, or else from its place before version 0.4.
fn either<'a>(present: &'a Value, early: &'a Value) -> &'a Value {
    if present.is_null() { early } else { present }
}

fn stage(benchmark: &Value) -> Result<StageSummary, String> {
    let (metrics, config) = (&benchmark["metrics"], &benchmark["config"]);
    let totals = either(&metrics["request_totals"], &benchmark["request_totals"]);
    let ok = required(totals, "successful")?;
    let successful = |key: &str| &metrics[key]["successful"];
    let scaled = |key: &str, scale: f64| {
        let spread = successful(key);
        let figure = |name: &str| number(&spread[name]).or_else(|| number(&spread["percentiles"][name]));
        let value = |name: &str| match name {
            "std" => figure("std_dev"),
            "p50" => figure("p50").or_else(|| figure("median")),
            _ => figure(name),
        };
        stat(ok, |name| Some(value(name)? * scale))
    };
    // It adds counts as floats, so a sum can come out as 1227.0000000000002.
    let total = |key: &str| whole(&number(&successful(key)["total_sum"])?.round().into());
    Ok(StageSummary {
        model: text(either(&config["backend"]["model"], &benchmark["worker"]["backend_model"]))
            .unwrap_or_default(),
        load: load_of(either(&config["strategy"], &benchmark["args"]["strategy"])),
        duration_s: number(&benchmark["duration"]),
        requests: requests(ok, required(totals, "errored")?, whole(&totals["incomplete"]).unwrap_or(0)),
        requests_per_s: number(&successful("requests_per_second")["mean"]),
        input_tokens_per_s: number(&successful("prompt_tokens_per_second")["mean"]),
        output_tokens_per_s: number(&successful("output_tokens_per_second")["mean"]),
        mean_in_flight: number(&metrics["request_concurrency"]["total"]["mean"]),
        total_input_tokens: total("prompt_token_count"),
        total_output_tokens: total("output_token_count"),
        ttft_ms: scaled("time_to_first_token_ms", 1.0),
        ttfo_ms: scaled("time_to_first_output_token_ms", 1.0),
        // Its own TPOT includes the wait for the first token; its ITL has the formula of our TPOT.
        tpot_ms: scaled("inter_token_latency_ms", 1.0),
        e2e_ms: scaled("request_latency", 1000.0),
        input_tokens: scaled("prompt_token_count", 1.0),
        output_tokens: scaled("output_token_count", 1.0),
        ..StageSummary::default()
    })
}

fn load_of(strategy: &Value) -> LoadSummary {
    let synchronous = (strategy["type_"] == "synchronous").then_some(1);
    let concurrency =
        whole(&strategy["streams"]).or(synchronous).or_else(|| whole(&strategy["max_concurrency"]));
    match (number(&strategy["rate"]), concurrency) {
        (None, None) if strategy["type_"] != "throughput" => {
            named_load(strategy["type_"].as_str().unwrap_or("unknown"))
        }
        (rate, concurrency) => load(rate, concurrency),
    }
}
