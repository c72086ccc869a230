//! Records with known phases, and a defective record for each rule.

use record::Phase::{self, *};
use record::ServerTiming;
use serde_json::{Value, json};

use super::*;

fn at(ms: f64) -> Value {
    json!(9_000_000.0 + ms / 1e3)
}

fn worker(stamps: &[(&str, f64)]) -> Value {
    let stamps: Value = stamps.iter().map(|(key, ms)| (*key, at(*ms))).collect();
    json!({"request_id": u64::MAX, "ctx_request_id": 1_u64 << 62, "perf_metrics": {"timing_metrics": stamps}})
}

fn context(last_token: f64) -> Value {
    worker(&[
        ("server_arrival_time", 1.0),
        ("arrival_time", 3.0),
        ("first_scheduled_time", 13.0),
        ("first_token_time", 63.0),
        ("server_first_token_time", 66.0),
        ("last_token_time", last_token),
    ])
}

fn disaggregated() -> Value {
    let mut generation = worker(&[
        ("server_arrival_time", 70.0),
        ("arrival_time", 75.0),
        ("kv_cache_transfer_start", 81.0),
        ("kv_cache_transfer_end", 101.0),
        ("first_scheduled_time", 109.0),
        ("first_token_time", 115.0),
        ("server_first_token_time", 118.0),
        ("last_token_time", 315.0),
    ]);
    generation["perf_metrics"]["timing_metrics"]["kv_cache_size"] = json!(4096);
    json!({
        "ctx_server": "c", "gen_server": "g",
        "disagg_server_arrival_time": at(0.0), "disagg_server_first_token_time": at(120.0),
        "ctx_perf_metrics": context(63.0), "gen_perf_metrics": generation,
    })
}

/// `record` with each key set. The prefixes `c.`, `g.` and `w.` stand for the timestamps of the context worker, the
/// generation worker and a single worker.
fn with(mut record: Value, changes: &[(&str, Value)]) -> Value {
    for (key, value) in changes {
        let path = match key.split_once('.') {
            Some(("c", key)) => format!("ctx_perf_metrics/perf_metrics/timing_metrics/{key}"),
            Some(("g", key)) => format!("gen_perf_metrics/perf_metrics/timing_metrics/{key}"),
            Some((_, key)) => format!("perf_metrics/timing_metrics/{key}"),
            None => (*key).to_owned(),
        };
        *path.split('/').fold(&mut record, |object, key| &mut object[key]) = value.clone();
    }
    record
}

fn read(record: &Value) -> ServerTiming {
    perf_metrics::timing(record, CLOCK_TOLERANCE).unwrap()
}

fn rules(timing: &ServerTiming) -> Vec<&str> {
    timing.broken.iter().map(|broken| broken.rule.as_str()).collect()
}

fn phases(timing: &ServerTiming) -> Vec<(Phase, f64)> {
    timing.phases_ms.iter().map(|(phase, ms)| (*phase, (ms * 1e6).round() / 1e6)).collect()
}

fn reply(event: Value) -> Option<Vec<(Phase, f64)>> {
    from_reply(event.to_string().as_bytes()).as_ref().map(phases)
}

#[test]
fn the_phases_before_decode_add_up_to_the_front_ends_ttft() {
    let timing = read(&disaggregated());
    let expected = [
        (Routing, 1.0),
        (Preprocessing, 2.0 + 5.0),
        (Queue, 10.0),
        (Prefill, 50.0),
        (Relay, 3.0 + 4.0),
        (DecodeQueue, 6.0 + 8.0),
        (KvTransfer, 20.0),
        (Postprocessing, 9.0 + 2.0),
        (Decode, 200.0),
    ];
    assert_eq!((phases(&timing), rules(&timing)), (expected.to_vec(), vec![]));
    assert_eq!(timing.phases_ms.range(..Decode).map(|(_, ms)| ms).sum::<f64>(), 120.0);
    assert_eq!((timing.id.as_deref(), timing.kv_transfer_bytes), (Some("18446744073709551615"), Some(4096)));
}

