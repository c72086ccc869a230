//! `probe` as a user sees it. Each engine's replies are tested in the `inspect` crate.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use stub::{Reply, Server};

use crate::support::{Output, Scratch};

/// The URL of a server that gives `reply` to every request.
fn always(reply: Reply) -> String {
    Server::start(move |_| reply.clone()).url
}

/// What `probe --json` printed.
fn target(output: Output) -> Value {
    serde_json::from_str(&output.exits(0).stdout).unwrap()
}

#[test]
fn the_simulator_is_named_as_such_with_its_models_and_context() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--model a,b --context 2048");
    let found = target(scratch.call(&format!("probe {}/v1/ --json", sim.url)));
    assert_eq!((&found["engine"], &found["simulated"]), (&json!("unknown"), &json!(true)));
    assert_eq!(
        (&found["models"][1]["id"], &found["models"][1]["context_tokens"]),
        (&json!("b"), &json!(2048))
    );
    scratch.call(&format!("probe {}", sim.url)).exits(0).says("simulator");
}

#[test]
fn the_table_lines_up_and_shows_escape_sequences_as_text() {
    let models = json!({"data": [
        {"id": "世界", "max_model_len": 131_072, "meta": {"n_params": 8_030_000_000_u64}},
        {"id": "a\x1b[2J", "voices": ["x", "y"]},
    ]});
    let url = always(Reply::ok(models));
    let table = "\
Model       Context  Concurrency  Details
世界         131072            -  8.0B
a\\u{1b}[2J        -            -  2 voices
";
    Scratch::new().call(&format!("probe {url}")).exits(0).says(table);
}

#[test]
fn a_server_without_metadata_is_no_error() {
    let (scratch, url) = (Scratch::new(), always(Reply::new(404, "{}")));
    scratch.call(&format!("probe {url}")).exits(0).says("lists no models").says("HTTP 404");
    let found = target(scratch.call(&format!("probe {url} --json")));
    assert_eq!(found, json!({"engine": "unknown", "version": null, "simulated": false, "models": []}));
}

#[test]
fn a_server_that_fails_to_list_its_models_exits_3_with_the_cause() {
    for (reply, cause) in [
        (Reply::Hang, "no answer within 3s"),
        (Reply::new(500, json!({"error": "engine died"})), "HTTP 500: engine died"),
        (Reply::new(429, ""), "HTTP 429"),
        (Reply::new(407, "<html>"), "proxy that refuses access: HTTP 407"),
        (Reply::new(307, "").header("location", "/v1/models"), "redirects"),
    ] {
        let url = always(reply);
        for command in ["probe", "run"] {
            Scratch::new().call(&format!("{command} {url}")).exits(3).says(cause);
        }
    }
}

#[test]
fn a_proxy_that_refuses_a_tunnel_is_named_as_the_cause() {
    let (scratch, proxy) = (Scratch::new(), always(Reply::new(407, "")));
    // Only the proxy is given the name, so it is never looked up.
    let mut command = scratch.command("probe https://server.invalid");
    let child = command.env("HTTPS_PROXY", &proxy).env("NO_PROXY", "").spawn();
    Output::of(child.unwrap()).exits(3).says("proxy authorization required").says("USER:PASSWORD");
}

#[test]
fn without_a_url_ollama_host_names_the_server() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--ollama --model smol:latest");
    let child =
        scratch.command("probe --json").env("OLLAMA_HOST", sim.url.trim_start_matches("http://")).spawn();
    let model = &target(Output::of(child.unwrap()))["models"][0];
    assert_eq!((&model["id"], &model["meta"]["parameter_size"]), (&json!("smol:latest"), &json!("8B")));
}

#[test]
fn a_missing_key_exits_3_and_the_right_one_works() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--api-key sk-right-key");
    scratch.call(&format!("probe {}", sim.url)).exits(3).says("HTTP 401").says("--api-key");
    scratch.call(&format!("probe {} --api-key sk-right-key", sim.url)).exits(0).says("sim-8b");
}

#[test]
fn a_key_that_may_not_list_models_does_not_block_a_run_that_names_one() {
    let answer = json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]});
    let server = Server::start(move |request| match request.method.as_str() {
        "GET" => Reply::new(403, json!({"error": "Missing scopes"})),
        _ => Reply::ok(&answer),
    });
    let url = server.url;
    let (scratch, run) = (Scratch::new(), format!("run {url} --no-stream --concurrency 1 --requests 1"));
    scratch.call(&run).exits(3).says("Missing scopes");
    scratch.call(&format!("{run} --model m")).exits(0).says("Missing scopes");
}

#[test]
fn a_key_that_the_server_repeats_is_hidden() {
    const KEY: &str = "sk-0123456789";
    let long = format!("{} {KEY}", "x".repeat(50));
    let models = json!({"data": [{"id": KEY, "display_name": long, "meta": {KEY: [KEY]}}]});
    let refusing = always(Reply::new(401, json!({"error": format!("{KEY} is wrong")})));
    let listing = always(Reply::ok(models));
    for (url, flag, code) in [(&refusing, "", 3), (&listing, "", 0), (&listing, "--json", 0)] {
        let output =
            Scratch::new().call(&format!("probe {url} --api-key {KEY} {flag}")).exits(code).says("[hidden]");
        assert!(!format!("{output:?}").contains("sk-0"), "{output:?}");
    }
}

#[test]
fn a_loading_server_exits_3_unless_it_is_waited_for() {
    let scratch = Scratch::new();
    let count = AtomicUsize::new(0);
    let server = Server::start(move |_| match count.fetch_add(1, Ordering::SeqCst) {
        ..25 => Reply::new(503, json!({"error": "Loading model"})),
        _ => Reply::ok(json!({"data": [{"id": "ready"}]})),
    });
    let url = server.url;
    scratch.call(&format!("probe {url}")).exits(3).says("Loading model").says("--wait");
    scratch.call(&format!("probe {url} --wait 5m")).exits(0).says("ready");
}

#[test]
fn a_self_signed_certificate_needs_ca_file_or_insecure() {
    let scratch = Scratch::new();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    scratch.write("cert.pem", identity.cert.pem());
    scratch.write("key.pem", identity.signing_key.serialize_pem());
    let sim = scratch.sim("--tls-cert cert.pem --tls-key key.pem");
    scratch.call(&format!("probe {}", sim.url)).exits(3).says("certificate").says("--ca-file");
    for flag in ["--ca-file cert.pem", "--insecure"] {
        scratch.call(&format!("probe {} {flag}", sim.url)).exits(0).says("sim-8b");
    }
    scratch.call(&format!("probe {}", sim.url.replace("https", "http"))).exits(3).says("with https://");
}

/// Linux ignores new connections once a listener's backlog is full, as a firewall would.
#[cfg(target_os = "linux")]
#[test]
fn a_host_that_drops_packets_is_unreachable_and_not_merely_silent() {
    use nix::sys::socket::{Backlog, listen};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listen(&listener, Backlog::new(0).unwrap()).unwrap();
    let address = listener.local_addr().unwrap();
    let _filler = std::net::TcpStream::connect(address).unwrap();
    Scratch::new().call(&format!("probe {address}")).exits(3).says("cannot connect").says("timed out");
}

#[test]
fn a_bad_url_or_wait_exits_2() {
    Scratch::new().call("probe ftp://127.0.0.1").exits(2).says("not http or https");
    Scratch::new().call("probe ftp://127.0.0.1 --wait 5").exits(2).says("needs a unit");
}
