//! The timings that servers put in their replies.

use record::{Phase, ServerTiming};
use serde_json::Value;

use super::headers;
use super::phases::timing_from_phases;

/// Reads the event of a reply that holds timings, or a JSON object of the reply's headers.
///
/// It is `None` where the server does not say how its time was spent, as with Ollama's cloud models.
pub fn from_reply(json: &[u8]) -> Option<ServerTiming> {
    from_event(&serde_json::from_slice(json).ok()?)
}

/// Tries each engine's format in turn.
pub(super) fn from_event(event: &Value) -> Option<ServerTiming> {
    [llama_cpp, vllm, dynamo, ollama, headers::tensorrt, headers::tgi]
        .into_iter()
        .find_map(|read| read(event))
}

fn llama_cpp(event: &Value) -> Option<ServerTiming> {
    let ms = |key| event["timings"][key].as_f64();
    timing_from_phases([(Phase::Prefill, ms("prompt_ms")), (Phase::Decode, ms("predicted_ms"))])
}

/// vLLM's time to first token starts when the request is scheduled, so it holds no queueing.
fn vllm(event: &Value) -> Option<ServerTiming> {
    let metrics = event.pointer("/response/metrics").unwrap_or(&event["metrics"]);
    let ms = |key| metrics[key].as_f64();
    timing_from_phases([
        (Phase::Queue, ms("queue_time_ms")),
        (Phase::Prefill, ms("time_to_first_token_ms")),
        (Phase::Decode, ms("generation_time_ms")),
    ])
}

/// Dynamo's front end cannot see into its workers, so its prefill time includes the wait in their queues. Its
/// transfer time is everything from the end of the prefill to the decode worker's first token.
fn dynamo(event: &Value) -> Option<ServerTiming> {
    let ms = |key| event["nvext"]["timing"][key].as_f64();
    let transfer = ms("kv_transfer_estimated_latency_ms");
    let decode = || Some(ms("total_time_ms")? - ms("ttft_ms")? - transfer.unwrap_or(0.0));
    timing_from_phases([
        (Phase::Routing, ms("prefill_wait_time_ms")),
        (Phase::Prefill, ms("prefill_time_ms")),
        (Phase::KvTransfer, transfer),
        (Phase::Decode, decode()),
    ])
}

/// The part of Ollama's total that its other durations do not cover is reported as queueing. It also includes
/// templating, tokenizing and sampling. The analysis subtracts the sampling, because that needs the time of the first
/// token.
fn ollama(event: &Value) -> Option<ServerTiming> {
    let ms = |key| event[key].as_f64().map(|nanoseconds| nanoseconds / 1e6);
    let [load, prefill, decode] = ["load_duration", "prompt_eval_duration", "eval_duration"].map(ms);
    prefill.or(decode)?;
    let parts: f64 = [load, prefill, decode].into_iter().flatten().sum();
    let queue = ms("total_duration").map(|total| (total - parts).max(0.0));
    timing_from_phases([
        (Phase::Load, load),
        (Phase::Queue, queue),
        (Phase::Prefill, prefill),
        (Phase::Decode, decode),
    ])
}
