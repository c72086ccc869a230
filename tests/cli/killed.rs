//! Tests of what a run leaves when it is killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stub::{IdlePort, Reply, Server};

use crate::support::{Scratch, wait_for};

#[test]
fn a_run_that_waits_for_its_server_keeps_its_folder_until_it_is_killed() {
    let (scratch, silent) = (Scratch::new(), IdlePort::open());
    let sim = scratch.sim("--instant");
    let again = format!("run {} --concurrency 1 --requests 2 --output-tokens 4 --out r", sim.url);
    let mut first =
        scratch.command(&format!("run http://{} --wait 10m --out r", silent.address)).spawn().unwrap();
    wait_for(|| scratch.path("r/journal.bin").metadata().is_ok_and(|file| file.len() > 0));
    let refused = scratch.call(&again);
    first.kill().unwrap();
    first.wait().unwrap();
    refused.exits(2).says("still being written");
    scratch.call("report r").exits(2).says("a new run can use the folder");
    scratch.call(&again).exits(0);
    assert_eq!(scratch.stage("r")["requests"]["ok"], 2);
}

#[test]
fn every_stage_is_recovered_though_run_json_is_not_rewritten_for_each() {
    const ANSWER: &str = r#"{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}"#;
    let (scratch, is_stuck) = (Scratch::new(), Arc::new(AtomicBool::new(false)));
    let stuck = Arc::clone(&is_stuck);
    let server = Server::raw(move |request, stream| {
        if request.header("x-request-id").is_some_and(|id| id.ends_with("-5-0")) {
            // The sixth stage's request gets no reply.
            stuck.store(true, Ordering::SeqCst);
            return true;
        }
        let reply = if request.method == "POST" { Reply::ok(ANSWER) } else { Reply::not_found() };
        reply.header("content-type", "application/json").send(stream)
    });
    let flags = "--model m --no-stream --prompt hello --concurrency 1 --requests 1 --repeat 9 --out r";
    let mut run = scratch.command(&format!("run {} {flags}", server.url)).spawn().unwrap();
    wait_for(|| is_stuck.load(Ordering::SeqCst));
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(scratch.json("r/run.json")["stages"].as_array().unwrap().len(), 1);

    scratch.call("report r").exits(0);
    let (summary, info) = (scratch.json("r/summary.json"), scratch.json("r/run.json"));
    for index in 0..5 {
        assert_eq!(summary["stages"][index]["requests"]["ok"], 1);
        assert_eq!(summary["stages"][index]["stop"], "done");
        assert_eq!(info["stages"][index]["end"]["stop"], "done");
    }
}
