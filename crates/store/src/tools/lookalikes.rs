//! Recognises results of unsupported tools that could be mistaken for those of a supported one.

use serde_json::Value;

/// Keys of the arguments that GenAI-Perf saves, in its newer and its older layout. AIPerf has none of them.
const GENAI_PERF_ARGUMENTS: [&str; 4] =
    ["perf_analyzer", "subcommand", "service_kind", "formatted_model_name"];

/// The name of the tool that wrote `document`, if it is one of these.
pub fn unsupported_tool(document: &Value) -> Option<&'static str> {
    let has_any = |object: &Value, keys: &[&str]| keys.iter().any(|key| object.get(key).is_some());
    let is_genai_perf = has_any(&document["input_config"], &GENAI_PERF_ARGUMENTS)
        || document["request_count"]["unit"] == "count";
    (is_genai_perf && has_any(document, &["request_count", "request_latency", "request_throughput"]))
        .then_some("GenAI-Perf")
}
