//! Servers that misbehave, and machines that run out of something.

use std::net::Shutdown;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stub::{ClosedPort, Reply, write};

use crate::scripted::{STREAM_HEAD, Scripted, chunk, final_events, reply, succeed, token_event};
use crate::support::{BINARY, Output, Scratch, signal, wait_for, warnings};

/// Runs tiny requests against `server`, and returns the output and the stage.
fn run(server: &Scripted, flags: &str) -> (Output, Value) {
    let scratch = Scratch::new();
    let output = scratch
        .call(&format!("run {} --model m --input-tokens 8 --output-tokens 1 --out r {flags}", server.url));
    (output, scratch.stage("r"))
}

#[test]
fn a_connection_closed_between_requests_is_replaced_and_nothing_is_sent_twice() {
    let server = Scripted::after_preflight(|_, socket| {
        succeed(socket);
        // The close lags the reply, so that the next request is already on its way.
        sleep(Duration::from_millis(30));
        socket.shutdown(Shutdown::Write).ok();
        false
    });
    let (_, stage) = run(&server, "--concurrency 1 --requests 6");
    assert_eq!(
        (&stage["requests"]["ok"], server.measured().len()),
        (&json!(6), 6),
        "{}",
        stage["error_groups"]
    );
}

#[test]
fn a_request_that_was_read_and_dropped_fails_and_is_not_retried() {
    let server = Scripted::after_preflight(|number, socket| number % 2 == 0 && succeed(socket));
    let (_, stage) = run(&server, "--concurrency 1 --requests 6");
    assert_eq!((&stage["errors"], server.measured().len()), (&json!({"incomplete": 3}), 6));
}

#[test]
fn each_bad_reply_fails_only_its_own_request() {
    let server = Scripted::after_preflight(|number, socket| match number {
        0 => write(socket, "\x00\x01 not http\r\n\r\n"),
        1 => write(socket, &format!("{STREAM_HEAD}xyz\r\n")),
        2 => {
            write(socket, &format!("{STREAM_HEAD}ffffffff\r\ndata: "))
                && (0..64).all(|_| write(socket, &"x".repeat(1 << 20)))
        }
        3 => Reply::new(307, "").header("location", "/elsewhere").send(socket),
        4 => reply(socket, 500, &"endless \x1b[2J ".repeat(100_000)),
        _ => succeed(socket),
    });
    let (output, stage) = run(&server, "--concurrency 1 --requests 6");
    assert_eq!(stage["errors"], json!({"malformed": 3, "http_307": 1, "http_500": 1}));
    let output = output.exits(0).says("16 MiB").says("/elsewhere");
    assert!(!output.stdout.contains('\x1b'));
}

#[test]
fn keep_alive_comments_do_not_hold_off_the_idle_timeout() {
    let server = Scripted::after_preflight(|_, socket| {
        write(socket, STREAM_HEAD);
        (0..600).all(|_| {
            sleep(Duration::from_millis(50));
            write(socket, &chunk(":\n\n"))
        })
    });
    let (output, stage) = run(&server, "--requests 1 --idle-timeout 300ms");
    assert_eq!(stage["errors"], json!({"timeout": 1}));
    output.exits(1).says("--idle-timeout");
}

#[test]
fn a_body_left_open_after_done_is_a_success() {
    let server = Scripted::after_preflight(|_, socket| {
        write(socket, &format!("{STREAM_HEAD}{}", chunk(&(token_event() + &final_events()))))
    });
    assert_eq!(run(&server, "--requests 1").1["requests"]["ok"], 1);
}

#[test]
fn timings_survive_a_proxys_header_and_a_late_end() {
    const TIMINGS: &str = "server_queue;dur=5, server_ttft;dur=20, server_e2e;dur=100";
    let in_headers = Scripted::after_preflight(|_, socket| {
        let reply = Reply::ok(token_event() + &final_events());
        reply.header("server-timing", TIMINGS).header("server-timing", "proxy;dur=3").send(socket)
    });
    let in_trailing_event = Scripted::after_preflight(|_, socket| {
        write(socket, &format!("{STREAM_HEAD}{}", chunk(&token_event())));
        sleep(Duration::from_millis(1300));
        write(socket, &chunk(&final_events()));
        sleep(Duration::from_millis(120));
        let event = format!("event: trtllm.perf_metrics\ndata: {}\n\n", json!({"Server-Timing": TIMINGS}));
        write(socket, &(chunk(&event) + &chunk("")))
    });
    for server in [in_headers, in_trailing_event] {
        assert_eq!(run(&server, "--requests 1").1["server"]["phases_ms"]["queue"]["mean"], 5.0);
    }
}

