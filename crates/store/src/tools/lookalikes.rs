//! Recognises results of unsupported tools that could be mistaken for those of a supported one.

use serde_json::Value;

/// Keys of the arguments that GenAI-Perf saves, in its newer and its older layout. AIPerf has none of them.
const GENAI_PERF_ARGUMENTS: [&str; 4] =
    ["perf_analyzer", "subcommand", "service_kind", "formatted_model_name"];
/// Keys that SGLang's result has and vLLM's lacks: vLLM has no retokenized count, and calls this latency `e2el`.
const SGLANG_KEYS: [&str; 3] =
    ["total_output_tokens_retokenized", "mean_e2e_latency_ms", "median_e2e_latency_ms"];

/// The name of the tool that wrote `document`, if it is one of these.
pub fn unsupported_tool(document: &Value) -> Option<&'static str> {
    let has_any = |object: &Value, keys: &[&str]| keys.iter().any(|key| object.get(key).is_some());
    // `backend` and `dataset_name` tell nothing, as the benchmarks of vLLM and SGLang can each measure either server.
    if has_any(document, &SGLANG_KEYS) && document.get("completed").is_some() {
        return Some("SGLang's bench_serving");
    }
    let is_genai_perf = has_any(&document["input_config"], &GENAI_PERF_ARGUMENTS)
        || document["request_count"]["unit"] == "count";
    (is_genai_perf && has_any(document, &["request_count", "request_latency", "request_throughput"]))
        .then_some("GenAI-Perf")
}
