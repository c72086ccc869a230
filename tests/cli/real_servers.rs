//! `run` against real llama.cpp and Ollama servers, checked against what those servers report themselves.

use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use net::{HttpClient, HttpRequest, Proxies, Tls};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Output, Scratch, free_port, warnings};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-servers.sh");
/// The model's answer to this is longer than every cap here, and Ollama's thinking template suits it.
const PROMPT: &str = "Why is the sky blue?";
/// The longest wait for a server to start or to answer.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Only one server runs at a time, as two would spoil each other's timings.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// A server from the script.
struct Server {
    url: String,
    child: Child,
    scratch: Scratch,
    runs: u32,
    _lock: MutexGuard<'static, ()>,
}

impl Server {
    fn start(kind: &str) -> Self {
        let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let port = free_port();
        let scratch = Scratch::new();
        let mut command = Command::new(SCRIPT);
        command.args(["serve", kind, &port.to_string()]).env_remove("OLLAMA_CONTEXT_LENGTH");
        let log = File::create(scratch.path("server.log")).unwrap();
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let mut server = Self { url: format!("127.0.0.1:{port}"), child, scratch, runs: 0, _lock };

        let started = Instant::now();
        while server.scratch.call(&format!("probe {} --wait 1s", server.url)).code != Some(0) {
            let alive = server.child.try_wait().unwrap().is_none() && started.elapsed() < TIMEOUT;
            assert!(alive, "{kind} did not start:\n{}", server.scratch.read("server.log"));
        }
        server
    }

    fn probe(&self) -> Value {
        serde_json::from_str(&self.scratch.call(&format!("probe {} --json", self.url)).exits(0).stdout)
            .unwrap()
    }

    fn call(&mut self, flags: &str) -> Output {
        self.runs += 1;
        self.scratch.call(&format!("run {} --out run{} {flags}", self.url, self.runs))
    }

    /// Runs one request at a time, checks that all succeed, and returns the stage.
    fn run(&mut self, requests: u32, flags: &str) -> Value {
        self.call(&format!("--concurrency 1 --requests {requests} {flags}")).exits(0);
        let stage = self.scratch.stage(&format!("run{}", self.runs));
        assert_eq!(stage["requests"]["ok"], requests, "{flags}: {}", stage["error_groups"]);
        stage
    }

    /// The server's whole reply to a request that bypasses Tokometer.
    fn ask(&self, route: &str, body: Value) -> Value {
        let client = HttpClient::new(&Tls::new(None, false).unwrap(), Proxies::none()).unwrap();
        let call = HttpRequest {
            timeout: TIMEOUT,
            ..HttpRequest::post(format!("http://{}{route}", self.url), &body)
        };
        serde_json::from_slice(&client.send(call).unwrap().body).unwrap()
    }

    /// The input and output tokens that the server counts for [`PROMPT`], asked directly and not streamed.
    fn server_counts(&self, model: &str, route: &str, cap: u32) -> [f64; 2] {
        let mut body = json!({"model": model, "max_tokens": cap, "temperature": 0, "ignore_eos": true});
        match route {
            "/v1/completions" => body["prompt"] = PROMPT.into(),
            _ => body["messages"] = json!([{"role": "user", "content": PROMPT}]),
        }
        let reply = self.ask(route, body);
        ["/usage/prompt_tokens", "/usage/completion_tokens"].map(|pointer| number(&reply, pointer))
    }

    /// Drives each of `apis` with [`PROMPT`], checks the counts against the server's, and returns the stages.
    fn drive(&mut self, model: &str, apis: &[&str], cap: u32) -> Vec<Value> {
        let chat_counts = self.server_counts(model, "/v1/chat/completions", cap);
        let drive = |api: &&str| {
            let wanted = match *api {
                "completions" => self.server_counts(model, "/v1/completions", cap),
                _ => chat_counts,
            };
            let stage = self
                .run(1, &format!("--model {model} --api {api} --prompt '{PROMPT}' --output-tokens {cap}"));
            let counts = ["/input_tokens/mean", "/output_tokens/mean"].map(|pointer| number(&stage, pointer));
            assert_eq!(counts, wanted, "{api}");
            assert_eq!(stage["token_sources"]["output"], json!({"usage": 1}), "{api}");
            assert!(number(&stage, "/ttft_ms/mean") < number(&stage, "/e2e_ms/mean"), "{api}");
            stage
        };
        apis.iter().map(drive).collect()
    }
}

