//! `run` against the real vLLM, SGLang and Dynamo, and what people put in front of them.
//!
//! ```sh
//! scripts/real-engines.sh install
//! scripts/real-engines.sh isolate cargo test --test cli real_engines -- --ignored --test-threads 1
//! ```
//!
//! The engines share their cores with the client, so these tests hold counts and diagnoses, and no times.

mod agents;
mod endpoints;
mod sdk_types;
mod server;

use serde_json::{Value, json};

use self::server::Server;
use crate::support::warnings;

const EVERY_API: [&str; 4] = ["chat", "completions", "responses", "messages"];
/// vLLM's Rust front end and sglang-router have no Messages API.
const ALL_BUT_MESSAGES: [&str; 3] = ["chat", "completions", "responses"];

/// Eight slots, and a KV cache of about 4,200 tokens. Each load below runs into one limit of such a server.
const VLLM_LIMITS: &str = "--max-num-seqs 8 --num-gpu-blocks-override 260";
const SGLANG_LIMITS: &str = "--max-running-requests 8 --max-total-tokens 4200";
const DYNAMO_LIMITS: &str = VLLM_LIMITS;

/// Dynamo and LiteLLM answer as Anthropic does when they see its header.
const ONE_MESSAGE: &str = "--api messages --requests 1 --input-tokens 8 --output-tokens 2";
const LIGHT: &str = "--concurrency 2 --requests 10 --input-tokens 50 --output-tokens 32";
/// Four times the slots, with requests that leave the cache nearly empty.
const MANY_SMALL: &str = "--concurrency 32 --requests 64 --input-tokens 20 --output-tokens 60";
const LONG_PROMPTS: &str = "--concurrency 1 --requests 5 --input-tokens 3500 --output-tokens 2";
/// No more than the slots, with requests of which the cache holds four.
const FEW_LARGE: &str = "--concurrency 8 --requests 16 --input-tokens 800 --output-tokens 150";

