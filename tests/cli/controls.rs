//! The flags that change the server, and those that add to each request.

use serde_json::json;
use stub::{Reply, Request, Server};

use crate::scripted::{Scripted, is_preflight_id, succeed};
use crate::support::{Scratch, warnings};

/// A vLLM whose routes beside inference are answered by `control`.
fn vllm(control: fn(&Request) -> Reply) -> Server {
    Server::raw(move |request, socket| match (&*request.method, &*request.target) {
        ("GET", "/v1/models") => Reply::ok(json!({"data": [{"id": "m", "owned_by": "vllm"}]})).send(socket),
        ("GET", _) | (_, "/tokenize") => Reply::not_found().send(socket),
        (_, "/v1/chat/completions") => succeed(socket),
        _ => control(request).send(socket),
    })
}

/// Each call that changes the server or is part of the load, in order.
fn calls(server: &Server) -> Vec<String> {
    let is_wanted = |request: &Request| {
        request.method == "POST"
            && request.target != "/tokenize"
            && !request.header("x-request-id").is_some_and(is_preflight_id)
    };
    server
        .requests()
        .into_iter()
        .filter(is_wanted)
        .map(|it| it.target.replace("/v1/chat/completions", "load"))
        .collect()
}

#[test]
fn the_cache_is_reset_before_each_stage_and_one_stage_is_profiled() {
    let (scratch, server) =
        (Scratch::new(), vllm(|request| Reply::ok(json!({"success": request.repeat != 1}))));
    scratch.call(&format!("run {} -c 1,2 -n 1 --out plain", server.url)).exits(0);
    assert_eq!(calls(&server), ["load", "load"]);

    scratch
        .call(&format!("run {} -c 1,2 -n 1 --reset-cache --engine-profiler 2 --out r", server.url))
        .exits(0);
    let reset = "/reset_prefix_cache";
    // The second reset is refused once.
    assert_eq!(calls(&server)[2..], [reset, "load", reset, reset, "/start_profile", "load", "/stop_profile"]);
    let stages = scratch.json("r/summary.json")["stages"].take();
    assert_eq!([0, 1].map(|index| warnings(&stages[index]).contains(&"profiled")), [false, true]);
}

#[test]
fn a_missing_route_stops_the_run_before_its_load() {
    for (flag, advice) in
        [("--reset-cache", "VLLM_SERVER_DEV_MODE=1"), ("--engine-profiler", "--profiler-config")]
    {
        let server = vllm(|_| Reply::not_found());
        Scratch::new().call(&format!("run {} -n 1 {flag}", server.url)).exits(2).says(advice);
        assert!(!calls(&server).contains(&"load".into()));
        let other = Scripted::healthy();
        Scratch::new()
            .call(&format!("run {} --model m -n 1 {flag}", other.url))
            .exits(2)
            .says("only vllm and sglang");
        assert!(other.measured().is_empty());
    }
}

#[test]
fn a_reset_that_fails_later_keeps_the_earlier_stages() {
    let (scratch, server) =
        (Scratch::new(), vllm(|request| Reply::new(if request.repeat == 0 { 200 } else { 500 }, "")));
    scratch
        .call(&format!("run {} -c 1,2,3 -n 1 --reset-cache --out r", server.url))
        .exits(1)
        .says("status 500");
    assert_eq!(scratch.stage("r")["requests"]["ok"], 1);
    assert_eq!(calls(&server).iter().filter(|call| *call == "load").count(), 1);
}

#[test]
fn top_p_and_a_file_of_fields_are_sent_and_saved_for_a_repeat() {
    let (scratch, server) = (Scratch::new(), Scripted::healthy());
    scratch.write("body.json", "\u{feff}{\r\n\"top_k\": 5}\r\n");
    let output = scratch
        .call(&format!("run {} -m m -n 1 --top-p 0.9 --extra-body @body.json --json --out r", server.url));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&output.exits(0).stdout).unwrap(),
        scratch.json("r/summary.json")
    );

    std::fs::create_dir(scratch.path("in")).unwrap();
    std::fs::rename(scratch.path("body.json"), scratch.path("in/body.json")).unwrap();
    assert!(!scratch.call("run r --out again").exits(0).stdout.starts_with('{'));
    scratch.write("in/s.toml", "extra-body = '@body.json'\ntop-p = 0.9");
    scratch.call(&format!("run {} in/s.toml -m m -n 1", server.url)).exits(0);
    let sent: Vec<_> =
        server.measured().iter().map(|it| (it.body["top_p"].clone(), it.body["top_k"].clone())).collect();
    assert_eq!(sent, vec![(json!(0.9), json!(5)); 3]);
    scratch.call("run localhost:1 --extra-body @body.json").exits(2).says("body.json");
    scratch.call("run localhost:1 --api embeddings --top-p 0.5").exits(2).says("--top-p");
}
