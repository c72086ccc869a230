//! `fit`, `predict` and `sim --twin`.

use serde_json::{Value, json};

use crate::compare::conform;
use crate::support::{Scratch, number, warnings};

/// Format 1, written by hand. A step takes 10 ms and 0.1 ms for each token, and there are four slots.
const TWIN: &str = include_str!("data/twin-format-1.json");

fn with_twin() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("twin.json", TWIN);
    scratch
}

fn predict(scratch: &Scratch, flags: &str) -> Value {
    std::fs::remove_dir_all(scratch.path("run")).ok();
    scratch.call(&format!("predict twin.json {flags} --out run")).exits(0).says("PREDICTED");
    scratch.stage("run")
}

fn assert_near(value: &Value, wanted: f64, share: f64) {
    assert!((number(value) / wanted - 1.0).abs() <= share, "{value} is not {wanted}");
}

#[test]
fn a_prediction_is_an_ordinary_run_that_says_what_it_is_everywhere() {
    let scratch = with_twin();
    let stage = predict(&scratch, "-c 1 --duration 10m --input-tokens 1000 --output-tokens 11");
    assert_near(&stage["ttft_ms"]["p50"], 112.0, 1e-6);
    assert_near(&stage["tpot_ms"]["mean"], 10.1, 1e-6);
    assert_eq!((&stage["requests"]["ok"], warnings(&stage)), (&json!(2817), vec![]));
    // The twin has no noise, so all of the interval is its error of 8%.
    assert_near(&stage["intervals"]["ttft_ms.mean"]["high"], 112.0 * 1.08, 1e-6);

    let summary = scratch.json("run/summary.json");
    conform::validate(&summary);
    assert_eq!(summary["predicted"], true);
    scratch.call("report run").exits(0).says("PREDICTED");
    assert_eq!(scratch.json("run/summary.json"), summary);
    scratch.call("compare run run").exits(0).says("a twin's prediction");
    scratch.call("collect run --out all.csv").exits(0);
    scratch.call("report run --format vllm --out vllm.json").exits(0);
    for copy in ["all.csv", "vllm.json"] {
        scratch.call(&format!("report {copy} --format markdown")).exits(0).says("PREDICTED");
    }
    scratch.call("fit run --out again.json").exits(2).says("is a prediction");
}

#[test]
fn limits_and_replicas_can_be_changed_and_what_the_fit_never_saw_is_named() {
    let scratch = with_twin();
    let load = "-c 16 -n 160 --input-tokens 10 --output-tokens 100";
    let rate = |flags: &str| {
        let stage = predict(&scratch, &format!("{load} {flags}"));
        (
            (number(&stage["output_tokens_per_s"]) / 100.0).round(),
            warnings(&stage).contains(&"beyond_evidence"),
        )
    };
    // A step of n requests takes 10 + n / 10 ms, and gives n tokens.
    let found = ["", "--set slots=16", "--replicas 4 --routing least-loaded"].map(rate);
    assert_eq!(found, [(4.0, false), (14.0, true), (15.0, false)]);
}

#[test]
fn only_routing_by_session_keeps_a_conversation_in_the_cache() {
    let scratch = with_twin();
    let load = "--rate 2 -n 400 --turns 4 --think-time 1s..3s --input-tokens 300 --output-tokens 20";
    let hits = |flags: &str| predict(&scratch, &format!("{load} {flags}"))["prefix_hit_rate"].take();
    let (alone, by_session) = (hits(""), hits("--replicas 8 --routing session"));
    assert_near(&alone["reported"], number(&alone["planned"]), 0.01);
    assert_near(&by_session["reported"], number(&alone["planned"]), 0.01);
    assert!(number(&hits("--replicas 8")["reported"]) < 0.2);
    assert!(number(&hits("--set kv_tokens=1500 --timeout 1h")["reported"]) < 0.2);
}

#[test]
fn targets_without_a_load_give_a_capacity_that_queueing_theory_confirms() {
    let scratch = with_twin();
    // Each request takes 100 ms. An M/D/1 queue's mean time is three of those at 8 requests a second.
    predict(&scratch, "--set slots=1 --input-tokens 900 --output-tokens 1 --slo ttft.mean<302ms --demand 70");
    let capacity = scratch.json("run/summary.json")["capacity"].take();
    assert_near(&capacity["value"], 8.0, 0.05);
    assert!(number(&capacity["low"]) < number(&capacity["value"]) / 1.04, "{capacity}");
}

#[test]
fn an_overloaded_twin_times_requests_out_and_a_mix_comes_from_a_scenario() {
    let scratch = with_twin();
    scratch.write(
        "mix.toml",
        "rate = 50\nrequests = 200\n[[mix]]\noutput-tokens = 100\n[[mix]]\noutput-tokens = 50\n",
    );
    let stage = predict(&scratch, "--scenario mix.toml --timeout 5s");
    assert!(
        number(&stage["errors"]["timeout"]) > 100.0 && number(&stage["e2e_ms"]["max"]) <= 5000.0,
        "{stage}"
    );
    assert_eq!(stage["by_class"].as_array().unwrap().len(), 2);
}

