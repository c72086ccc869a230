//! Every API and transport, against the simulator.

use serde_json::json;
use stub::IdlePort;

use crate::scripted::{Scripted, reply, succeed};
use crate::support::{Output, Scratch, number};

const SMALL: &str = "-c 2 -n 4 --input-tokens 30 --output-tokens 12";

#[test]
fn every_api_gives_the_servers_counts_and_both_phases_streamed_or_not() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 2ms --reasoning-tokens 4");
    for api in
        ["chat", "responses", "messages", "ollama-chat", "ollama-generate", "completions", "sglang-generate"]
    {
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
            if mode == "streamed" && !["completions", "sglang-generate"].contains(&api) {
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
    assert_eq!(stage["total_input_tokens"], 3 * 5 * 200);
    assert_eq!(stage["output_tokens"], json!(null));
}

#[test]
fn rerank_is_chosen_by_name_by_url_or_by_documents_and_counts_each_document() {
    /// The simulator, like a cross-encoder, reads the query again with each document.
    const QUERY_TOKENS: u32 = 16;
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    for (out, choice, documents) in [
        ("name", " --api rerank --documents 3", 3),
        ("url", "/v1/rerank --documents 5", 5),
        ("documents", " --documents 1", 1),
        ("default", "/v1/rerank", 10),
    ] {
        let line = format!("run {}{choice} -c 2 -n 4 --input-tokens 30 --out {out}", sim.url);
        scratch.call(&line).exits(0).says("documents/s");
        let stage = scratch.stage(out);
        assert_eq!((&stage["api"], &stage["requests"]["ok"]), (&json!("rerank"), &json!(4)), "{out}");
        assert_eq!(stage["total_input_tokens"], 4 * documents * (QUERY_TOKENS + 30), "{out}");
        let counted = number(&stage["documents_per_s"]) * number(&stage["duration_s"]);
        assert!((counted - f64::from(4 * documents)).abs() < 1e-6, "{out}: {counted}");
        assert_eq!(stage["e2e_ms"]["count"], 4, "{out}");
        for key in ["ttft_ms", "tpot_ms", "output_tokens", "output_tokens_per_s"] {
            assert_eq!(stage[key], json!(null), "{out}: {key}");
        }
    }
}

#[test]
fn collect_has_documents_per_s_only_for_rerank_and_reads_it_back() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    scratch.call(&format!("run {} -n 2 --input-tokens 30 --documents 3 --out rerank", sim.url)).exits(0);
    scratch.call(&format!("run {} {SMALL} --out chat", sim.url)).exits(0);
    scratch.call("collect chat rerank --out t.parquet").exits(0);
    scratch.call("collect t.parquet --out t.csv").exits(0).says("2 rows");
    let rows = crate::collect::rows(&scratch, "t.csv");
    let cell = |api: &str| &rows.iter().find(|row| row["api"] == api).unwrap()["documents_per_s"];
    assert_eq!(cell("chat"), "");
    assert_eq!(cell("rerank").parse(), Ok(number(&scratch.stage("rerank")["documents_per_s"])));
}

#[test]
fn flags_that_do_not_go_with_rerank_are_refused_before_any_request() {
    let (scratch, port) = (Scratch::new(), IdlePort::open());
    for (flags, message) in [
        (" --documents 0", "--documents"),
        (" --documents 3 --api chat", "--api rerank"),
        ("/v1/embeddings --documents 3", "--api rerank"),
        (" --documents 3 --batch-size 2", "either --documents or --batch-size"),
        (" --documents 3 --turns 2", "neither turns nor images"),
        (" --documents 3 --images 1", "neither turns nor images"),
        (" --api rerank --batch-size 2", "--api embeddings"),
        (" --api rerank --turns 2", "the rerank API has no conversations"),
        (" --api rerank --images 1", "the rerank API takes no images"),
        (" --api rerank --think low", "the rerank API has no setting for --think"),
        (" --api rerank --slo ttft.p50<1s", "only e2e"),
    ] {
        scratch.call(&format!("run {}{flags} -n 1", port.address)).exits(2).says(message);
    }
    scratch.call("workload --requests 2 --documents 3 --out w.jsonl").exits(2).says("to `run` instead");
    assert!(!port.was_contacted());
}

#[test]
fn https_needs_trust_and_http2_has_no_queue_at_its_stream_limit() {
    let scratch = Scratch::new();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    scratch.write("cert.pem", identity.cert.pem());
    scratch.write("key.pem", identity.signing_key.serialize_pem());
    let sim = scratch.sim("--instant --ttft 2s --tls-cert cert.pem --tls-key key.pem --max-streams 1");
    let run = |flags| {
        scratch
            .command(&format!("run {} -c 6 -n 6 --output-tokens 3 --input-tokens 30000 {flags}", sim.url))
            .spawn()
            .unwrap()
    };
    let runs = ["", "--ca-file cert.pem --out http2", "--insecure --http1 --out http1"].map(run);
    let [untrusted, http2, http1] = runs.map(Output::of);
    untrusted.exits(3).says("--ca-file");
    for (output, out, version) in [(http2, "http2", "HTTP/2"), (http1, "http1", "HTTP/1.1")] {
        output.exits(0);
        assert_eq!(scratch.json(&format!("{out}/run.json"))["trials"]["sim-8b"]["http"], version);
        let stage = scratch.stage(out);
        assert_eq!(stage["requests"]["ok"], 6);
        assert!(stage["e2e_from_due_ms"]["max"].as_f64().unwrap() < 3900.0, "a request waited for another");
    }
}

#[test]
fn a_proxy_is_used_and_recorded_but_never_for_loopback() {
    let (scratch, proxy) = (Scratch::new(), Scripted::healthy());
    let sim = scratch.sim("--instant");
    let run = |line: &str| {
        let mut command = scratch.command(line);
        let with_password = proxy.url.replace("://", "://me:hunter2@");
        command.env_clear().env("HTTP_PROXY", with_password);
        Output::of(command.spawn().unwrap()).exits(0);
    };
    run("run http://gpu.invalid:8000 --model m -n 2 --out far");
    run(&format!("run {} -n 2 --out near", sim.url));

    let proxied = proxy.measured();
    assert_eq!(proxied.len(), 2);
    assert_eq!(proxied[0].line(), "POST http://gpu.invalid:8000/v1/chat/completions");
    // Base64 of `me:hunter2`.
    assert_eq!(proxied[0].header("proxy-authorization"), Some("Basic bWU6aHVudGVyMg=="));
    assert_eq!(scratch.json("far/run.json")["client"]["proxy"], proxy.url);
    assert_eq!(scratch.json("near/run.json")["client"]["proxy"], json!(null));
}

#[test]
fn a_server_without_a_chat_route_gets_completions() {
    let server = Scripted::start(|request, socket| match request.body.get("messages") {
        Some(_) => reply(socket, 404, ""),
        None => succeed(socket),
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
