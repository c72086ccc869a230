//! What reaches the server: the waits after a refusal, the budget, and the names in each request.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;
use stub::{Reply, Request, listen};

use crate::scripted::{Scripted, reply, succeed};
use crate::support::{Scratch, warnings};

fn models_sent(server: &Scripted) -> BTreeSet<String> {
    server.measured().iter().map(|request| request.body["model"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_refused_stream_waits_as_long_as_it_is_told_or_backs_off() {
    let told_to_wait = Reply::new(429, "").header("retry-after", 1);
    for (refusal, min_waits_ms) in [(told_to_wait, [1000, 1000]), (Reply::new(503, ""), [250, 500])] {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let log = arrivals.clone();
        let server = Scripted::after_preflight(move |number, socket| {
            log.lock().unwrap().push(Instant::now());
            match number {
                0 | 1 => refusal.send(socket),
                _ => succeed(socket),
            }
        });
        let scratch = Scratch::new();
        scratch.call(&format!("run {} --model m -c 1 -n 3 --output-tokens 1 --out r", server.url)).exits(0);
        let (stage, arrivals) = (scratch.stage("r"), arrivals.lock().unwrap());
        assert_eq!(stage["requests"]["failed"], 2);
        assert!(warnings(&stage).contains(&"rate_limited"), "{}", stage["warnings"]);
        for (pair, min_ms) in arrivals.windows(2).zip(min_waits_ms) {
            let wait = pair[1] - pair[0];
            assert!(wait >= Duration::from_millis(min_ms), "{wait:?} is less than {min_ms} ms");
        }
        // A wait is not send lag. If it were, two of the three requests, and so the median, would have 250 ms or more.
        assert!(stage["send_lag_ms"]["p50"].as_f64().unwrap() < 250.0, "{}", stage["send_lag_ms"]);
    }
}

#[test]
fn the_token_budget_goes_by_the_cap_that_is_sent() {
    let run = |body: &str| {
        let server = Scripted::healthy();
        let flags =
            format!("--model m -c 8 -n 8 --input-tokens 10 --token-budget 1000 --extra-body '{body}'");
        (Scratch::new().call(&format!("run {} {flags}", server.url)), server.measured().len())
    };
    for body in
        [r#"{"max_tokens": 3000}"#, r#"{"max_completion_tokens": 3000}"#, r#"{"max_tokens": 300, "n": 4}"#]
    {
        assert_eq!(run(body).1, 0, "{body}");
    }
    let (output, sent) = run(r#"{"max_tokens": null}"#);
    output.exits(2).says("takes away the cap");
    assert_eq!(sent, 0);
}

#[test]
fn each_replica_gets_each_adapter() {
    let servers = [(); 2].map(|()| Scripted::healthy());
    let urls = format!("{} {}", servers[0].url, servers[1].url);
    Scratch::new()
        .call(&format!("run {urls} --model m --adapters a,b -c 4 -n 40 --output-tokens 1"))
        .exits(0);
    for server in &servers {
        assert_eq!((models_sent(server), server.measured().len()), (["a".into(), "b".into()].into(), 20));
    }
}

#[test]
fn a_key_that_is_part_of_the_models_name_is_hidden_only_in_what_is_saved() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --model falconer-7b");
    let output = scratch.call(&format!("run {} --api-key falconer -n 2 --output-tokens 2 --out r", sim.url));
    assert!(!output.exits(0).stdout.contains("falconer"));
    assert_eq!(scratch.stage("r")["requests"]["ok"], 2);
    assert!(!scratch.read("r/run.json").contains("falconer"));
}

#[test]
fn a_body_that_is_refused_before_it_is_read_fails_with_the_servers_status_and_goes_once() {
    const MAX_BODY: usize = 100_000;
    let refused = Arc::new(AtomicUsize::new(0));
    let count = refused.clone();
    let address = listen(move |socket| {
        let mut reader = BufReader::new(socket);
        while let Some(head) = Request::read_head(&mut reader) {
            if head.content_length() >= MAX_BODY {
                count.fetch_add(1, Ordering::SeqCst);
                reply(reader.get_mut(), 413, "too large");
                return;
            }
            match head.read_body(&mut reader) {
                Some(request) if request.method == "POST" => succeed(reader.get_mut()),
                _ => reply(reader.get_mut(), 404, ""),
            };
        }
    });
    let scratch = Scratch::new();
    scratch
        .call(&format!("run {address} --model m -c 1 -n 3 --input-tokens 1000000 --output-tokens 1 --out r"));
    assert_eq!((&scratch.stage("r")["errors"], refused.load(Ordering::SeqCst)), (&json!({"http_413": 3}), 3));
}