#[test]
fn what_a_twin_cannot_do_or_be_is_refused() {
    let scratch = with_twin();
    scratch.write("new.json", TWIN.replace("\"format\": 1", "\"format\": 2"));
    scratch.write("still.json", TWIN.replace("\"base_ms\": 10.0", "\"base_ms\": 0"));
    scratch.write("other.json", "{}");
    for (line, cause) in [
        ("predict new.json", "format 2"),
        ("predict still.json", "base_ms"),
        ("predict other.json", "is not a twin"),
        ("predict twin.json --batch-size 4", "embeddings"),
        ("predict twin.json --replicas 0", "--replicas"),
        ("predict twin.json --set speed=2", "slots, step_tokens, kv_tokens"),
        ("predict twin.json -c 4 --demand 9", "takes no load"),
        ("predict twin.json -c 1 --input-tokens 9000", "context"),
        ("sim --twin twin.json --slots 2", "cannot be used with"),
        ("fit other.json --out new.json", "no single requests"),
        ("fit twin.json", "would replace"),
        ("fit 127.0.0.1:1 127.0.0.1:2", "one server"),
    ] {
        scratch.call(line).exits(2).says(cause);
    }
}

#[test]
fn the_simulator_serves_a_twin_and_a_fit_of_that_server_finds_it_again() {
    let scratch = Scratch::new();
    // Long steps leave room for a busy machine.
    scratch.write("twin.json", TWIN.replace("\"base_ms\": 10.0", "\"base_ms\": 40.0"));
    let sim = scratch.sim("--twin twin.json");
    scratch
        .call(&format!("fit {} --budget 30s --run-out measured --out found.json", sim.url))
        .exits(0)
        .says("had not seen");
    let found = scratch.json("found.json");
    assert_eq!(found["limits"]["slots"], json!({"value": 4, "known": "seen"}), "{found:#}");
    assert_near(&found["step"]["base_ms"], 40.0, 0.25);
    assert_eq!(scratch.json("measured/summary.json")["stages"].as_array().unwrap().len(), 7);
}

#[test]
fn several_replicas_get_no_twin() {
    let scratch = Scratch::new();
    let (first, second) = (scratch.sim("--instant --itl 1ms"), scratch.sim("--instant --itl 1ms"));
    scratch.call(&format!("run {} {} -c 2 -n 8 --output-tokens 4 --out run", first.url, second.url)).exits(0);
    scratch.call("fit run").exits(1).says("several replicas");
    assert!(!scratch.path("twin.json").exists());
}

#[test]
fn a_model_that_streams_nothing_is_refused_before_any_load() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("fit {}/v1/embeddings --run-out run", sim.url)).exits(1).says("not streamed");
    assert!(!scratch.path("run/requests.parquet").exists());
}

#[test]
fn each_peers_single_requests_can_be_fitted() {
    let scratch = Scratch::new();
    // One stream. The first token takes 10 ms and 0.1 ms for each prompt token, and each of ten more takes 10 ms.
    let requests = Vec::from_iter((0..30).map(|index| (f64::from(index), 100 + 70 * (index % 7))));
    let ttft_ms = |tokens: i32| 10.0 + 0.1 * f64::from(tokens);
    let each = |value: &dyn Fn(f64, i32) -> Value| {
        Vec::from_iter(requests.iter().map(|&(at_s, tokens)| value(at_s, tokens)))
    };
    let vllm = json!({
        "model_id": "m", "request_rate": 1, "start_times": each(&|at_s, _| json!(at_s)),
        "input_lens": each(&|_, tokens| json!(tokens)), "output_lens": each(&|_, _| json!(11)),
        "ttfts": each(&|_, tokens| json!(ttft_ms(tokens) / 1e3)), "itls": each(&|_, _| json!(vec![0.01; 10])),
    });
    let guidellm = json!({"benchmarks": [{"config": {"strategy": {"type_": "constant", "rate": 1}}, "requests": {
        "successful": each(&|at_s, tokens| json!({
            "request_start_time": at_s, "prompt_tokens": tokens, "output_tokens": 11,
            "time_to_first_token_ms": ttft_ms(tokens), "inter_token_latency_ms": 10,
        })),
    }}]});
    let aiperf = each(&|at_s, tokens| {
        json!({"metadata": {"request_start_ns": at_s * 1e9}, "metrics": {
            "input_sequence_length": {"value": tokens}, "output_sequence_length": {"value": 11},
            "time_to_first_token": {"value": ttft_ms(tokens), "unit": "ms"},
            "request_latency": {"value": ttft_ms(tokens) / 1e3 + 0.1, "unit": "s"},
        }})
    });
    let aiperf: String = aiperf.iter().map(|line| format!("{line}\r\n")).collect();
    for contents in [vllm.to_string(), format!("\u{feff}{guidellm:#}"), aiperf] {
        scratch.write("peer.json", contents);
        scratch.call("fit peer.json").exits(0);
        let stage = predict(&scratch, "-c 1 -n 3 --input-tokens 300 --output-tokens 11");
        assert_near(&stage["ttft_ms"]["p50"], 40.0, 0.03);
        assert_near(&stage["tpot_ms"]["p50"], 10.0, 0.03);
    }
}
