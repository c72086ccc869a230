//! `versus`, against simulators and scripted servers.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::compare::conform;
use crate::scripted::Scripted;
use crate::support::{BINARY, Output, Scratch, free_port, number, signal, wait_for, warnings};

const SHORT: &str = "--input-tokens 16 --output-tokens 4";
const LOAD: &str = "--concurrency 2 --requests 32 --input-tokens 16 --output-tokens 4";

fn of_stages(summary: &Value, pointer: &str) -> Vec<Value> {
    let stages = summary["stages"].as_array().unwrap();
    stages.iter().map(|stage| stage.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn prompts(server: &Scripted) -> Vec<String> {
    let mut prompts: Vec<_> = server.measured().iter().map(|it| it.body["messages"].to_string()).collect();
    prompts.sort();
    prompts
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// Writes `serve.sh`, which runs `first` and then becomes a simulator with the flags that it is given.
fn write_server_script(scratch: &Scratch, port: u16, first: &str) {
    let script = format!("#!/bin/sh\n{first}\nexec '{BINARY}' sim --port {port} --instant \"$@\"\n");
    scratch.write("serve.sh", script);
    std::fs::set_permissions(scratch.path("serve.sh"), std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_answer_comes_first_and_can_be_made_again() {
    let scratch = Scratch::new();
    let [slow, fast] =
        ["120ms", "10ms"].map(|ttft| scratch.sim(&format!("--instant --ttft {ttft} --itl 2ms")));
    let flags = format!("{LOAD} --price-per-hour 2 --gpus 2 --out run");
    let output = scratch.call(&format!("versus {} {} {flags}", slow.url, fast.url)).exits(0);
    let opening: String = output.stdout.lines().take(8).collect();
    assert!(opening.contains(&format!("Best: {}.", fast.url)), "{}", output.stdout);
    output.says("A million tokens cost").says("with 95% confidence").says("are identical");

    let summary = scratch.json("run/summary.json");
    conform::validate(&summary);
    let (versus, arm) = (&summary["versus"], &summary["versus"]["arms"][0]);
    assert_eq!((&versus["baseline"], &versus["best"]), (&json!(slow.url), &json!(fast.url)));
    assert_eq!((&arm["verdict"], &arm["pairs"]), (&json!("better"), &json!(32)));
    assert_eq!(arm["agreement"]["replies"], 32);
    let stage = &summary["stages"][1];
    assert_eq!(number(&stage["output_tokens_per_s_per_gpu"]), number(&stage["output_tokens_per_s"]) / 2.0);

    scratch.call("report run --format json --out again.json").exits(0);
    assert_eq!(scratch.json("again.json"), summary);
    scratch.call("collect run --out table.csv").exits(0);
    assert!(scratch.read("table.csv").lines().last().unwrap().contains(&format!(",{},", fast.url)));
}

#[test]
fn only_a_gate_turns_a_worse_arm_into_exit_1() {
    let scratch = Scratch::new();
    let [fast, slow] = ["10ms", "120ms"].map(|ttft| scratch.sim(&format!("--instant --ttft {ttft}")));
    let line = format!("versus {} {} {LOAD}", fast.url, slow.url);
    scratch.call(&format!("{line} --out plain")).exits(0).says("worse");
    scratch.call(&format!("{line} --gate ttft --out gated")).exits(1).says("is worse than");
    scratch.call(&format!("{line} --gate ttft --threshold ttft=100000% --out loose")).exits(0);
}

#[test]
fn arms_take_turns_with_the_same_prompts() {
    let (scratch, servers) = (Scratch::new(), [Scripted::healthy(), Scripted::healthy()]);
    scratch
        .call(&format!("versus {} {} --model m {LOAD} --out run", servers[0].url, servers[1].url))
        .exits(0);
    assert_eq!((prompts(&servers[0]).len(), prompts(&servers[0])), (32, prompts(&servers[1])));

    let mut requests = scratch.requests("run");
    requests.sort_by_key(|it| it.request.sent);
    let mut turns: Vec<_> =
        requests.iter().map(|it| (it.request.plan.block, it.request.plan.stage)).collect();
    turns.dedup();
    assert_eq!(Vec::from_iter(turns.iter().map(|turn| turn.1)), [0, 1, 1, 0, 0, 1, 1, 0]);
}

#[test]
fn together_the_arms_overlap() {
    let scratch = Scratch::new();
    let sims = [(); 2].map(|()| scratch.sim("--instant --ttft 500ms"));
    let line = format!("versus {} {} --together -c 2 -n 4 {SHORT} --out run", sims[0].url, sims[1].url);
    scratch.call(&line).exits(0).says("at the same time");
    let requests = scratch.requests("run");
    let span = |stage: u32| {
        let own = || requests.iter().map(|it| &it.request).filter(move |it| it.plan.stage == stage);
        (own().map(|it| it.due).min().unwrap(), own().map(|it| it.ended).max().unwrap())
    };
    assert!(span(0).0 < span(1).1 && span(1).0 < span(0).1);
}

#[test]
fn varied_flags_give_their_product_and_each_arm_its_own_text() {
    let (scratch, server) = (Scratch::new(), Scripted::healthy());
    let vary = r#"--vary temperature=0,1 --vary 'extra-body={"top_k":1,"n":1},{}'"#;
    scratch.call(&format!("versus {} --model m {vary} -c 1 -n 4 {SHORT} --out run", server.url)).exits(0);
    let names = of_stages(&scratch.json("run/summary.json"), "/arm");
    assert_eq!((names.len(), &names[3]), (4, &json!("temperature=1, extra-body={}")));
    let sent = server.measured();
    for (temperature, top_k) in [(0.0, json!(1)), (0.0, Value::Null), (1.0, json!(1)), (1.0, Value::Null)] {
        let own = sent.iter().filter(|it| it.body["temperature"] == temperature && it.body["top_k"] == top_k);
        assert_eq!(own.count(), 4, "{temperature}, {top_k}");
    }
    let mut distinct = prompts(&server);
    distinct.dedup();
    assert_eq!(distinct.len(), 16);
}

#[test]
fn run_compares_thinking_on_and_off_and_skips_a_model_that_cannot_think() {
    let scratch = Scratch::new();
    let flags = "--think on,off -c 1 -n 4 --input-tokens 16 --output-tokens 8";
    let thinker = scratch.sim("--instant --ollama --reasoning-tokens 5");
    scratch.call(&format!("run {} {flags} --out both", thinker.url)).exits(0);
    let summary = scratch.json("both/summary.json");
    assert_eq!(of_stages(&summary, "/arm"), ["think=on", "think=off"]);
    assert_eq!(
        of_stages(&summary, "/reasoning_ms").iter().map(Value::is_null).collect::<Vec<_>>(),
        [false, true]
    );

    let plain = scratch.sim("--instant --ollama");
    scratch.call(&format!("run {} {flags} --out one", plain.url)).exits(0).says("cannot think");
    assert_eq!(of_stages(&scratch.json("one/summary.json"), "/arm"), ["think=off"]);
}

#[test]
fn a_key_reaches_only_its_own_arm_and_no_result() {
    let (scratch, servers) = (Scratch::new(), [Scripted::healthy(), Scripted::healthy()]);
    let [a, b] = [&servers[0].url, &servers[1].url];
    scratch.call(&format!("versus {a} {b} --api-key sk-shared-0123456789")).exits(2).says("api-key-env");
    scratch.write(
        "arms.toml",
        format!(
            "[[arm]]\nurl = '{a}'\nmodel = 'x'\napi-key-env = 'KEY_A'\n[[arm]]\nurl = '{b}'\nmodel = 'y'\n"
        ),
    );
    let line = format!("versus arms.toml -c 1 -n 2 {SHORT} --out run");
    scratch.call(&line).exits(2).says("KEY_A");
    let mut command = scratch.command(&line);
    command.env("KEY_A", "sk-first-0123456789").env("TOKOMETER_API_KEY", "sk-ambient-0123456789");
    Output::of(command.spawn().unwrap()).exits(0);
    let seen = servers.each_ref().map(|server| {
        let request = server.measured().remove(0);
        (request.body["model"].to_string(), request.header("authorization").map(str::to_owned))
    });
    assert_eq!(seen, [("\"x\"".into(), Some("Bearer sk-first-0123456789".into())), ("\"y\"".into(), None)]);
    for file in ["run.json", "summary.json", "report.html"] {
        assert!(!scratch.read(&format!("run/{file}")).contains("0123456789"), "{file}");
    }
}

#[test]
fn a_budget_ends_once_the_verdict_is_clear() {
    let scratch = Scratch::new();
    let [fast, slow] = ["2ms", "20ms"].map(|ttft| scratch.sim(&format!("--instant --ttft {ttft}")));
    let flags = format!("--concurrency 1 --budget 10m --gate ttft {SHORT} --out run");
    scratch
        .call(&format!("versus {} {} {flags}", slow.url, fast.url))
        .exits(0)
        .says("until the verdict was clear");
    assert_eq!(of_stages(&scratch.json("run/summary.json"), "/stop"), ["decided"; 2]);
}

#[test]
fn an_arm_with_shorter_replies_is_doubted_in_the_answer() {
    let scratch = Scratch::new();
    let [whole, cut] = ["", "--stop-after 4"].map(|flag| scratch.sim(&format!("--instant --itl 3ms {flag}")));
    let flags = "-c 2 -n 16 --input-tokens 16 --output-tokens 20 --no-ignore-eos --out run";
    scratch.call(&format!("versus {} {} {flags}", whole.url, cut.url)).exits(0).says("But:");
    assert!(warnings(&scratch.json("run/summary.json")).contains(&"shorter_replies"));
}

#[test]
fn an_arm_that_is_down_is_named_and_the_others_go_on() {
    let (scratch, closed) = (Scratch::new(), stub::ClosedPort::reserve());
    let sims = [(); 2].map(|()| scratch.sim("--instant"));
    let (flags, down) = (format!("-c 1 -n 2 {SHORT}"), closed.address.to_string());
    scratch.call(&format!("versus {} {down} {flags} --out two", sims[0].url)).exits(3).says(&down);
    let line = format!("versus {down} {} {} {flags} --out three", sims[0].url, sims[1].url);
    scratch.call(&line).exits(1).says("is left out");
    let summary = scratch.json("three/summary.json");
    assert_eq!(summary["versus"]["baseline"], sims[0].url);
    assert_eq!(of_stages(&summary, "/requests/ok").iter().map(number).sum::<f64>(), 4.0);
}

#[test]
fn what_makes_no_comparison_is_refused_before_any_load() {
    let (scratch, idle) = (Scratch::new(), stub::IdlePort::open());
    scratch.write("serve.toml", "serve = 'touch started'\n");
    for (flags, cause) in [
        ("", "nothing to compare"),
        ("--vary slots=1,2", "neither a flag"),
        ("--vary requests=1,2", "all arms share"),
        ("--vary api-key=a,b", "api-key-env"),
        ("--vary seed=1,2 --vary seed=3,4", "varied twice"),
        ("--vary concurrency=1,many", "many"),
        ("--vary n=1,2 --serve 'server {n} {other}'", "{other}"),
        ("--vary n=1,2 --serve 'server {n} > log'", "no shell"),
        ("serve.toml --vary seed=1,2", "command line"),
    ] {
        scratch.call(&format!("versus {} {flags}", idle.address)).exits(2).says(cause);
    }
    assert!(!idle.was_contacted() && !scratch.path("started").exists());
}

#[test]
fn served_settings_are_ranked_and_one_that_does_not_start_is_reported() {
    let (scratch, port) = (Scratch::new(), free_port());
    write_server_script(&scratch, port, "echo \"started with $*\"");
    let serve =
        "--serve './serve.sh --ttft {wait} --api-key sk-server-0123456789' --api-key sk-server-0123456789";
    let vary = "--vary 'wait=100ms,$(touch hacked),5ms'";
    let output =
        scratch.call(&format!("versus 127.0.0.1:{port} {serve} {vary} -c 2 -n 32 {SHORT} --out run"));
    output.exits(1).says("Best: wait=5ms.").says("its server ended").says("alternating order");
    assert!(!is_listening(port) && !scratch.path("hacked").exists());
    let log = scratch.read("run/server-1.log");
    assert_eq!(log.matches("started with --ttft 100ms --api-key [hidden]").count(), 4, "{log}");
    assert!(!scratch.read("run/run.json").contains("0123456789"));
}

#[test]
fn a_server_that_already_listens_is_not_taken_for_the_served_one() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant");
    let line = format!("versus {} --serve 'touch {{name}}' --vary name=a,b", sim.url);
    scratch.call(&line).exits(2).says("already listens");
    assert!(!scratch.path("a").exists());
}

#[test]
fn the_server_and_its_children_end_however_the_run_does() {
    for ending in [Signal::SIGINT, Signal::SIGKILL] {
        let (scratch, port) = (Scratch::new(), free_port());
        write_server_script(&scratch, port, "sleep 300 & echo $! >child");
        let serve = "--serve './serve.sh --ttft {wait}' --vary wait=50ms,60ms";
        let line = format!("versus 127.0.0.1:{port} {serve} -c 1 --duration 2m {SHORT} --out run");
        let run = scratch.command(&line).spawn().unwrap();
        wait_for(|| is_listening(port));
        let child = scratch.read("child").trim().parse().unwrap();
        signal(&run, ending);
        assert_eq!(Output::of(run).code, (ending == Signal::SIGINT).then_some(130));
        // Without an init that reaps it, an ended child stays as a zombie.
        let is_zombie =
            || std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|it| it.contains(") Z"));
        wait_for(|| !is_listening(port) && (kill(Pid::from_raw(child), None).is_err() || is_zombie()));
    }
}
