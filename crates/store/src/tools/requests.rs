//! The single requests in other tools' results.

use std::path::{Path, PathBuf};

use analysis::StageSummary;
use record::{TimedLoad, TimedRequest};
use serde_json::Value;

use super::{aiperf, guidellm};
use crate::collect::non_finite_to_null;
use crate::collected::{Collected, Tool};
use crate::error::{Context, Error, Result};
use crate::json_value::{number, text, whole_number};

const EXPECTED: &str = "expected a run folder, GuideLLM's benchmarks.json, AIPerf's profile_export.jsonl, or a result \
                        of `vllm bench serve --save-detailed`";
const INFERENCE_PERF_REQUESTS: &str = "per_request_lifecycle_metrics.json";

/// The loads in a file of GuideLLM, AIPerf or vLLM. Requests that failed are left out.
pub fn timed_loads(location: &Path) -> Result<Vec<TimedLoad>> {
    let (mut loads, mut aiperf_requests) = (Vec::new(), Vec::new());
    for_each_document(location, |document| {
        if aiperf::is_request_record(document) {
            aiperf_requests.extend(of_aiperf(document));
        } else if let Some(benchmarks) = document["benchmarks"].as_array() {
            loads.extend(benchmarks.iter().map(of_guidellm));
        } else {
            loads.extend(of_vllm(document).filter(|load| !load.lacks_send_times));
        }
    })?;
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

/// The successful requests behind each stage of `run`. If some are missing, the error says how to get them.
pub fn single_requests(run: &Collected) -> Result<Vec<TimedLoad>> {
    let (source, stages) = (&run.source, &run.summary.stages);
    let (mut loads, mut requests) = (Vec::new(), Vec::new());
    let (read, advice) = match (run.tool, &stages[..]) {
        (Tool::Vllm | Tool::Sglang, [stage]) => {
            // These tools append a line for each run.
            let is_same = |result: &Value| number(&result["duration"]) == stage.duration_s;
            let read = for_each_document(source, |result| {
                loads.extend((loads.is_empty() && is_same(result)).then(|| of_vllm(result)).flatten())
            });
            (read, if run.tool == Tool::Vllm { "with --save-detailed" } else { "with --output-details" })
        }
        (Tool::Guidellm, _) => {
            let read = for_each_document(source, |it| {
                loads.extend(elements(&it["benchmarks"]).iter().map(of_guidellm))
            });
            (read, "without sampling them")
        }
        (Tool::Aiperf, _) => {
            let name = source.file_stem().unwrap_or_default().to_string_lossy();
            let records = source.with_file_name(format!("{}.jsonl", name.trim_end_matches("_aiperf")));
            let read = for_each_document(&records, |record| requests.extend(of_aiperf(record)));
            loads.push(TimedLoad::default().with_requests(requests));
            (read, "with --export-level records")
        }
        (Tool::InferencePerf, [stage]) => {
            let mut all = Vec::new();
            let read = for_each_document(&source.with_file_name(INFERENCE_PERF_REQUESTS), |record| {
                all.extend(of_inference_perf(record))
            });
            loads.push(TimedLoad::default().with_requests(stage_of_inference_perf(all, stage)));
            (read, "with report.request_lifecycle.per_request")
        }
        _ => return Err(Error::new(source, "skipped, as it has no single requests to show its noise")),
    };
    let is_whole =
        |(load, stage): (&TimedLoad, &StageSummary)| load.requests.len() as u64 == stage.requests.ok;
    if read.is_ok() && loads.len() == stages.len() && loads.iter().zip(stages).all(is_whole) {
        return Ok(loads);
    }
    let cause = read.err().map(|error| format!(" ({error})")).unwrap_or_default();
    let reason = format!(
        "skipped, as it lacks the times of single requests, which show its noise{cause}; {} saves those of streamed \
         replies {advice}",
        run.tool
    );
    Err(Error::new(source, reason))
}

/// For AIPerf's file of requests, its summary. Any other location is returned as it is.
pub fn result_beside(location: &Path) -> PathBuf {
    let stem = location.file_stem().unwrap_or_default().to_string_lossy();
    let summary = location.with_file_name(format!("{stem}_aiperf.json"));
    if summary.is_file() { summary } else { location.to_owned() }
}

/// Visits each document of a file: a single one, those in a list, or several one after another.
fn for_each_document(location: &Path, mut visit: impl FnMut(&Value)) -> Result<()> {
    let contents = non_finite_to_null(crate::text::read(location)?);
    for document in serde_json::Deserializer::from_str(&contents).into_iter::<Value>() {
        elements(&document.context(location, "is not valid JSON")?).iter().for_each(&mut visit);
    }
    Ok(())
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
    TimedLoad { label: load.label, model, is_closed_loop: load.rate.is_none(), ..TimedLoad::default() }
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

/// SGLang's lists are the same, but it has no start times, and nor have older versions of vLLM.
fn of_vllm(result: &Value) -> Option<TimedLoad> {
    let lacks_send_times = result.get("start_times").is_none();
    let request = |(index, ttft): (usize, &Value)| {
        let decode_s: f64 = result["itls"][index].as_array()?.iter().filter_map(number).sum();
        // A request that timed out has an empty error, and no output.
        let ttft_s = number(ttft).filter(|_| text(&result["errors"][index]).is_none())?;
        let sent_s = if lacks_send_times { 0.0 } else { number(&result["start_times"][index])? };
        timed(
            sent_s * 1e3,
            ttft_s * 1e3,
            decode_s * 1e3,
            &result["input_lens"][index],
            &result["output_lens"][index],
        )
    };
    let (rate, streams) = (number(&result["request_rate"]), whole_number(&result["max_concurrency"]));
    let (label, model) =
        (super::mapping::load(rate, streams).label, text(&result["model_id"]).unwrap_or_default());
    let is_closed_loop = rate.is_none() && streams.is_some();
    let load = TimedLoad { label, model, is_closed_loop, lacks_send_times, requests: Vec::new() };
    Some(load.with_requests(result["ttfts"].as_array()?.iter().enumerate().filter_map(request)))
}

/// When one of inference-perf's requests started and ended, in seconds, and its times if it succeeded.
type Attempt = (f64, f64, Option<TimedRequest>);

fn of_inference_perf(record: &Value) -> Option<Attempt> {
    let (start_s, info) = (number(&record["start_time"])?, &record["info"]);
    let request = || {
        let reply = info.get("response_metrics").unwrap_or(info);
        let lists = [&reply["chunk_times"], &reply["output_token_times"]];
        let times = lists.into_iter().filter_map(Value::as_array).find(|times| !times.is_empty())?;
        let (first_s, last_s) = (number(times.first()?)?, number(times.last()?)?);
        let first_of = |counts: [&Value; 3]| counts.into_iter().find(|count| !count.is_null()).cloned();
        let usage = &reply["server_usage"];
        let input = first_of([
            &usage["prompt_tokens"],
            &info["request_metrics"]["text"]["input_tokens"],
            &info["input_tokens"],
        ]);
        let output = first_of([&usage["completion_tokens"], &reply["output_tokens"], &Value::Null]);
        timed(start_s * 1e3, (first_s - start_s) * 1e3, (last_s - first_s) * 1e3, &input?, &output?)
    };
    Some((start_s, number(&record["end_time"])?, request().filter(|_| record["error"].is_null())))
}

/// Its records do not name their stage. A stage's are consecutive, and the last of them ends exactly the stage's
/// duration after the first has started.
fn stage_of_inference_perf(mut all: Vec<Attempt>, stage: &StageSummary) -> Vec<TimedRequest> {
    const ROUNDING_S: f64 = 1e-7;
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut ends: Vec<_> = all.iter().map(|attempt| attempt.1).collect();
    ends.sort_by(f64::total_cmp);
    let count = stage.requests.planned as usize;
    let is_first = |&index: &usize| {
        let span = ends.get(index.saturating_add(count).saturating_sub(1)).map(|end| end - all[index].0);
        count == all.len()
            || span.zip(stage.duration_s).is_some_and(|(span, own)| (span - own).abs() < ROUNDING_S)
    };
    let first = (0..all.len()).find(is_first).unwrap_or(all.len());
    all.into_iter().skip(first).take(count).filter_map(|attempt| attempt.2).collect()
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