impl Drop for Server {
    /// SIGTERM, so that Ollama ends its runner too.
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM).ok();
            self.child.wait().ok();
        }
    }
}

#[track_caller]
fn number(value: &Value, pointer: &str) -> f64 {
    value.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {pointer} in {value}"))
}

fn tokenizer() -> String {
    let path = String::from_utf8(Command::new(SCRIPT).arg("tokenizer").output().unwrap().stdout).unwrap();
    format!("--tokenizer {}", shlex::try_quote(path.trim()).unwrap())
}

fn assert_both_phases(stage: &Value) {
    let mean = |metric: &str| number(stage, &format!("/{metric}/mean"));
    assert!(mean("ttft_ms") < mean("ttfo_ms"), "{}", stage["api"]);
    for metric in ["reasoning_tokens", "answer_tokens", "reasoning_tokens_per_s", "answer_tokens_per_s"] {
        assert!(mean(metric) > 0.0, "{} {metric}", stage["api"]);
    }
    assert_eq!(mean("reasoning_tokens") + mean("answer_tokens"), mean("output_tokens"), "{}", stage["api"]);
}

/// The server's own phases must fit inside the client's time, and explain nearly all of it.
fn assert_time_is_explained(stage: &Value) {
    let unexplained = |figure: &str| number(stage, &format!("/server/phases_ms/unexplained/{figure}"));
    let e2e = number(stage, "/e2e_ms/p50");
    println!(
        "unexplained: min {:.2} ms, median {:.2} ms of {e2e:.0} ms",
        unexplained("min"),
        unexplained("p50")
    );
    assert!(unexplained("min") > -1.0 && unexplained("p50") < 0.1 * e2e, "{}", stage["server"]["phases_ms"]);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpp_is_discovered_and_counts_as_we_do_in_every_api() {
    let mut server = Server::start("llama");
    let target = server.probe();
    let model = &target["models"][0];
    let found = json!([target["engine"], model["id"], model["context_tokens"], model["max_concurrency"]]);
    assert_eq!(found, json!(["llama.cpp", "smollm2", 1024, 4]));
    server.drive("smollm2", &["chat", "completions", "responses", "messages"], 8);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpps_counters_and_timings_agree_with_ours() {
    let stage = Server::start("llama").run(5, "--input-tokens 24 --output-tokens 24");
    let figure = |pointer| number(&stage, pointer);
    assert_eq!([figure("/total_output_tokens"), figure("/server/counters/output_tokens")], [120.0; 2]);
    let cached = (5.0 * figure("/cached_tokens/mean")).round();
    assert_eq!(figure("/server/counters/input_tokens"), figure("/total_input_tokens") - cached);
    assert!(!warnings(&stage).contains(&"other_traffic"));

    let (ours, theirs) =
        (figure("/e2e_ms/mean") - figure("/ttft_ms/mean"), figure("/server/phases_ms/decode/mean"));
    println!("decode: ours {ours:.2} ms, llama.cpp's {theirs:.2} ms");
    assert!((ours / theirs - 1.0).abs() < 0.05, "ours {ours} ms, theirs {theirs} ms");
    assert_time_is_explained(&stage);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpps_reasoning_has_both_phases_in_every_api() {
    let stages = Server::start("llama-think").drive("smollm2-think", &["chat", "responses", "messages"], 24);
    stages.iter().for_each(assert_both_phases);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpp_confirms_the_lengths_of_prompts_made_with_a_tokenizer() {
    let mut server = Server::start("llama");
    for length in [7.0, 48.0] {
        let stage = server
            .run(4, &format!("--api completions --input-tokens {length} --output-tokens 2 {}", tokenizer()));
        assert_eq!([number(&stage, "/input_tokens/min"), number(&stage, "/input_tokens/max")], [length; 2]);
        assert_eq!(stage["token_sources"]["input"], json!({"usage": 4}));
    }
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpp_caches_a_shared_prefix_and_otherwise_only_its_template() {
    let mut server = Server::start("llama");
    let templated = server.ask("/apply-template", json!({"messages": [{"role": "user", "content": PROMPT}]}));
    let before_prompt = templated["prompt"].as_str().unwrap().split(PROMPT).next();
    let template =
        server.ask("/tokenize", json!({"content": before_prompt}))["tokens"].as_array().unwrap().len() as f64;

    let flags = format!("--input-tokens 16 --output-tokens 2 {}", tokenizer());
    // Under a random salt, a prompt would now and then share its first word with a preflight request.
    let cold = server.run(4, &format!("{flags} --salt cold"));
    assert!(number(&cold, "/cached_tokens/max") <= template, "{} of {template}", cold["cached_tokens"]);
    assert!(!warnings(&cold).contains(&"unplanned_cache_hits"));
    let shared = server.run(4, &format!("{flags} --salt shared --prefix-tokens 64"));
    assert_eq!(number(&shared, "/cached_tokens/p50"), template + 64.0);
    assert_eq!(number(&shared, "/input_tokens/mean"), number(&cold, "/input_tokens/mean") + 64.0);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpp_is_sent_no_load_that_exceeds_a_slot() {
    Server::start("llama").call("--input-tokens 1500 --output-tokens 4 --requests 1").exits(2).says("1024");
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpp_counts_a_batch_of_embeddings_as_we_do() {
    let flags = format!("--input-tokens 10 --batch-size 3 {}", tokenizer());
    let mut server = Server::start("llama-embed");
    assert_eq!(server.run(1, "--input-tokens 10")["api"], "embeddings");
    let stage = server.run(2, &flags);
    assert_eq!((&stage["total_input_tokens"], &stage["ttft_ms"]), (&json!(60), &Value::Null));
    assert!(!stage["warnings"].to_string().contains("server_disagrees"), "{}", stage["warnings"]);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn llama_cpps_reranker_is_found_and_counts_as_we_do() {
    let mut server = Server::start("llama-rerank");
    let stage = server.run(2, "--input-tokens 30");
    let documents = number(&stage, "/documents_per_s") * number(&stage, "/duration_s");
    assert_eq!((&stage["api"], documents.round()), (&json!("rerank"), 20.0));

    let answer = "Air scatters blue light more than red light, so the sky looks blue.";
    let reply =
        server.ask("/v1/rerank", json!({"query": PROMPT, "documents": ["Bread needs yeast.", answer]}));
    assert_eq!(reply["results"][0]["index"], 1, "the model does not work: {reply}");
    // Each of the 16 tokens of our queries is one word, and so is each `the`.
    let direct = server.ask("/v1/rerank", json!({"query": "the ".repeat(16), "documents": vec![answer; 3]}));
    let stage = server.run(1, &format!("--prompt '{answer}' --documents 3"));
    assert_eq!(stage["total_input_tokens"], direct["usage"]["prompt_tokens"]);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn ollama_is_discovered_and_counts_as_we_do_in_every_api() {
    let mut server = Server::start("ollama");
    let apis = ["ollama-chat", "ollama-generate", "chat", "completions", "responses", "messages"];
    server.drive("smollm2", &apis, 8);
    let target = server.probe();
    let model =
        target["models"].as_array().unwrap().iter().find(|model| model["id"] == "smollm2:latest").unwrap();
    assert_eq!(json!([target["engine"], model["context_tokens"]]), json!(["ollama", 1024]));
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn ollamas_thinking_has_both_phases_in_every_api() {
    let apis = ["ollama-chat", "ollama-generate", "chat", "responses", "messages"];
    Server::start("ollama").drive("smollm2-think", &apis, 20).iter().for_each(assert_both_phases);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn ollamas_durations_explain_our_time_and_its_load_time_is_kept_apart() {
    let stage =
        Server::start("ollama").run(5, &format!("--model smollm2 --prompt '{PROMPT}' --output-tokens 24"));
    assert!(number(&stage, "/model_load_ms") > number(&stage, "/server/phases_ms/load/p50"));
    assert_time_is_explained(&stage);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn ollama_is_sent_no_load_that_it_would_cut() {
    let mut server = Server::start("ollama");
    // The second model runs in the runner that the first one started, and Ollama does not list it as loaded.
    for model in ["smollm2", "smollm2-think"] {
        server
            .call(&format!("--model {model} --input-tokens 1500 --output-tokens 4 --requests 1"))
            .exits(2)
            .says("1024");
    }
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn a_prompt_that_ollama_cuts_is_named() {
    let small = r#"--model smollm2 --extra-body '{"options":{"num_ctx":256}}'"#;
    let stage = Server::start("ollama")
        .run(1, &format!("{small} --input-tokens 400 --output-tokens 4 --too-long send"));
    assert!(number(&stage, "/input_tokens/max") <= 256.0);
    assert!(warnings(&stage).contains(&"prompt_truncated"), "{}", stage["warnings"]);
}

#[test]
#[ignore = "needs scripts/real-servers.sh install"]
fn ollamas_models_are_compared_from_a_part_of_their_names() {
    let mut server = Server::start("ollama");
    let output =
        server.call(&format!("--model SMOL --prompt '{PROMPT}' --requests 2 --output-tokens 16")).exits(0);
    output.says("smollm2:latest").says("smollm2-think:latest");
    let summary = server.scratch.json("run1/summary.json");
    let stages = summary["stages"].as_array().unwrap();
    assert_eq!(stages.len(), 2);
    for stage in stages {
        assert!(warnings(stage).contains(&"repeated_prompts"));
        let thought = stage["reasoning_tokens"]["mean"].as_f64().is_some_and(|tokens| tokens > 0.0);
        assert_eq!(thought, stage["model"] == "smollm2-think:latest");
    }
}

/// With one slot, three of four requests wait for whole replies, so the first token comes many times later.
#[test]
#[ignore = "needs scripts/real-servers.sh install llama"]
fn versus_starts_llama_cpp_with_each_number_of_slots() {
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (scratch, port) = (Scratch::new(), free_port());
    let serve = format!("--serve '{SCRIPT} serve llama {port} --parallel {{slots}}' --vary slots=1,4");
    let load = "-c 4 -n 16 --repeat 3 --input-tokens 8 --output-tokens 24 --gate ttft";
    scratch.call(&format!("versus 127.0.0.1:{port} {serve} {load} --out run")).exits(0);
    let versus = scratch.json("run/summary.json")["versus"].take();
    assert_eq!(versus["arms"][0]["verdict"], "better", "{versus:#}");
    assert!(scratch.read("run/server-2.log").contains("n_slots = 4"));
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
#[ignore = "needs scripts/real-servers.sh install llama, Chromium, Node.js, and `npm ci` in crates/report/web"]
fn the_report_of_llama_cpp_opens_with_its_answer_and_can_be_used() {
    let mut server = Server::start("llama");
    server.call("-c 1,2,8 -n 24 --input-tokens 8..60 --output-tokens 8 --slo ttft.p95<2m").exits(0);
    let actions = ["desktop", "phone", "contents", "keyboard", "reload", "save"];
    let seen = crate::html::in_browser("reader.js", &server.scratch.path("run1/report.html"), actions);
    let says = |pointer: &str, text: &str| seen.pointer(pointer).unwrap().to_string().contains(text);
    assert!(says("/desktop/text", "Best load within") && says("/phone/text", "Best load within"), "{seen:#}");
    assert!(
        says("/contents/text", "chatcmpl-") && says("/contents/charts", "against prompt tokens"),
        "{seen:#}"
    );
    assert_eq!(
        (&seen["keyboard"][0], &seen["reload"]["reloaded"]),
        (&seen["keyboard"][1], &seen["reload"]["chosen"])
    );
    assert_eq!(seen["save"]["isPng"], true);
}