fn diagnoses(stage: &Value) -> Vec<&str> {
    let findings = stage["server"]["diagnosis"].as_array().into_iter().flatten();
    findings.map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// The codes of the warnings that are not notes, but for the one that a busy test machine may rightly cause.
fn serious_warnings(stage: &Value) -> Vec<&str> {
    let serious =
        stage["warnings"].as_array().unwrap().iter().filter(|warning| warning["level"] == "warning");
    serious
        .map(|warning| warning["code"].as_str().unwrap())
        .filter(|code| *code != "client_overloaded")
        .collect()
}

#[track_caller]
fn assert_counts_equal(server: &Server, apis: &[&str], flags: &str) {
    for api in apis {
        assert_counts_equal_with(server, &format!("--api {api} {flags}"), 20);
    }
}

/// The server gives `output_tokens` for a cap of 20.
#[track_caller]
fn assert_counts_equal_with(server: &Server, flags: &str, output_tokens: u32) {
    let stage = server.stage(&format!("-c 4 -n 12 --input-tokens 60 --output-tokens 20 {flags}"));
    let ours = [&json!(12), &stage["total_input_tokens"], &json!(12 * output_tokens)];
    let counters =
        ["requests", "input_tokens", "output_tokens"].map(|name| &stage["server"]["counters"][name]);
    assert_eq!(counters, ours, "{flags}: {}", stage["warnings"]);
    assert_eq!(stage["total_output_tokens"], 12 * output_tokens, "{flags}");
}

/// The cause comes first. A queue may follow from it.
#[track_caller]
fn assert_limited_by(server: &Server, load: &str, cause: &str) {
    let stage = server.stage(load);
    let found = diagnoses(&stage);
    assert!(
        found == [cause] || found == [cause, "queue_bound"],
        "{load}: {found:?} in {:#}",
        stage["server"]
    );
}

#[track_caller]
fn assert_healthy(server: &Server, flags: &str) {
    let stage = server.stage(&format!("{LIGHT} {flags}"));
    assert!(diagnoses(&stage).is_empty(), "{:#}", stage["server"]);
    assert!(serious_warnings(&stage).is_empty(), "{:#}", stage["warnings"]);
}

#[track_caller]
fn assert_each_limit_is_diagnosed(server: &Server, flags: &str) {
    assert_healthy(server, flags);
    for (load, cause) in
        [(MANY_SMALL, "queue_bound"), (LONG_PROMPTS, "prefill_bound"), (FEW_LARGE, "kv_cache_full")]
    {
        assert_limited_by(server, &format!("{load} {flags}"), cause);
    }
}

/// Neither vLLM nor SGLang puts a cached count in its replies by default.
#[track_caller]
fn assert_a_warm_cache_is_named(server: &Server) {
    let load = "--concurrency 1 --requests 4 --input-tokens 400 --output-tokens 2 --salt same";
    let [cold, warm] = [(); 2].map(|()| warnings(&server.stage(load)).contains(&"unplanned_cache_hits"));
    assert_eq!((cold, warm), (false, true));
}

/// Two stages send the same long prompt once each.
fn assert_the_cache_can_be_reset(server: &Server) {
    let prompt = "All work and no play makes a dull day. ".repeat(40);
    let hit_rate = |flag: &str| {
        let summary =
            server.summary(&format!("-c 1 -n 1 --repeat 2 --output-tokens 2 --prompt '{prompt}' {flag}"));
        let second = &summary["stages"][1];
        second["prefix_hit_rate"].as_f64().or(second["server"]["prefix_hit_rate"].as_f64()).unwrap_or(0.0)
    };
    let (kept, reset) = (hit_rate(""), hit_rate("--reset-cache"));
    assert!(kept > 0.8 && reset < 0.1, "{kept}, and {reset} after a reset");
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllm_is_counted_and_diagnosed() {
    let server = Server::start("vllm", VLLM_LIMITS);
    assert_eq!(server.probe()["engine"], "vllm");
    assert_counts_equal(&server, &EVERY_API, "");
    assert_each_limit_is_diagnosed(&server, "");
    assert_a_warm_cache_is_named(&server);
    assert_the_cache_can_be_reset(&server);
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllms_rust_front_end_is_counted_and_diagnosed() {
    let server = Server::start("vllm-rust", VLLM_LIMITS);
    assert_eq!(server.probe()["engine"], "vllm");
    assert_counts_equal(&server, &ALL_BUT_MESSAGES, "");
    assert_each_limit_is_diagnosed(&server, "");
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllms_own_timings_are_read_and_its_reasoning_parser_is_not_taken_for_the_network() {
    let server = Server::start("vllm", "--enable-per-request-metrics --reasoning-parser olmo3");
    for api in ["chat", "responses"] {
        let stage = server.stage(&format!("--api {api} -c 1 -n 3 --prompt 'Think first' --output-tokens 40"));
        assert_eq!(stage["server"]["phases_ms"]["prefill"]["count"], 3, "{api}");
        assert!(diagnoses(&stage).is_empty(), "{api}: {:#}", stage["server"]);
        let said = stage["warnings"].to_string();
        assert!(said.contains("reasoning or tool parser"), "{api}: {said}");
    }
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn vllm_is_measured_through_its_router_and_through_litellm() {
    let workers = [Server::spawn("vllm", ""), Server::spawn("vllm", "")];
    let gateway = Server::spawn("litellm", &workers[0].url);
    let workers = workers.map(Server::ready);
    let (gateway, [first, second]) = (gateway.ready(), [&workers[0].url, &workers[1].url]);
    let router =
        Server::start("vllm-router", &format!("--policy round_robin --worker-urls {first} {second}"));

    assert_eq!(router.probe()["engine"], "vllm-router");
    let stage = router.stage(LIGHT);
    assert_eq!(stage["server"]["counters"]["requests"], Value::Null);
    let said = stage["warnings"].to_string();
    assert!(said.contains("mixed_metrics") && said.contains(&format!("--metrics-url {second}")), "{said}");
    let pages = format!("--metrics-url {first} --metrics-url {second}");
    assert_counts_equal(&router, &EVERY_API, &pages);
    assert_healthy(&router, &pages);

    assert_eq!(gateway.summary(ONE_MESSAGE)["target"]["engine"], "litellm");
    assert_counts_equal(&gateway, &EVERY_API, &format!("--metrics-url {first}"));
    // LiteLLM falls behind, and then passes on whole runs of tokens. vLLM takes over 20 ms for each.
    let stage = gateway.stage("--concurrency 128 --requests 256 --input-tokens 50 --output-tokens 32");
    let is_plausible = stage["tpot_ms"]["p50"].as_f64().is_none_or(|tpot| tpot > 15.0);
    assert!(is_plausible || serious_warnings(&stage).contains(&"buffered_stream"), "{stage:#}");
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn sglang_is_counted_and_diagnosed_alone_and_behind_its_router() {
    let server = Server::start("sglang", SGLANG_LIMITS);
    let target = server.probe();
    assert_eq!((&target["engine"], &target["models"][0]["max_concurrency"]), (&json!("sglang"), &json!(8)));
    assert_counts_equal(&server, &EVERY_API, "");
    assert_each_limit_is_diagnosed(&server, "");
    assert_a_warm_cache_is_named(&server);
    assert_the_cache_can_be_reset(&server);
    endpoints::assert_generate_counts_equal(&server);

    let router = Server::start("sglang-router", &format!("--worker-urls {}", server.url));
    assert_eq!(router.probe()["engine"], "sglang-router");
    assert_counts_equal(&router, &ALL_BUT_MESSAGES, &format!("--metrics-url {}", server.url));
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn sglangs_rust_front_end_is_counted() {
    let server = Server::start("sglang-rust", SGLANG_LIMITS);
    endpoints::assert_generate_counts_equal(&server);
    assert_eq!(server.probe()["engine"], "sglang");
    assert_counts_equal(&server, &["chat", "completions", "messages"], "");
    // Its Responses API stops two tokens short of the cap.
    assert_counts_equal_with(&server, "--api responses", 18);
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn dynamo_is_counted_and_diagnosed_with_and_without_its_workers_page() {
    let server = Server::start("dynamo", DYNAMO_LIMITS);
    assert_eq!(server.summary(ONE_MESSAGE)["target"]["engine"], "dynamo");
    assert_counts_equal(&server, &EVERY_API, "");
    assert_each_limit_is_diagnosed(&server, "");
    assert_each_limit_is_diagnosed(&server, &server.worker_pages(1));

    let running = &server.stage(MANY_SMALL)["server"]["gauges"]["running"];
    assert!(running["p50"].as_f64().unwrap() <= 8.0, "{running}");
    let summary = server.summary("--concurrency 1 --requests 4 --input-tokens 50 --output-tokens 16");
    assert_eq!(warnings(&summary), ["delayed_ack_stall"]);
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn disaggregated_dynamo_is_counted_and_diagnosed() {
    let server = Server::start("dynamo-disaggregated", DYNAMO_LIMITS);
    assert_counts_equal(&server, &EVERY_API, "");
    assert_each_limit_is_diagnosed(&server, &server.worker_pages(2));
    assert_healthy(&server, "");
    assert_limited_by(&server, MANY_SMALL, "queue_bound");
}

#[test]
#[ignore = "needs scripts/real-engines.sh"]
fn dynamo_with_a_slow_link_is_transfer_bound() {
    let server = Server::start("dynamo-disaggregated", "--kv-transfer-bandwidth 0.1");
    let load = "--concurrency 4 --requests 16 --input-tokens 1500 --output-tokens 16";
    for flags in [String::new(), "--api messages".into(), server.worker_pages(2)] {
        assert_limited_by(&server, &format!("{load} {flags}"), "transfer_bound");
    }
}
