//! `timings FILE`, as a server's own CI would use it.

use serde_json::{Value, json};

use crate::support::Scratch;

/// A request with 50 ms of prefill and 40 MB moved in 20 ms, whose generation worker's clock is `behind_ms` slow.
pub fn record(behind_ms: f64) -> Value {
    let worker_record = |stamps: Value, shift_ms: f64| {
        let at = |ms: &Value| 9000.0 + (ms.as_f64().unwrap() - shift_ms) / 1e3;
        let mut stamps: Value = stamps.as_object().unwrap().iter().map(|(key, ms)| (key, at(ms))).collect();
        stamps["kv_cache_size"] = json!(40_000_000);
        json!({"request_id": 1, "ctx_request_id": 7, "perf_metrics": {"timing_metrics": stamps}})
    };
    let context = json!({"server_arrival_time": 1, "arrival_time": 2, "first_scheduled_time": 12,
        "first_token_time": 62, "last_token_time": 62, "server_first_token_time": 63});
    let generation = json!({"server_arrival_time": 65, "arrival_time": 66, "kv_cache_transfer_start": 70,
        "kv_cache_transfer_end": 90, "first_scheduled_time": 92, "first_token_time": 97,
        "server_first_token_time": 98, "last_token_time": 290});
    json!({"ctx_server": "ctx:8001", "gen_server": "gen:8002",
        "disagg_server_arrival_time": 9000.0, "disagg_server_first_token_time": 9000.1,
        "ctx_perf_metrics": worker_record(context, 0.0), "gen_perf_metrics": worker_record(generation, behind_ms)})
}

#[test]
fn a_consistent_dump_is_broken_down_by_phase_and_server() {
    let scratch = Scratch::new();
    let dump = format!("{:#}", json!([record(0.0), record(0.0)]));
    scratch.write("perf.json", dump.replace("gen:8002", r"gen\u001b[2J"));
    let text = scratch.call("timings perf.json").exits(0).says("2.000 GB/s").says("ctx:8001").stdout;
    assert!(!text.contains('\u{1b}'));

    let json: Value =
        serde_json::from_str(&scratch.call("timings perf.json --json").exits(0).stdout).unwrap();
    assert_eq!([&json["timings_checked"], &json["timings_inconsistent"]], [2, 0]);
    assert_eq!(
        [&json["phases_ms"]["prefill"]["p50"], &json["phases_ms"]["kv_transfer"]["p50"]],
        [50.0, 20.0]
    );
    assert_eq!(json["by_context_server"]["ctx:8001"]["requests"], 2);
}

#[test]
fn a_broken_rule_fails_with_its_count_and_line_unless_the_tolerance_covers_it() {
    let scratch = Scratch::new();
    scratch.write("perf.jsonl", format!("{}\n{1}\n{1}\n", record(0.0), record(10.0)));
    let example =
        "context_before_generation in 2, such as perf.jsonl:2: context server_first_token_time is 8 ms";
    scratch.call("timings perf.jsonl").exits(1).says(example);
    scratch.call("timings perf.jsonl --clock-tolerance 8ms").exits(0);
}

#[test]
fn a_dump_without_records_fails() {
    let scratch = Scratch::new();
    for empty in ["", "[]\n[]", "\u{feff}\r\n"] {
        scratch.write("perf.json", empty);
        scratch.call("timings perf.json").exits(1).says("no records");
    }
    scratch.call("timings -").exits(1).says("no records");
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    let scratch = Scratch::new();
    scratch.write("cut.jsonl", format!("{}\n{{\"ctx_server\": ", record(0.0)));
    scratch.call("timings cut.jsonl").exits(2).says("cut.jsonl:2");
    scratch.write("other.json", "\n\n{\"detail\": \"Not Found\"}");
    scratch.call("timings other.json").exits(2).says("other.json:3");
    scratch.call("timings absent.json").exits(2).says("absent.json cannot be read");
}
