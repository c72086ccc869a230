//! Replays of agents' sessions against the simulator.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::scripted::Scripted;
use crate::support::{Output, Scratch, number, warnings};

/// The preset at about a fiftieth of its size, and without its pauses.
const SMALL_AGENT: &str = "--preset coding-agent --turns 12 --input-tokens 60..200 --output-tokens 5..15 \
    --prefix-tokens 100 --tool-tokens 300 --first-tokens 200 --sub-agents 10% --compact-at 1800 --max-pause 1ms";

/// Made-up Weka traces of `steps` steps and a sub-agent. Prompts grow from 20,000 tokens by 2,000 a step, and
/// `pause` gives the seconds before a step of a session.
pub fn weka_traces(sessions: u32, steps: u32, pause: impl Fn(u32, u32) -> f64) -> String {
    let request = |time: f64, tokens: u32, first_id: u32| {
        let ids: Vec<_> = (first_id..first_id + tokens / 64).collect();
        json!({"t": time, "model": "m", "in": tokens, "out": 100, "api_time": 1, "hash_ids": ids})
    };
    let trace = |session| {
        let mut time = 0.0;
        let mut next = |step| {
            time += 1.0 + pause(session, step);
            request(time, 20_000 + 2000 * step, 0)
        };
        let mut requests: Vec<_> = (0..steps).map(&mut next).collect();
        let inner = [request(0.0, 6000, 9000), request(1.0, 8000, 9000)];
        requests.insert(1, json!({"t": requests[0]["t"], "type": "subagent", "requests": inner}));
        format!("{}\n", json!({"id": session, "block_size": 64, "tool_tokens": 3000, "requests": requests}))
    };
    (0..sessions).map(trace).collect()
}

#[track_caller]
pub fn assert_hits_are_as_planned(stage: &Value, at_least: f64) {
    let [planned, reported] = ["planned", "reported"].map(|key| number(&stage["prefix_hit_rate"][key]));
    println!("hit rate {reported:.4} for {planned:.4} planned");
    assert!(planned > at_least && (planned - reported).abs() < 0.03, "{reported} for {planned} planned");
}

#[test]
fn a_weka_trace_gets_its_lengths_and_its_planned_hits() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --cache-tokens unlimited");
    scratch.write("weka.jsonl", weka_traces(2, 4, |_, _| 0.0));
    scratch.call(&format!("run {} --workload weka.jsonl -c 1 --output-tokens 3 --out run", sim.url)).exits(0);
    let stage = scratch.stage("run");
    assert_eq!(stage["sessions"], json!({"planned": 2, "ok": 2, "failed": 0, "cancelled": 0}));
    let wanted = 2.0 * f64::from(20_000 + 22_000 + 24_000 + 26_000 + 6000 + 8000);
    assert!(
        (number(&stage["total_input_tokens"]) / wanted - 1.0).abs() < 0.001,
        "{}",
        stage["total_input_tokens"]
    );
    assert_hits_are_as_planned(&stage, 0.65);
}

#[test]
fn the_presets_tool_calls_are_accepted_and_cached_on_every_api() {
    for (server, api) in [("", "chat"), ("", "responses"), ("", "messages"), ("--ollama", "ollama-chat")] {
        let scratch = Scratch::new();
        let sim = scratch.sim(&format!("--instant --cache-tokens unlimited {server}"));
        scratch.call(&format!("run {} {SMALL_AGENT} --api {api} -c 1 -n 60 --out run", sim.url)).exits(0);
        let stage = scratch.stage("run");
        assert_eq!(stage["requests"]["ok"], 60, "{api}: {}", stage["error_groups"]);
        assert!(!warnings(&stage).contains(&"tools_not_in_prompt"), "{api}");
        if api != "ollama-chat" {
            assert_hits_are_as_planned(&stage, 0.7);
        }
    }
}

