//! What the simulator says of itself.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;
use tokometer_sim::{Config, Costs};

use crate::support::*;

#[test]
fn models_are_marked_as_simulated_and_the_kv_cache_bounds_their_context() {
    let sim =
        Sim::new(Config { models: vec!["a".into(), "b".into()], kv_tokens: Some(500), ..Config::instant() });
    let model = json!({"id": "b", "object": "model", "created": 0, "owned_by": "tokometer-sim", "max_model_len": 500});
    assert_eq!(json_body(&sim.get("/v1/models"))["data"][1], model);
    assert_eq!(json_body(&sim.post("/tokenize", json!({"prompt": "a b c"})))["count"], 3);
    assert_eq!(json_body(&sim.post("/tokenize", chat(3, 1)))["count"], 8);
}

#[test]
fn each_mode_has_only_its_own_routes() {
    let served = |config| {
        let sim = Sim::new(config);
        let routes = "/health /metrics /version /cluster_info /perf_metrics /api/version /api/tags /api/ps";
        routes.split(' ').filter(|route| sim.get(route).status == 200).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(served(Config::instant()), "/health /metrics");
    assert_eq!(served(Config::instant().as_ollama()), "/api/version /api/tags /api/ps");
    assert_eq!(
        served(Config { disaggregated: true, ..Config::instant() }),
        "/health /metrics /version /cluster_info /perf_metrics"
    );
}

#[test]
fn ollama_shows_the_served_context_once_a_model_is_loaded() {
    let sim = Sim::new(Config::instant().as_ollama());
    assert_eq!(json_body(&sim.get("/api/ps"))["models"], json!([]));
    assert_eq!(
        json_body(&sim.post("/api/show", json!({"model": "sim-8b:latest"})))["capabilities"],
        json!(["completion", "tools"])
    );
    sim.post(CHAT, chat(1, 1));
    assert_eq!(json_body(&sim.get("/api/ps"))["models"][0]["context_length"], 4096);
}

#[test]
fn the_key_guards_the_api_in_either_header() {
    let sim = Sim::new(Config { api_key: Some("right".into()), ..Config::instant() });
    let status = |name: &'static str, value: &str| {
        let mut call = sim.call(CHAT, Some(&chat(1, 1)));
        call.headers.insert(name, value.parse().unwrap());
        sim.client.send(call).unwrap().status
    };
    let keys = [("authorization", "Bearer right"), ("x-api-key", "right"), ("authorization", "Bearer wrong")];
    assert_eq!(keys.map(|(name, value)| status(name, value)), [200, 200, 401]);
    assert_eq!([sim.get("/v1/models").status, sim.get("/metrics").status], [401, 200]);
}

#[test]
fn metrics_count_what_was_served() {
    let sim =
        Sim::new(Config { costs: Costs { first_token: 25 * MS, ..Costs::default() }, ..Config::instant() });
    sim.post(CHAT, chat(10, 7));
    sim.post(CHAT, chat(20, 3));
    let names = [
        "prompt_tokens_total",
        "generation_tokens_total",
        "inter_token_latency_seconds_count",
        "time_to_first_token_seconds_sum",
    ];
    assert_eq!(names.map(|name| sim.metric(name)), [40.0, 10.0, 8.0, 0.05]);
    let page = text(&sim.get("/metrics"));
    for (bound, count) in [("0.02", 0), ("0.03", 2), ("+Inf", 2)] {
        let labels = format!(r#"engine="0",model_name="sim-8b",le="{bound}""#);
        assert!(page.contains(&format!("vllm:time_to_first_token_seconds_bucket{{{labels}}} {count}\n")));
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_objects_to_nothing_but_the_colon_in_vllms_names() {
    let sim = Sim::new(Config { models: vec!["odd \"name\"\\\n".into()], ..Config::instant() });
    sim.post(CHAT, chat(10, 7));
    let page = text(&sim.get("/metrics"));
    for (page, complaint) in [(page.replace("vllm:", "vllm_"), None), (page, Some("should not contain ':'"))]
    {
        let mut promtool = Command::new("promtool");
        let mut child =
            promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            stderr.lines().all(|line| complaint.is_some_and(|ending| line.ends_with(ending))),
            "{stderr}"
        );
        assert!(output.status.success() || complaint.is_some());
    }
}

#[test]
fn a_disaggregated_record_is_in_order_matches_its_chunks_and_drains() {
    let costs = Costs { first_token: 5 * MS, kv_transfer: MS, ..Costs::default() };
    let sim = Sim::new(Config { costs, disaggregated: true, ..Config::instant() });
    let id = events(&sim.post(CHAT, chat(15, 3)))[0]["id"].take();
    let record = json_body(&sim.get("/perf_metrics"))[0].take();
    assert_eq!(json_body(&sim.get("/perf_metrics")), json!([]));
    assert_eq!(id, format!("chatcmpl-{}", record["gen_perf_metrics"]["request_id"]));

    let [context, generation] = ["ctx", "gen"]
        .map(|worker| &record[format!("{worker}_perf_metrics")]["perf_metrics"]["timing_metrics"]);
    let stamps = [
        &record["disagg_server_arrival_time"],
        &context["server_arrival_time"],
        &context["arrival_time"],
        &context["first_scheduled_time"],
        &context["first_token_time"],
        &context["server_first_token_time"],
        &generation["server_arrival_time"],
        &generation["arrival_time"],
        &generation["kv_cache_transfer_start"],
        &generation["kv_cache_transfer_end"],
        &generation["first_scheduled_time"],
        &generation["server_first_token_time"],
        &record["disagg_server_first_token_time"],
    ];
    let micros = stamps.map(|stamp| stamp.as_f64().unwrap() * 1e6);
    let gaps: Vec<_> = micros.windows(2).map(|pair| (pair[1] - pair[0]).round() as i64).collect();
    assert_eq!(gaps, [100, 100, 0, 5000, 100, 100, 100, 100, 20_000, 100, 100, 100]);
}