#[test]
fn a_compressed_reply_is_named() {
    let server =
        Scripted::after_preflight(|_, socket| Reply::ok("x").header("content-encoding", "gzip").send(socket));
    run(&server, "--requests 1").0.exits(1).says("compressed");
}

#[test]
fn plain_json_in_place_of_a_stream_has_no_ttft_and_says_why() {
    let body = json!({"choices": [{"message": {"content": "word"}, "finish_reason": "length"}]}).to_string();
    let (_, stage) = run(&Scripted::start(move |_, socket| reply(socket, 200, &body)), "--requests 2");
    assert_eq!((&stage["requests"]["ok"], &stage["ttft_ms"]), (&json!(2), &Value::Null));
    assert!(warnings(&stage).contains(&"buffered_stream"), "{stage:#}");
}

#[test]
fn each_replica_gets_its_own_credentials() {
    let servers = [(); 2].map(|()| Scripted::healthy());
    let [first, second] = [(0, "a:b"), (1, "c:d")]
        .map(|(index, user)| servers[index].url.replace("://", &format!("://{user}@")));
    Scratch::new().call(&format!("run {first} {second} --model m --requests 2")).exits(0);
    // Base64 of `a:b` and `c:d`.
    for (server, basic) in servers.iter().zip(["Basic YTpi", "Basic Yzpk"]) {
        assert_eq!(server.measured()[0].header("authorization"), Some(basic));
    }
}

#[test]
fn what_is_unsent_or_unfinished_after_the_drain_is_a_timeout() {
    let server = Scripted::after_preflight(|_, socket| write(socket, STREAM_HEAD));
    let (_, stage) = run(&server, "--rate 50 --requests 5 --max-in-flight 2 --drain 300ms");
    assert_eq!((&stage["errors"], server.measured().len()), (&json!({"timeout": 5}), 2));
}

#[test]
fn a_server_that_dies_gives_connect_errors() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 20ms --log truth.jsonl");
    let child = scratch
        .command(&format!("run {} -c 2 --duration 4s --output-tokens 9 --out r", sim.url))
        .spawn()
        .unwrap();
    wait_for(|| scratch.read("truth.jsonl").lines().count() > 6);
    drop(sim);
    Output::of(child).exits(0);
    let refused = scratch.stage("r")["errors"]["connect"].as_u64().unwrap();
    assert!(
        (1..=400).contains(&refused),
        "two streams that pause 20 ms fail at most 400 times in 4 s: {refused}"
    );
}