#[test]
fn sessions_that_start_in_the_middle_find_their_contexts_cached() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --cache-tokens unlimited");
    let flags = "--turns 20 --input-tokens 200 --output-tokens 4 -c 4 -n 200 --mid-session";
    scratch.call(&format!("run {} {flags} --out run", sim.url)).exits(0);
    let requests: Vec<_> = scratch.requests("run").into_iter().map(|exchange| exchange.request).collect();
    let late_starts: Vec<_> = requests
        .iter()
        .filter(|it| it.plan.turn == 0 && it.plan.turns < 20 && it.plan.conversation < 4)
        .collect();
    assert!(!late_starts.is_empty());
    for request in late_starts {
        let (tokens, cached) = (request.input_tokens.unwrap().tokens, request.cached_tokens.unwrap());
        assert!(tokens > 204 * (20 - request.plan.turns) && tokens - cached < 250, "{cached} of {tokens}");
    }
    scratch
        .call(&format!("run {} --turns 3 --rate 1 --mid-session", sim.url))
        .exits(2)
        .says("needs --concurrency");
}

#[test]
fn shards_split_whole_sessions_with_their_sub_agents() {
    let scratch = Scratch::new();
    let [whole, sharded] = [(); 2].map(|()| Scripted::healthy());
    let flags = format!("--model m {SMALL_AGENT} --tool-tokens 0 --rate 100 -n 70 --salt s")
        .replace("--tool-tokens 300", "");
    scratch.call(&format!("run {} {flags} --out whole", whole.url)).exits(0);
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3;
    let shard = |index| {
        let line = format!("run {} {flags} --start-at {start} --shard {index}/2 --out parts", sharded.url);
        scratch.command(&line).spawn().unwrap()
    };
    for child in [0, 1].map(shard) {
        Output::of(child).exits(0);
    }
    let bodies =
        |server: &Scripted| server.measured().iter().map(|it| it.body.to_string()).collect::<BTreeSet<_>>();
    assert!(bodies(&sharded).len() == 70 && bodies(&sharded) == bodies(&whole));
    scratch.call("report parts").exits(0);
    assert_eq!(scratch.stage("parts")["sessions"], scratch.stage("whole")["sessions"]);
}

#[test]
fn the_token_budget_starts_only_sessions_that_it_can_finish() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    // Each session takes 56,000 tokens and a few.
    scratch.write("weka.jsonl", weka_traces(5, 2, |_, _| 0.0));
    let flags = "--workload weka.jsonl -c 5 --output-tokens 3 --token-budget 150000";
    scratch.call(&format!("run {} {flags} --out run", sim.url)).says("token budget");
    assert_eq!(scratch.stage("run")["sessions"], json!({"planned": 2, "ok": 2, "failed": 0, "cancelled": 0}));
}

#[test]
fn the_results_say_what_was_cut_from_a_session() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --context 13000 --cache-tokens unlimited");
    scratch.write("weka.jsonl", weka_traces(2, 4, |_, _| 0.0));
    // A session has six steps and needs twice the context. The second is cut to two steps.
    let flags = "--workload weka.jsonl -c 1 -n 8 --output-tokens 3 --too-long scale";
    scratch
        .call(&format!("run {} {flags} --out run", sim.url))
        .exits(0)
        .says("shortened_requests")
        .says("kept 49");
    let stage = scratch.stage("run");
    assert_eq!((&stage["session_ms"]["count"], &stage["session_path"]["steps"]), (&json!(1), &json!(6.0)));
    let sessions = number(&stage["sessions_per_s"]) * number(&stage["duration_s"]);
    assert!((sessions - 8.0 / 6.0).abs() < 1e-6, "{sessions}");
}

#[test]
fn the_planned_hits_of_your_own_text_count_its_first_steps() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --cache-tokens unlimited");
    let turn = |word: &str, count| json!({"prompt": format!("{word} ").repeat(count), "input_tokens": count, "output_tokens": 1});
    scratch.write("w.jsonl", json!({"turns": [turn("one", 5000), turn("two", 50)]}).to_string());
    scratch.call(&format!("run {} --workload w.jsonl --out run", sim.url)).exits(0);
    assert_hits_are_as_planned(&scratch.stage("run"), 0.49);
}

#[test]
fn speed_divides_the_pauses_under_a_load_of_ones_own() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.write(
        "w.jsonl",
        r#"{"at_ms": 0, "turns": [{"prompt": "A"}, {"prompt": "B", "think_time_ms": 50000}]}"#,
    );
    scratch.call(&format!("run {} --workload w.jsonl -c 1 --speed 1000 --out run", sim.url)).exits(0);
    assert_eq!(scratch.stage("run")["pauses"]["total_s"], 0.05);
}
