//! `OPENAI_API_KEY` goes to another host only after that host has asked for a key.

use serde_json::json;
use stub::{Reply, Server};

use crate::scripted::{final_events, token_event};
use crate::support::{Output, Scratch};

const NOTICE: &str = "asks for a key, so the one in OPENAI_API_KEY is sent to it";

/// Answers requests of `guarded_method` with `refusal` unless they have the key.
fn server(guarded_method: &'static str, refusal: Reply) -> Server {
    Server::start(move |request| match (&*request.method, &*request.target) {
        (method, _)
            if method == guarded_method && request.header("authorization") != Some("Bearer sk-mine") =>
        {
            refusal.clone()
        }
        ("POST", _) => Reply::ok(token_event() + &final_events()),
        (_, "/v1/models") => Reply::ok(json!({"data": [{"id": "m"}]})),
        _ => Reply::not_found(),
    })
}

fn call(line: &str, variable: &str) -> Output {
    let scratch = Scratch::new();
    Output::of(scratch.command(line).env(variable, "sk-mine").spawn().unwrap())
}

fn had_key(server: &Server) -> Vec<bool> {
    server.requests().iter().map(|request| request.header("authorization").is_some()).collect()
}

#[test]
fn a_server_that_needs_no_key_never_gets_it() {
    let (open, guarded) = (server("", Reply::not_found()), server("POST", Reply::new(401, "no key")));
    let output =
        call(&format!("run {} {} --requests 4 --out r", open.url, guarded.url), "OPENAI_API_KEY").exits(0);
    assert!(!had_key(&open).contains(&true));
    assert_eq!(output.stderr.matches(NOTICE).count(), 1, "{}", output.stderr);
    assert!(output.stderr.contains(&format!("{} {NOTICE}", guarded.url)));
}

#[test]
fn a_refusal_of_the_model_list_or_of_a_request_brings_the_key() {
    let gemini = Reply::new(400, json!({"error": {"message": "Missing or invalid Authorization header."}}));
    for (method, refusal) in [("GET", Reply::new(401, "")), ("POST", Reply::new(403, "")), ("POST", gemini)] {
        let server = server(method, refusal);
        call(&format!("run {} --requests 2 --out r", server.url), "OPENAI_API_KEY").exits(0).says(NOTICE);
        let had_key = had_key(&server);
        assert!(had_key.is_sorted() && !had_key[0], "{method}: {had_key:?}");
    }
    let server = server("GET", Reply::new(401, ""));
    call(&format!("probe {}", server.url), "OPENAI_API_KEY").exits(0).says(NOTICE);
}

#[test]
fn a_key_that_is_refused_too_is_named_and_not_tried_for_ever() {
    let server = Server::start(|_| Reply::new(401, "no"));
    call(&format!("run {} --model m --out r", server.url), "OPENAI_API_KEY")
        .exits(3)
        .says("Check the key in OPENAI_API_KEY");
}

#[test]
fn our_own_variable_is_sent_at_once() {
    let server = server("", Reply::not_found());
    call(&format!("probe {}", server.url), "TOKOMETER_API_KEY").exits(0);
    assert!(!had_key(&server).contains(&false));
}
