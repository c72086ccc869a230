//! Reads the timings in a reply's headers, which are given as a JSON object of names and values.

use std::collections::BTreeMap;

use record::{BrokenRule, Phase, ServerTiming};
use serde_json::Value;

use super::phases::timing_from_phases;

fn header<'a>(headers: &'a Value, name: &str) -> Option<&'a str> {
    headers.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_str()
}

fn number(text: &str) -> Option<f64> {
    text.trim().trim_matches('"').parse().ok().filter(|number: &f64| number.is_finite())
}

/// TGI and TEI send whole milliseconds, and only for a reply that is not streamed.
pub(super) fn tgi(headers: &Value) -> Option<ServerTiming> {
    let ms = |name| number(header(headers, name)?);
    timing_from_phases([
        (Phase::Preprocessing, ms("x-validation-time").or(ms("x-tokenization-time"))),
        (Phase::Queue, ms("x-queue-time")),
        (Phase::Inference, Some(ms("x-inference-time")?)),
    ])
}

/// TensorRT-LLM's `Server-Timing` header. A worker's `queue`, `ttft` and `e2e` are all measured from the request's
/// arrival at its engine, so the phases are their differences.
pub(super) fn tensorrt(headers: &Value) -> Option<ServerTiming> {
    let durations: BTreeMap<&str, f64> =
        header(headers, "server-timing")?.split(',').filter_map(parse_entry).collect();
    let ms = |name: &str| durations.get(name).copied();
    let between = |from, to| Some(ms(to)? - ms(from)?);
    let mut timing = if ms("server_ttft").or(ms("server_e2e")).is_some() {
        timing_from_phases([
            (Phase::Queue, ms("server_queue")),
            (Phase::Prefill, between("server_queue", "server_ttft")),
            (Phase::Decode, between("server_ttft", "server_e2e")),
        ])
    } else {
        let transfer = ms("gen_kv_transfer");
        let outside_engines =
            || Some(between("disagg_queue", "disagg_ttft")? - ms("ctx_ttft")? - ms("gen_ttft")?);
        timing_from_phases([
            (Phase::Routing, ms("disagg_queue")),
            (Phase::Queue, ms("ctx_queue")),
            (Phase::Prefill, between("ctx_queue", "ctx_ttft")),
            (Phase::Relay, outside_engines()),
            (Phase::DecodeQueue, ms("gen_queue").map(|queue| queue - transfer.unwrap_or(0.0))),
            (Phase::KvTransfer, transfer),
            (Phase::Postprocessing, between("gen_queue", "gen_ttft")),
            (Phase::Decode, between("gen_ttft", "gen_e2e")),
        ])
    }?;
    let out_of_order = ["server", "disagg", "ctx", "gen"].into_iter().find_map(|part| {
        let milestones = ["queue", "ttft", "e2e"].map(|milestone| format!("{part}_{milestone}"));
        let milestones: Vec<(&String, f64)> =
            milestones.iter().filter_map(|name| Some((name, ms(name)?))).collect();
        let listed = || {
            milestones.iter().map(|(name, ms)| format!("{name} is {ms} ms")).collect::<Vec<_>>().join(", ")
        };
        let from_arrival = std::iter::once(0.0).chain(milestones.iter().map(|(_, ms)| *ms));
        (!from_arrival.is_sorted()).then(listed)
    });
    timing
        .broken
        .extend(out_of_order.map(|example| BrokenRule { rule: "durations_order".to_owned(), example }));
    Some(timing)
}

/// One entry of a `Server-Timing` header, such as `ctx_queue;dur=1.5`.
fn parse_entry(entry: &str) -> Option<(&str, f64)> {
    let (name, parameters) = entry.split_once(';')?;
    let mut pairs = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, ms) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case("dur"))?;
    Some((name.trim(), number(ms)?))
}