#[test]
fn each_defect_breaks_its_rule_alone() {
    let no_context_arrival = ("c.server_arrival_time", Value::Null);
    let defects: [(&str, &[(&str, Value)]); 26] = [
        ("server_names", &[("ctx_server", Value::Null)]),
        ("server_names", &[("gen_server", json!(""))]),
        ("both_halves", &[("ctx_perf_metrics", Value::Null)]),
        ("both_halves", &[("gen_perf_metrics", json!({}))]),
        ("times_present", &[("disagg_server_arrival_time", Value::Null)]),
        ("times_present", &[("disagg_server_first_token_time", Value::Null)]),
        ("times_present", &[("g.kv_cache_transfer_end", Value::Null)]),
        ("times_positive", &[("disagg_server_arrival_time", json!(0))]),
        ("times_positive", &[("disagg_server_first_token_time", json!("9000000.1"))]),
        ("times_positive", &[("c.first_token_time", json!(-1.5))]),
        ("shared_ctx_request_id", &[("gen_perf_metrics/ctx_request_id", json!((1_u64 << 62) + 1))]),
        (
            "shared_ctx_request_id",
            &[
                ("gen_perf_metrics/ctx_request_id", Value::Null),
                ("ctx_perf_metrics/ctx_request_id", Value::Null),
            ],
        ),
        ("front_end_order", &[("disagg_server_first_token_time", at(-0.01))]),
        ("server_order", &[("c.server_arrival_time", at(66.01))]),
        ("server_order", &[("g.server_first_token_time", at(69.0))]),
        ("engine_order", &[("c.arrival_time", at(63.01))]),
        ("engine_order", &[("g.first_token_time", at(74.0))]),
        ("context_last_token", &[("c.last_token_time", at(67.0))]),
        ("front_end_before_context", &[("disagg_server_arrival_time", at(6.01))]),
        ("front_end_before_generation", &[no_context_arrival, ("disagg_server_arrival_time", at(75.01))]),
        ("context_before_generation", &[("g.server_arrival_time", at(60.99))]),
        ("kv_transfer_size", &[("g.kv_cache_size", json!(0))]),
        ("kv_transfer_size", &[("g.kv_cache_size", Value::Null)]),
        ("kv_transfer_order", &[("g.kv_cache_transfer_start", at(74.99))]),
        ("kv_transfer_order", &[("g.kv_cache_transfer_start", at(101.01))]),
        ("kv_transfer_order", &[("g.kv_cache_transfer_end", at(109.01))]),
    ];
    for (rule, changes) in defects {
        assert_eq!(rules(&read(&with(disaggregated(), changes))), [rule], "{changes:?}");
    }
}

#[test]
fn values_at_the_limit_keep_the_rules() {
    for change in [
        ("c.last_token_time", at(66.999)),
        ("disagg_server_arrival_time", at(6.0)),
        ("g.server_arrival_time", at(61.0)),
        ("g.kv_cache_transfer_end", at(109.0)),
        ("g.server_first_token_time", Value::Null),
    ] {
        let timing = read(&with(disaggregated(), std::slice::from_ref(&change)));
        assert!(timing.broken.is_empty() && timing.phases_ms.values().all(|ms| *ms >= 0.0), "{change:?}");
    }
}

#[test]
fn a_broken_rule_shows_its_values_and_a_backward_phase_is_left_out() {
    let timing = read(&with(disaggregated(), &[("g.kv_cache_transfer_end", at(116.0))]));
    let example = "generation kv_cache_transfer_end is 7 ms after generation first_scheduled_time";
    assert_eq!((timing.broken[0].example.as_str(), timing.phases_ms.get(&DecodeQueue)), (example, None));
}

#[test]
fn without_transfer_stamps_the_whole_wait_is_the_decode_queue() {
    for unset in [Value::Null, json!(0)] {
        let keys = ["g.kv_cache_size", "g.kv_cache_transfer_start", "g.kv_cache_transfer_end"];
        let timing = read(&with(disaggregated(), &keys.map(|key| (key, unset.clone()))));
        assert_eq!((timing.phases_ms[&DecodeQueue], timing.phases_ms.get(&KvTransfer)), (34.0, None));
        assert_eq!((rules(&timing), timing.kv_transfer_bytes), (vec![], None));
    }
}

#[test]
fn an_aggregated_record_has_the_phases_and_rules_of_one_worker() {
    let expected = [(Preprocessing, 2.0), (Queue, 10.0), (Prefill, 50.0), (Relay, 3.0), (Decode, 437.0)];
    let streamed = read(&context(500.0));
    assert_eq!((phases(&streamed), rules(&streamed)), (expected.to_vec(), vec![]));
    let whole = read(&with(context(500.0), &[("w.server_first_token_time", at(503.0))]));
    assert_eq!(phases(&whole), expected, "a reply that is not streamed counts its decoding once");
    for (rule, key) in [("server_order", "w.server_arrival_time"), ("engine_order", "w.arrival_time")] {
        assert_eq!(rules(&read(&with(context(500.0), &[(key, at(70.0))]))), [rule]);
    }
}

