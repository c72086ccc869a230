//! Every API and transport, against the simulator.

use serde_json::json;

use crate::scripted::{Scripted, good};
use crate::support::{Output, Scratch};

const SMALL: &str = "-c 2 -n 4 --input-tokens 30 --output-tokens 12";

#[test]
fn every_api_gives_the_servers_counts_and_both_phases_streamed_or_not() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 2ms --reasoning-tokens 4");
    for api in ["chat", "responses", "messages", "ollama-chat", "ollama-generate", "completions"] {
        for (mode, flag) in [("streamed", ""), ("whole", "--no-stream")] {
            let out = format!("{api}-{mode}");
            scratch.call(&format!("run {} {SMALL} --api {api} {flag} --out {out}", sim.url)).exits(0);
            let stage = scratch.stage(&out);
            assert_eq!(
                (&stage["requests"]["ok"], &stage["total_output_tokens"]),
                (&json!(4), &json!(48)),
                "{out}"
            );
            assert_eq!(
                (stage["ttft_ms"].is_null(), stage["e2e_ms"].is_null()),
                (mode == "whole", false),
                "{out}"
            );
            if mode == "streamed" && api != "completions" {
                assert_eq!(stage["reasoning_tokens"]["mean"], 4.0, "{out}");
            }
        }
    }
}

#[test]
fn a_batch_of_embeddings_counts_all_of_its_inputs() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch
        .call(&format!("run {}/v1/embeddings -n 3 --batch-size 5 --input-tokens 200 --out r", sim.url))
        .exits(0);
    let stage = scratch.stage("r");
    assert!((2850..=3150).contains(&stage["total_input_tokens"].as_u64().unwrap()), "{stage:#}");
    assert_eq!(stage["output_tokens"], json!(null));
}

#[test]
fn https_needs_trust_and_http2_has_no_queue_at_its_stream_limit() {
    let scratch = Scratch::new();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    scratch.write("cert.pem", own.cert.pem());
    scratch.write("key.pem", own.signing_key.serialize_pem());
    let sim = scratch.sim("--instant --ttft 2s --tls-cert cert.pem --tls-key key.pem --max-streams 1");
    let run = |flags| {
        scratch
            .command(&format!("run {} -c 6 -n 6 --output-tokens 3 --input-tokens 30000 {flags}", sim.url))
            .spawn()
            .unwrap()
    };
    let runs = ["", "--ca-file cert.pem --out two", "--insecure --http1 --out one"].map(run);
    let [untrusted, two, one] = runs.map(Output::of);
    untrusted.exits(3).says("--ca-file");
    for (output, out, version) in [(two, "two", "HTTP/2"), (one, "one", "HTTP/1.1")] {
        output.exits(0);
        assert_eq!(scratch.json(&format!("{out}/run.json"))["trials"]["sim-8b"]["http"], version);
        let stage = scratch.stage(out);
        assert_eq!(stage["requests"]["ok"], 6);
        assert!(stage["e2e_from_due_ms"]["max"].as_f64().unwrap() < 3900.0, "a request waited for another");
    }
}

#[test]
fn a_proxy_is_used_and_recorded_but_never_for_loopback() {
    let (scratch, proxy) = (Scratch::new(), Scripted::measuring(|_, socket| good(socket)));
    let sim = scratch.sim("--instant");
    let run = |line: &str| {
        let mut command = scratch.command(line);
        let with_password = proxy.url.replace("://", "://me:hunter2@");
        command.env_clear().env("HTTP_PROXY", with_password);
        Output::of(command.spawn().unwrap()).exits(0);
    };
    run("run http://gpu.invalid:8000 --model m -n 2 --out far");
    run(&format!("run {} -n 2 --out near", sim.url));

    let seen = proxy.measured();
    assert!(seen.len() == 2 && seen[0].head.starts_with("post http://gpu.invalid:8000/v1/chat/completions "));
    assert!(seen[0].head.contains("proxy-authorization: basic"));
    assert_eq!(scratch.json("far/run.json")["client"]["proxy"], proxy.url);
    assert_eq!(scratch.json("near/run.json")["client"]["proxy"], json!(null));
}

#[test]
fn a_server_without_a_chat_route_gets_completions() {
    let server = Scripted::start(|request, socket| match request.body.get("messages") {
        Some(_) => crate::scripted::reply(socket, 404, ""),
        None => good(socket),
    });
    let scratch = Scratch::new();
    scratch.call(&format!("run {} --model m -n 1 --out r", server.url)).exits(0);
    assert_eq!(scratch.stage("r")["api"], "completions");
}

#[test]
fn ollama_host_and_its_key_stand_in_for_the_flags() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ollama --api-key open-sesame");
    let mut command = scratch.command("run -n 1 --out r");
    command.env("OLLAMA_HOST", sim.url.trim_start_matches("http://")).env("OLLAMA_API_KEY", "open-sesame");
    Output::of(command.spawn().unwrap()).exits(0);
    assert_eq!(scratch.stage("r")["requests"]["ok"], 1);
}
