//! The results of sessions, from runs against the simulator.

use serde_json::{Value, json};

use crate::support::{Scratch, number, warnings};

const TOOLS: &str = r#"--extra-body '{"tools":[{"type":"function","function":{"name":"look"}}]}'"#;

#[test]
fn a_server_repeats_no_prefill_with_a_large_cache_and_all_of_it_with_none() {
    let flags = "-c 1 -n 12 --turns 3 --think-time 50ms --input-tokens 1000 --output-tokens 20";
    let again = |cache_tokens: &str| {
        let scratch = Scratch::new();
        let sim = scratch.sim(&format!("--ttft 5ms --itl 1ms --prefill 50us --cache-tokens {cache_tokens}"));
        scratch.call(&format!("run {} {flags} --out run", sim.url)).exits(0).says("1 session at once");
        let stage = scratch.stage("run");
        assert_eq!(stage["sessions"], json!({"planned": 4, "ok": 4, "failed": 0, "cancelled": 0}));
        assert_eq!(stage["session_path"]["pause_ms"], 100.0);
        stage["prefilled_again"].clone()
    };
    assert_eq!(again("unlimited")["tokens"], 0);
    // Each session sends prompts of about 1,005 and 2,031 tokens again, and the simulator takes 50 µs for each.
    let evicted = again("0");
    let tokens = number(&evicted["tokens"]);
    assert!(evicted["requests"] == 8 && (tokens / (4.0 * 3036.0) - 1.0).abs() < 0.02, "{evicted}");
    assert!((number(&evicted["time_s"]) / (tokens * 50e-6) - 1.0).abs() < 0.3, "{evicted}");
}

#[test]
fn held_calls_get_a_note_and_no_warning_about_the_stream() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--ttft 10ms --itl 5ms --hold-calls --parallel-calls 2");
    let flags = "-c 1 -n 6 --input-tokens 50 --output-tokens 40";
    scratch.call(&format!("run {} {flags} {TOOLS} --out run", sim.url)).exits(0).says("12 of 12 (100%)");
    let stage = scratch.stage("run");
    let codes: Vec<_> = warnings(&stage).into_iter().filter(|code| *code != "client_overloaded").collect();
    assert_eq!(codes, ["held_tool_calls", "too_few_samples"]);
    // The first of two calls ends with the 20th token, after about 105 ms, and the second after 205.
    assert!((95.0..190.0).contains(&number(&stage["tool_call_ms"]["min"])), "{}", stage["tool_call_ms"]);
    assert_eq!(stage["tpot_ms"], Value::Null);
}

#[test]
fn merged_shards_keep_each_sessions_time_and_each_calls() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--ttft 10ms --itl 2ms");
    let flags = "-c 2 -n 8 --turns 2 --input-tokens 50 --output-tokens 5 --salt s";
    for shard in 0..2 {
        scratch.call(&format!("run {} {flags} {TOOLS} --shard {shard}/2 --out parts", sim.url)).exits(0);
    }
    scratch.call("report parts").exits(0);
    let merged = scratch.stage("parts");
    assert_eq!((&merged["sessions"]["ok"], &merged["tool_calls"]["count"]), (&json!(4), &json!(8)));
    // A reply is one call, so the call ends with it.
    for statistic in ["min", "max"] {
        let difference = number(&merged["tool_call_ms"][statistic]) - number(&merged["e2e_ms"][statistic]);
        assert!(difference.abs() < 0.01, "{merged}");
    }

    scratch.call("collect parts --out table.csv").exits(0);
    let read_back = scratch.call("report table.csv --format json").exits(0).stdout;
    let row = &serde_json::from_str::<Value>(&read_back).unwrap()["stages"][0];
    assert_eq!((&row["sessions"], &row["load"]["unit"]), (&merged["sessions"], &json!("sessions")));
    assert!((number(&row["session_ms"]["p50"]) - number(&merged["session_ms"]["p50"])).abs() < 1e-3);
}

#[test]
fn capacity_opens_with_the_agents_that_a_server_can_carry() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let flags = "--by concurrency --slo 'ttft.p90<5s' --turns 40 --think-time 100ms --input-tokens 8 --output-tokens 2";
    let line = format!("capacity {} {flags} --max-load 4 --gpus 2 --budget 10s --out run", sim.url);
    let output = scratch.call(&line).exits(0).says("short_trials");
    let answer = "This server can carry at least 4 agents (sessions at once) within the targets, or 2 for each of 2 GPUs.";
    let words = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.find(answer).is_some_and(|at| at < words.find("Requests").unwrap()), "{}", output.stdout);
    let summary = scratch.json("run/summary.json");
    assert_eq!(
        (&summary["capacity"]["unit"], &summary["capacity"]["per_gpu"]),
        (&json!("sessions"), &json!(2.0))
    );
    assert_eq!(summary["stages"][1]["sessions"]["planned"], 4);
}

#[test]
fn a_quick_look_has_requests_for_three_sessions_on_every_stream() {
    let output = Scratch::new()
        .call("run localhost:8000 --turns 70 --input-tokens 8 --output-tokens 2 --dry-run")
        .exits(0);
    output.says(&format!("16 sessions at once for 12 s: at most {} requests", 16 * 3 * 70));
}
