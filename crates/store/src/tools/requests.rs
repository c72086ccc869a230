//! The single requests in other tools' results.

use std::path::Path;

use record::{TimedLoad, TimedRequest};
use serde_json::Value;

use super::{aiperf, guidellm};
use crate::collect::non_finite_to_null;
use crate::error::{Context, Error, Result};
use crate::json_value::{number, text, whole_number};

const EXPECTED: &str = "expected a run folder, GuideLLM's benchmarks.json, AIPerf's profile_export.jsonl, or a result \
                        of `vllm bench serve --save-detailed`";

/// The loads in a file of GuideLLM, AIPerf or vLLM. Requests that failed are left out.
pub fn timed_loads(location: &Path) -> Result<Vec<TimedLoad>> {
    let contents = non_finite_to_null(crate::text::read(location)?);
    let (mut loads, mut aiperf_requests) = (Vec::new(), Vec::new());
    for document in serde_json::Deserializer::from_str(&contents).into_iter::<Value>() {
        for document in elements(&document.context(location, "is not valid JSON")?) {
            if aiperf::is_request_record(document) {
                aiperf_requests.extend(of_aiperf(document));
            } else if let Some(benchmarks) = document["benchmarks"].as_array() {
                loads.extend(benchmarks.iter().map(of_guidellm));
            } else {
                loads.extend(of_vllm(document));
            }
        }
    }
    let label = location
        .parent()
        .and_then(Path::file_name)
        .map_or("AIPerf".into(), |name| name.to_string_lossy().into());
    let of_aiperf = TimedLoad { label, ..TimedLoad::default() }.with_requests(aiperf_requests);
    loads.push(TimedLoad { is_closed_loop: looks_closed(&of_aiperf.requests), ..of_aiperf });
    loads.retain(|load| !load.requests.is_empty());
    if loads.is_empty() {
        return Err(Error::new(
            location,
            format_args!("holds no single requests with their times; {EXPECTED}"),
        ));
    }
    Ok(loads)
}

fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn timed(sent_ms: f64, ttft_ms: f64, decode_ms: f64, input: &Value, output: &Value) -> Option<TimedRequest> {
    Some(TimedRequest {
        sent_ms,
        first_ms: sent_ms + ttft_ms,
        last_ms: sent_ms + ttft_ms + decode_ms,
        input_tokens: whole_number(input)?.try_into().ok()?,
        output_tokens: whole_number(output)?.try_into().ok()?,
        ..TimedRequest::default()
    })
}

fn of_guidellm(benchmark: &Value) -> TimedLoad {
    let request = |it: &Value| {
        let sent_s = number(&it["request_start_time"]).or_else(|| number(&it["start_time"]))?;
        let decode_ms =
            number(&it["inter_token_latency_ms"]).unwrap_or(0.0) * (number(&it["output_tokens"])? - 1.0);
        timed(
            sent_s * 1e3,
            number(&it["time_to_first_token_ms"])?,
            decode_ms,
            &it["prompt_tokens"],
            &it["output_tokens"],
        )
    };
    let (model, load) = guidellm::model_and_load(benchmark);
    TimedLoad { label: load.label, model, is_closed_loop: load.rate.is_none(), requests: Vec::new() }
        .with_requests(elements(&benchmark["requests"]["successful"]).iter().filter_map(request))
}

fn of_aiperf(record: &Value) -> Option<TimedRequest> {
    let (metadata, metrics) = (&record["metadata"], &record["metrics"]);
    let ms = |key: &str| Some(number(&metrics[key]["value"])? * aiperf::ms_per_unit(metrics, key).ok()?);
    let count =
        |keys: [&str; 2]| keys.iter().map(|key| &metrics[key]["value"]).find(|value| !value.is_null());
    let ttft_ms = ms("time_to_first_token").filter(|_| metadata["benchmark_phase"] != "warmup")?;
    let (input, output) = (
        count(["usage_prompt_tokens", "input_sequence_length"])?,
        count(["usage_completion_tokens", "output_sequence_length"])?,
    );
    timed(
        number(&metadata["request_start_ns"])? / 1e6,
        ttft_ms,
        ms("request_latency")? - ttft_ms,
        input,
        output,
    )
}

fn of_vllm(result: &Value) -> Option<TimedLoad> {
    let request = |(index, start): (usize, &Value)| {
        let decode_s: f64 = result["itls"][index].as_array()?.iter().filter_map(number).sum();
        let ttft_s = number(&result["ttfts"][index]).filter(|_| text(&result["errors"][index]).is_none())?;
        timed(
            number(start)? * 1e3,
            ttft_s * 1e3,
            decode_s * 1e3,
            &result["input_lens"][index],
            &result["output_lens"][index],
        )
    };
    let (rate, streams) = (number(&result["request_rate"]), whole_number(&result["max_concurrency"]));
    let (label, model) =
        (super::mapping::load(rate, streams).label, text(&result["model_id"]).unwrap_or_default());
    let load =
        TimedLoad { label, model, is_closed_loop: rate.is_none() && streams.is_some(), requests: Vec::new() };
    Some(load.with_requests(result["start_times"].as_array()?.iter().enumerate().filter_map(request)))
}

/// AIPerf's records do not name their load. In a closed loop, nearly every request is sent with as many open as ever.
fn looks_closed(requests: &[TimedRequest]) -> bool {
    let mut ends_ms: Vec<_> = requests.iter().map(|request| request.last_ms).collect();
    ends_ms.sort_by(f64::total_cmp);
    let open = |(index, request): (usize, &TimedRequest)| {
        index.saturating_sub(ends_ms.partition_point(|&end| end < request.sent_ms))
    };
    let open: Vec<_> = requests.iter().enumerate().map(open).collect();
    let most = open.iter().copied().max().unwrap_or(0);
    let later = open.get(most + 1..).unwrap_or_default();
    most > 0 && 2 * later.iter().filter(|&&count| 10 * (count + 1) >= 9 * most).count() > later.len()
}
