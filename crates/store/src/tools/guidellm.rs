//! GuideLLM's `benchmarks.json`, from version 0.2 on.

use analysis::StageSummary;
use analysis::summary::LoadSummary;
use serde_json::Value;

use super::mapping::{ReadResult, build_run, load, named_load, requests, required_count, tags};
use crate::collected::{Collected, Tool};
use crate::json_value::{number, text, whole_number};
use crate::statistics::build_stat;

/// The newest `metadata.version` that this reader knows.
const MAX_SCHEMA_VERSION: u64 = 2;

pub fn read(document: &Value) -> Option<ReadResult> {
    let (metadata, first) = (&document["metadata"], &document["benchmarks"][0]);
    (metadata.get("guidellm_version").is_some() || first["type_"] == "generative_benchmark").then(|| {
        if let Some(schema) = whole_number(&metadata["version"]).filter(|&schema| schema > MAX_SCHEMA_VERSION)
        {
            return Err(format!(
                "it has format {schema}, but this Tokometer reads up to format {MAX_SCHEMA_VERSION}"
            ));
        }
        let benchmarks =
            document["benchmarks"].as_array().ok_or("`benchmarks` is missing or is not a list")?;
        let stages = benchmarks.iter().map(stage).collect::<Result<_, _>>()?;
        let run_id = text(current_or_old(&first["config"]["run_id"], &first["run_id"])).unwrap_or_default();
        let mut run = build_run(Tool::Guidellm, run_id, stages);
        run.summary.version = text(&metadata["guidellm_version"]).unwrap_or_default();
        run.summary.tags = tags(current_or_old(&document["config"]["metadata"]["labels"], &first["extras"]));
        let started = number(&first["start_time"])
            .and_then(|seconds| jiff::Timestamp::from_second(seconds as i64).ok());
        Ok(Collected { started: started.map(|time| time.to_string()), ..run })
    })
}

/// A value from where GuideLLM writes it now, or else from where it did before version 0.4.
fn current_or_old<'a>(current: &'a Value, old: &'a Value) -> &'a Value {
    if current.is_null() { old } else { current }
}

fn stage(benchmark: &Value) -> Result<StageSummary, String> {
    let metrics = &benchmark["metrics"];
    let totals = current_or_old(&metrics["request_totals"], &benchmark["request_totals"]);
    let ok = required_count(totals, "successful")?;
    let successful = |key: &str| &metrics[key]["successful"];
    let scaled = |key: &str, scale: f64| {
        let distribution = successful(key);
        let figure =
            |name: &str| number(&distribution[name]).or_else(|| number(&distribution["percentiles"][name]));
        let value = |name: &str| match name {
            "std" => figure("std_dev"),
            "p50" => figure("p50").or_else(|| figure("median")),
            _ => figure(name),
        };
        build_stat(ok, |name| Some(value(name)? * scale))
    };
    // It adds counts as floats, so a sum can come out as 1227.0000000000002.
    let total = |key: &str| whole_number(&number(&successful(key)["total_sum"])?.round().into());
    let (model, load) = model_and_load(benchmark);
    Ok(StageSummary {
        model,
        load,
        duration_s: number(&benchmark["duration"]),
        requests: requests(
            ok,
            required_count(totals, "errored")?,
            whole_number(&totals["incomplete"]).unwrap_or(0),
        ),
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

pub fn model_and_load(benchmark: &Value) -> (String, LoadSummary) {
    let config = &benchmark["config"];
    let model = text(current_or_old(&config["backend"]["model"], &benchmark["worker"]["backend_model"]));
    (
        model.unwrap_or_default(),
        read_load(current_or_old(&config["strategy"], &benchmark["args"]["strategy"])),
    )
}

fn read_load(strategy: &Value) -> LoadSummary {
    let synchronous = (strategy["type_"] == "synchronous").then_some(1);
    let concurrency = whole_number(&strategy["streams"])
        .or(synchronous)
        .or_else(|| whole_number(&strategy["max_concurrency"]));
    match (number(&strategy["rate"]), concurrency) {
        (None, None) if strategy["type_"] != "throughput" => {
            named_load(strategy["type_"].as_str().unwrap_or("unknown"))
        }
        (rate, concurrency) => load(rate, concurrency),
    }
}