#[test]
fn a_closed_port_or_a_refused_preflight_request_is_exit_3_and_leaves_no_folder() {
    let scratch = Scratch::new();
    let closed = ClosedPort::reserve();
    scratch
        .call(&format!("run {} --out r", closed.address))
        .exits(3)
        .says("Check that the server is running");
    let server = Scripted::start(|_, socket| reply(socket, 401, r#"{"error":"bad key sk-0123456789"}"#));
    let output = scratch.call(&format!("run {} --model m --api-key sk-0123456789 --out r", server.url));
    output.exits(3).says("bad key [hidden]").says("Check the key in --api-key");
    assert!(!scratch.path("r").exists());
}

#[test]
fn a_stalled_client_says_so_and_does_not_blame_the_server() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 100ms --itl 20ms --log truth.jsonl");
    let child =
        scratch.command(&format!("run {} -c 8 -n 48 --output-tokens 12 --out r", sim.url)).spawn().unwrap();
    wait_for(|| scratch.read("truth.jsonl").lines().count() >= 10);
    signal(&child, Signal::SIGSTOP);
    sleep(Duration::from_secs(1));
    signal(&child, Signal::SIGCONT);
    Output::of(child).exits(0);
    let stage = scratch.stage("r");
    assert!(
        warnings(&stage).contains(&"client_overloaded") && !warnings(&stage).contains(&"buffered_stream"),
        "{stage:#}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_token_that_is_read_late_keeps_its_time_of_arrival() {
    let server = Scripted::after_preflight(|_, socket| {
        sleep(Duration::from_secs(1));
        succeed(socket)
    });
    let scratch = Scratch::new();
    let child = scratch
        .command(&format!("run {} --model m -n 1 --output-tokens 1 --out r", server.url))
        .spawn()
        .unwrap();
    wait_for(|| !server.measured().is_empty());
    signal(&child, Signal::SIGSTOP);
    sleep(Duration::from_secs(4));
    signal(&child, Signal::SIGCONT);
    Output::of(child).exits(0);
    let stage = scratch.stage("r");
    assert!(stage["ttft_ms"]["max"].as_f64().unwrap() < 2500.0, "{stage:#}");
    assert!(stage["read_lag_ms"]["max"].as_f64().unwrap() > 1500.0, "{stage:#}");
}

#[test]
fn an_interrupt_cancels_what_is_in_flight_and_saves_the_rest() {
    let server =
        Scripted::after_preflight(
            |number, socket| if number < 3 { succeed(socket) } else { write(socket, STREAM_HEAD) },
        );
    let scratch = Scratch::new();
    let child =
        scratch.command(&format!("run {} --model m -c 2,4 -n 100 --out r", server.url)).spawn().unwrap();
    wait_for(|| server.measured().len() == 5);
    signal(&child, Signal::SIGINT);
    Output::of(child).exits(130);
    assert_eq!(scratch.stage("r")["requests"], json!({"planned": 5, "ok": 3, "failed": 0, "cancelled": 2}));
    assert_eq!(scratch.json("r/summary.json")["stages"].as_array().unwrap().len(), 1);
}

#[test]
fn a_killed_run_is_recovered_and_says_that_it_is_incomplete() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 100ms --log truth.jsonl");
    let child =
        scratch.command(&format!("run {} -c 1 -d 60s --output-tokens 9 --out r", sim.url)).spawn().unwrap();
    wait_for(|| scratch.read("truth.jsonl").lines().count() > 25);
    signal(&child, Signal::SIGKILL);
    Output::of(child);
    scratch.call("report r").exits(0).says("was killed");
    assert!(scratch.stage("r")["requests"]["ok"].as_u64().unwrap() > 0);
}

/// Runs the binary under a shell's `ulimit`.
fn with_ulimit(scratch: &Scratch, limit: &str, line: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec '{BINARY}' {line}")]).current_dir(scratch.path(""));
    Output::of(
        shell.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap(),
    )
}

#[cfg(target_os = "linux")]
#[test]
fn a_row_that_does_not_fit_in_memory_is_refused() {
    let scratch = Scratch::new();
    scratch.write("ids.jsonl", format!("{{\"input_ids\": [{}1]}}", "1,".repeat(15_000_000)));
    with_ulimit(&scratch, "-v 1000000", "workload ids.jsonl")
        .exits(2)
        .says("ids.jsonl:1: there is not enough memory");
}

#[test]
fn the_open_file_limit_is_raised_or_named() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 500ms");
    let line =
        |load, out| format!("run {} {load} -n 150 --input-tokens 8 --output-tokens 1 --out {out}", sim.url);
    with_ulimit(&scratch, "-Sn 64", &line("-c 150", "raised")).exits(0);
    assert_eq!(scratch.stage("raised")["requests"]["ok"], 150);
    with_ulimit(&scratch, "-n 64", &line("-c 150", "closed")).exits(2).says("hard limit of 64");
    with_ulimit(&scratch, "-n 64", &line("--rate 1000", "open")).exits(0).says("open files");
    assert!(scratch.stage("open")["errors"]["client"].as_u64().unwrap() > 0);
}

#[test]
fn a_full_disk_stops_the_load_and_report_recovers_what_was_saved() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 1ms");
    with_ulimit(&scratch, "-f 200", &format!("run {} -c 8 --duration 60s --out r", sim.url)).exits(1);
    scratch.call("report r").exits(0);
    assert!(scratch.stage("r")["requests"]["ok"].as_u64().unwrap() > 0);
}

#[test]
fn each_model_gets_the_whole_wait() {
    // The second model answers 503 more often than a preflight request is retried without --wait.
    let refusals = std::sync::atomic::AtomicUsize::new(0);
    let server = Scripted::start(move |request, socket| {
        let is_loading =
            request.body["model"] == "b" && refusals.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 5;
        if is_loading {
            crate::scripted::reply(socket, 503, "loading")
        } else {
            crate::scripted::succeed(socket)
        }
    });
    // The first model's stage lasts longer than the wait.
    let load = "--rate 0.125 --arrival constant --requests 2 --wait 7s";
    Scratch::new().call(&format!("run {} --model a,b {load} --out r", server.url)).exits(0);
}
