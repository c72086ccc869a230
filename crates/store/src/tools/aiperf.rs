//! AIPerf's summary, `profile_export_aiperf.json`, from version 0.1 on.

use analysis::summary::LoadSummary;
use analysis::{StageSummary, Stat, Warning, WarningCode};
use record::{Load, Stop};
use serde_json::Value;

use super::mapping::{ReadResult, build_run, load, named_load, requests};
use crate::collected::{Collected, Tool};
use crate::json_value::{number, text, whole_number};
use crate::statistics::build_stat;

/// How much of AIPerf's reason for an incomplete run a warning quotes.
const MAX_REASON_CHARS: usize = 200;

/// Whether this is a line of AIPerf's per-request file, whose run is read from the summary beside it.
pub fn is_request_record(document: &Value) -> bool {
    document["metadata"].get("request_start_ns").is_some()
}

pub fn read(document: &Value) -> Option<ReadResult> {
    // Version 0.1 keeps its metrics under `records`.
    let metrics = document.get("records").filter(|records| records.is_object()).unwrap_or(document);
    let has = |key| document.get(key).is_some();
    let has_counts =
        ["request_count", "error_request_count"].iter().any(|key| metrics[key].get("unit").is_some());
    let is_summary =
        has("input_config") && has("error_summary") && (has("aiperf_version") || has("was_cancelled"));
    (has_counts || is_summary).then(|| {
        let started = text(&document["start_time"]);
        let run_id = text(&document["benchmark_id"]).or_else(|| started.clone()).unwrap_or_default();
        let mut run = build_run(Tool::Aiperf, run_id, vec![stage(document, metrics)?]);
        run.summary.version = text(&document["aiperf_version"]).unwrap_or_default();
        Ok(Collected { started, ..run })
    })
}

fn stage(document: &Value, metrics: &Value) -> Result<StageSummary, String> {
    let average = |key: &str| &metrics[key]["avg"];
    // A count of zero is left out of the file.
    let count = |key: &str| match average(key) {
        Value::Null => Ok(0),
        value => whole_number(value).ok_or_else(|| format!("`{key}` is not a count")),
    };
    let ok = count("request_count")?;
    let errors = count("error_request_count")?.max(listed_errors(document, |_| true));
    // AIPerf counts the requests that it cancelled on purpose as errors.
    let cancelled = listed_errors(document, |details| details["type"] == "RequestCancellationError");
    let stopped = stopped_early(document);
    let scaled = |key: &str, scale: f64| {
        build_stat(ok, |statistic| {
            Some(number(&metrics[key][if statistic == "mean" { "avg" } else { statistic }])? * scale)
        })
    };
    let time = |key: &str| -> Result<Option<Stat>, String> {
        if metrics[key].is_null() { Ok(None) } else { Ok(scaled(key, ms_per_unit(metrics, key)?)) }
    };
    let config = &document["input_config"];
    let model =
        text(&config["models"]["items"][0]["name"]).or_else(|| text(&config["endpoint"]["model_names"][0]));
    Ok(StageSummary {
        model: model.unwrap_or_default(),
        load: read_load(config),
        duration_s: time("benchmark_duration")?.map(|ms| ms.mean / 1000.0),
        requests: requests(ok, errors - cancelled, cancelled),
        stop: stopped.is_some().then_some(Stop::Interrupted),
        warnings: stopped.into_iter().collect(),
        requests_per_s: number(average("request_throughput")),
        input_tokens_per_s: number(average("input_token_throughput")),
        output_tokens_per_s: number(average("output_token_throughput")),
        goodput_per_s: number(average("goodput")),
        total_input_tokens: whole_number(average("total_isl")),
        total_output_tokens: whole_number(average("total_osl"))
            .or_else(|| whole_number(average("benchmark_token_count"))),
        ttft_ms: time("time_to_first_token")?.or(time("ttft")?),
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

/// How many errors of `error_summary` have details that are `wanted`.
fn listed_errors(document: &Value, wanted: impl Fn(&Value) -> bool) -> u64 {
    let groups = document["error_summary"].as_array().into_iter().flatten();
    let counts = groups
        .filter(|group| wanted(&group["error_details"]))
        .filter_map(|group| whole_number(&group["count"]));
    counts.fold(0, u64::saturating_add)
}

/// A warning if AIPerf marks the run as cancelled or incomplete.
fn stopped_early(document: &Value) -> Option<Warning> {
    let equals = |key: &str, expected: &str| {
        text(&document[key]).is_some_and(|value| value.eq_ignore_ascii_case(expected))
    };
    let what = match (equals("was_cancelled", "true"), equals("is_complete", "false")) {
        (true, true) => "cancelled and incomplete",
        (true, false) => "cancelled",
        (false, true) => "incomplete",
        (false, false) => return None,
    };
    let reason = text(&document["incomplete_reason"]);
    let reason =
        reason.map(|reason| format!(" ({})", record::excerpt(&reason, MAX_REASON_CHARS))).unwrap_or_default();
    let message = format!("AIPerf marks this run as {what}{reason}, so its figures cover only part of it.");
    Some(Warning::new(
        WarningCode::StoppedEarly,
        message,
        "Run it again before comparing it with whole runs.",
    ))
}

pub fn ms_per_unit(metrics: &Value, key: &str) -> Result<f64, String> {
    match metrics[key]["unit"].as_str().unwrap_or_default().trim().to_lowercase().as_str() {
        "ns" => Ok(1e-6),
        "us" | "µs" => Ok(1e-3),
        "ms" => Ok(1.0),
        "s" | "sec" => Ok(1e3),
        other => Err(format!("`{key}` is in {other:?}, which is no known unit of time")),
    }
}

/// Newer files list phases; older ones have one `loadgen` object.
fn read_load(config: &Value) -> LoadSummary {
    let mut phases = config["phases"].as_array().into_iter().flatten();
    let phase = phases
        .rfind(|phase| phase["kind"] != "warmup" && phase["name"] != "warmup")
        .unwrap_or(&config["loadgen"]);
    let rate = number(&phase["rate"]).or_else(|| number(&phase["request_rate"]));
    match (rate, whole_number(&phase["concurrency"])) {
        _ if phase["type"] == "fixed_schedule" || config["input"]["fixed_schedule"] == true => {
            named_load(Load::Replay)
        }
        // AIPerf has no unlimited load.
        (None, None) => named_load("unknown"),
        (rate, concurrency) => load(rate, concurrency),
    }
}