#[test]
fn llama_cpp_and_vllm_give_milliseconds() {
    let llama =
        json!({"choices": [], "timings": {"prompt_n": 37, "prompt_ms": 1546.953, "predicted_ms": 1571.556}});
    assert_eq!(reply(llama).unwrap(), [(Prefill, 1546.953), (Decode, 1571.556)]);
    let vllm =
        json!({"metrics": {"time_to_first_token_ms": 85.2, "generation_time_ms": null, "queue_time_ms": 12}});
    let responses = json!({"type": "response.completed", "response": vllm});
    for event in [vllm, responses] {
        assert_eq!(reply(event).unwrap(), [(Queue, 12.0), (Prefill, 85.2)]);
    }
}

#[test]
fn dynamos_transfer_comes_after_its_ttft_and_is_no_part_of_decoding() {
    let timing = json!({"prefill_wait_time_ms": 2, "prefill_time_ms": 48, "ttft_ms": 50,
        "kv_transfer_estimated_latency_ms": 350, "total_time_ms": 500});
    let phases = [(Routing, 2.0), (Prefill, 48.0), (KvTransfer, 350.0), (Decode, 100.0)];
    assert_eq!(reply(json!({"nvext": {"timing": timing}})).unwrap(), phases);
}

#[test]
fn what_ollamas_total_holds_beyond_its_parts_is_queueing() {
    let line = json!({"done": true, "total_duration": 932_151_608, "load_duration": 370_585_609,
                      "prompt_eval_duration": 115_059_641, "eval_duration": 410_614_663});
    let expected = [(Load, 370.585609), (Queue, 35.891695), (Prefill, 115.059641), (Decode, 410.614663)];
    assert_eq!(reply(line).unwrap(), expected);
    assert_eq!(reply(json!({"done": true, "total_duration": 600_000_000})), None, "a cloud model");
}

#[test]
fn headers_are_read_in_any_letter_case() {
    let worker =
        json!({"Server-Timing": "server_queue;dur=5, server_ttft;desc=x;DUR=\"55\",server_e2e;dur=255.5"});
    assert_eq!(reply(worker).unwrap(), [(Queue, 5.0), (Prefill, 50.0), (Decode, 200.5)]);
    let tgi = json!({"x-validation-time": "1", "X-Queue-Time": "7", "x-inference-time": "300"});
    assert_eq!(reply(tgi).unwrap(), [(Preprocessing, 1.0), (Queue, 7.0), (Inference, 300.0)]);
    let disaggregated = json!({"server-timing": "disagg_queue;dur=1, disagg_ttft;dur=120, ctx_queue;dur=10, \
        ctx_ttft;dur=60, gen_queue;dur=34, gen_kv_transfer;dur=20, gen_ttft;dur=40, gen_e2e;dur=240"});
    let times: Vec<f64> = reply(disaggregated).unwrap().iter().map(|(_, ms)| *ms).collect();
    assert_eq!(times, [1.0, 10.0, 50.0, 19.0, 14.0, 20.0, 6.0, 200.0]);
}

#[test]
fn durations_out_of_order_break_a_rule() {
    let timing = from_reply(br#"{"server-timing": "server_queue;dur=60, server_ttft;dur=55"}"#).unwrap();
    assert_eq!((rules(&timing), phases(&timing)), (vec!["durations_order"], vec![(Queue, 60.0)]));
}

#[test]
fn an_event_without_usable_timings_gives_none() {
    let proxy = r#"{"server-timing": "cfL4;desc=\"?proto=TCP\", db;dur=3"}"#;
    for event in [proxy, r#"{"timings": {"prompt_ms": -1}}"#, r#"{"metrics": null}"#, "[1]", "{", ""] {
        assert_eq!(from_reply(event.as_bytes()), None, "{event}");
    }
}

fn lines_of(dump: impl AsRef<[u8]>) -> Result<Vec<usize>, DumpError> {
    let mut lines = Vec::new();
    read_dump(dump.as_ref().to_vec(), CLOCK_TOLERANCE, |line, _| lines.push(line)).map(|()| lines)
}

#[test]
fn a_dump_is_any_sequence_of_records_and_arrays_in_any_encoding() {
    let record = disaggregated();
    let text = format!("\u{feff}# polls\r\n[{record},\r\n{record}][]\r\n\r\n{record}\r\n{record:#}");
    assert_eq!(lines_of(&text), Ok(vec![2, 3, 5, 6]));
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(
            lines_of(text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>()),
            Ok(vec![2, 3, 5, 6])
        );
    }
}

#[test]
fn a_bad_dump_is_refused_at_its_line() {
    let record = disaggregated();
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for bad in ["{\"a\": 1}", "{\"a\": ", "{\"a\": 1", "{\"a\" 1}", "[7]", "null", "oops", &deep] {
        assert_eq!(lines_of(format!("{record}\n\n{bad}\n{record}\n")).unwrap_err().line, 3, "{bad:.20}");
    }
    assert!(lines_of(r#"{"世": NaN}"#).unwrap_err().reason.ends_with(r#"near `{"世": NaN}`"#));
}
