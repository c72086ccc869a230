//! Tool calls, session routing and the replay of agents' traces on real vLLM.

use serde_json::json;

use super::server::Server;
use crate::agents::{assert_hits_are_as_planned, weka_traces};
use crate::support::{Scratch, number, warnings};
use crate::tools::tool_flags;

const TOOLS_TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-engines/vllm/tools.jinja");
const CACHED_COUNTS: &str = "--enable-prompt-tokens-details";

/// The stand-in for the model calls a tool if the prompt ends with "Weather in". The third call is cut off at its cap.
fn workload() -> String {
    let turns = [("Weather in Paris?", 40), ("Rain. Weather in Oslo?", 40), ("Snow. Weather in Rome?", 18)];
    let last =
        ("Sun. Now sum it all up, at length, in plain sentences that anybody could follow without a map.", 8);
    let turn = |(prompt, cap)| json!({"prompt": prompt, "output_tokens": cap});
    json!({"turns": turns.into_iter().chain([last]).map(turn).collect::<Vec<_>>()}).to_string()
}

fn assert_a_loop_of_calls_completes(server: &Server, load: &str) {
    for api in ["chat", "responses", "messages"] {
        let run = server.run(&format!("{load} {}", tool_flags(api)));
        let stage = run.stage("run");
        let false_alarms =
            ["tools_not_in_prompt", "buffered_stream", "unstreamed_tokens", "prompt_truncated"];
        assert!(
            !warnings(&stage).iter().any(|code| false_alarms.contains(code)),
            "{api}: {}",
            stage["warnings"]
        );

        let requests: Vec<_> = run.requests("run").into_iter().map(|exchange| exchange.request).collect();
        let calls: Vec<_> =
            requests.iter().map(|it| it.tool_calls.map(|calls| (calls.count, calls.parsed))).collect();
        assert_eq!(calls, [Some((1, 1)), Some((1, 1)), Some((1, 0)), None], "{api}");
        // The call is in the history as the model wrote it, so the cache holds more than the earlier prompt.
        assert!(requests[1].cached_tokens.unwrap() > requests[0].input_tokens.unwrap().tokens, "{api}");
    }
}

fn assert_calls_are_forbidden_and_the_lost_definitions_named(server: &Server, load: &str) {
    let run = server.run(&format!("{load} {}", tool_flags("chat")));
    let findings = &run.json("run/run.json")["trials"]["smol"];
    assert_eq!((&findings["tool_calls_forbidden"], &findings["tool_tokens"]), (&json!(true), &json!(0)));
    assert!(warnings(&run.stage("run")).contains(&"tools_not_in_prompt"));
}

fn assert_the_session_header_raises_the_hits(router: &Server) {
    let load =
        "--turns 4 --concurrency 16 --requests 128 --input-tokens 200 --output-tokens 4 --no-server-metrics";
    let hit_rate = |flags| number(&router.stage(&format!("{load} {flags}"))["prefix_hit_rate"]["reported"]);
    let (with, without) = (hit_rate(""), hit_rate("--session-header none"));
    println!("hit rate with the session header {with:.3}, and without it {without:.3}");
    // Of four equal turns, (0 + 1 + 2 + 3) / (1 + 2 + 3 + 4) can hit. Two workers chosen at random leave 0.39.
    assert!(with > 0.55 && without < with - 0.07, "{with} with it, {without} without");
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllm_runs_a_loop_of_calls_and_its_router_follows_the_session_header() {
    let with_tools = Server::spawn("vllm", &format!("{CACHED_COUNTS} --chat-template {TOOLS_TEMPLATE}"));
    // It has no parser, and SmolLM2's own template has no tools.
    let without_tools = Server::spawn("vllm", &format!("{CACHED_COUNTS} --no-enable-auto-tool-choice"));
    let [with_tools, without_tools] = [with_tools, without_tools].map(Server::ready);
    let urls = format!("{} {}", with_tools.url, without_tools.url);
    let router = Server::spawn("vllm-router", &format!("--policy consistent_hash --worker-urls {urls}"));

    let files = Scratch::new();
    files.write("loop.jsonl", workload());
    let load = format!("--workload {} --concurrency 1", files.path("loop.jsonl").display());
    assert_a_loop_of_calls_completes(&with_tools, &load);
    assert_calls_are_forbidden_and_the_lost_definitions_named(&without_tools, &load);
    assert_the_session_header_raises_the_hits(&router.ready());
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllm_gives_a_weka_trace_its_planned_hits_and_fewer_after_long_pauses() {
    // The KV cache holds about 4,200 tokens, and a session is scaled to the context of 1,500.
    let server =
        Server::start("vllm", &format!("{CACHED_COUNTS} --num-gpu-blocks-override 260 --max-model-len 1500"));
    let files = Scratch::new();
    files.write("quick.jsonl", weka_traces(2, 10, |_, _| 0.0));
    files.write(
        "paused.jsonl",
        weka_traces(12, 8, |session, step| if (session + step) % 4 == 3 { 5.0 } else { 0.0 }),
    );
    let replay = |name: &str, sessions: u32| {
        server.stage(&format!("--workload {} --too-long scale -c {sessions}", files.path(name).display()))
    };
    assert_hits_are_as_planned(&replay("quick.jsonl", 1), 0.8);

    let stage = replay("paused.jsonl", 8);
    let bins = stage["cache_by_pause"].as_array().unwrap();
    let (shortest, longest) = (&bins[0], bins.iter().find(|bin| bin["from_s"] == 3.0).unwrap());
    println!("hits after no pause {}, and after 5 s {}", shortest["reported"], longest["reported"]);
    assert!(number(&longest["reported"]) < number(&shortest["reported"]) - 0.25, "{bins:#?}");
    assert!(number(&stage["prefilled_again"]["tokens"]) > 5000.0);
}
