//! The `sim` command's flags and signals, and `selftest`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Output, Scratch, number, signal};

/// A simulator that logs to `truth.jsonl`, and its URL.
fn start_with_log(scratch: &Scratch, flags: &str) -> (Child, String) {
    let mut child = scratch.command(&format!("sim --port 0 --log truth.jsonl {flags}")).spawn().unwrap();
    let mut url = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
    (child, url)
}

/// Asks for a completion of `tokens` tokens.
fn request_completion(url: &str, tokens: u32, stream: bool) -> TcpStream {
    let body = format!(r#"{{"prompt":"a b c d","max_tokens":{tokens},"stream":{stream}}}"#);
    let mut socket = TcpStream::connect(url.trim().trim_start_matches("http://")).unwrap();
    let head = "POST /v1/completions HTTP/1.1\r\nconnection: close\r\nx-request-id: mine";
    write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    socket
}

#[test]
fn flags_add_their_costs_to_a_plain_queue() {
    let sim = Scratch::new().sim("--service-time 20ms --service constant --prefill 1ms --itl 3ms");
    let mut reply = String::new();
    request_completion(&sim.url, 3, false).read_to_string(&mut reply).unwrap();
    let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(
        [&body["metrics"]["time_to_first_token_ms"], &body["metrics"]["generation_time_ms"]],
        [24.0, 6.0]
    );
}

#[test]
fn either_signal_completes_the_log_and_a_restart_appends_to_it() {
    let scratch = Scratch::new();
    for stop in [Signal::SIGINT, Signal::SIGTERM] {
        let (child, url) = start_with_log(&scratch, "--itl 1m");
        let socket = request_completion(&url, 100, true);
        socket.peek(&mut [0]).unwrap();
        signal(&child, stop);
        Output::of(child).exits(0);
    }
    let lines = scratch.json_lines("truth.jsonl");
    assert_eq!(lines.len(), 2);
    assert!(
        lines.iter().all(|line| line["request_id"] == "mine" && line["outcome"] == "shutdown"),
        "{lines:?}"
    );
}

#[test]
fn a_bad_setting_is_named_before_anything_is_served() {
    let scratch = Scratch::new();
    let running = scratch.sim("");
    let taken = format!("--port {}", running.url.rsplit(':').next().unwrap());
    for (flags, cause) in [
        (taken.as_str(), "choose another --port"),
        ("--port 0 --fault rest=0.1", "choose from reset"),
        ("--port 0 --fault reset=0.6,stall=60%", "more than 1"),
        ("--port 0 --itl 10", "needs a unit"),
        ("--port 0 --kv-tokens 0", "above zero"),
        ("--port 0 --model a,,b", "needs a name"),
        ("--port 0 --log missing/truth.jsonl", "missing/truth.jsonl"),
        ("--port 0 --tls-cert cert.pem --tls-key key.pem", "cert.pem"),
    ] {
        assert_eq!(scratch.call(&format!("sim {flags}")).exits(2).says(cause).stdout, "");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_log_stays_true_when_the_simulator_runs_late() {
    let (scratch, pause) = (Scratch::new(), std::time::Duration::from_millis(500));
    let (child, url) = start_with_log(&scratch, "--instant");
    // Linux starts to timestamp packets only a moment after it is asked to.
    std::thread::sleep(pause);
    signal(&child, Signal::SIGSTOP);
    nix::sys::wait::waitpid(
        nix::unistd::Pid::from_raw(child.id() as i32),
        Some(nix::sys::wait::WaitPidFlag::WUNTRACED),
    )
    .unwrap();
    let mut socket = request_completion(&url, 1, true);
    std::thread::sleep(pause);
    signal(&child, Signal::SIGCONT);
    socket.read_to_end(&mut Vec::new()).unwrap();
    signal(&child, Signal::SIGTERM);
    Output::of(child).exits(0);
    let truth = scratch.json("truth.jsonl");
    assert!(["ttft_ms", "late_ms"].iter().all(|key| truth[key].as_f64().unwrap() >= 499.0), "{truth}");
}

/// The client's interval encloses the simulator's, as it starts before the request is written and ends after the token
/// is. A busy machine can widen that gap for a request, but hardly for half of them.
#[test]
#[cfg(target_os = "linux")]
fn each_reported_ttft_is_the_true_one_of_the_simulators_log() {
    /// Room for converting between the monotonic clock and the wall clock of the kernel's timestamps.
    const CLOCK_ERROR_MS: f64 = 0.1;
    const MAX_MEDIAN_ERROR_MS: f64 = 1.0;
    let scratch = Scratch::new();
    // With jitter, the times of two requests are far apart if they are mixed up.
    let sim = scratch.sim("--instant --ttft 30ms --prefill 1ms --jitter 90% --itl 50ms --log truth.jsonl");
    scratch.call(&format!("run {} -c 2 -n 41 --input-tokens 16 --output-tokens 2 --out r", sim.url)).exits(0);
    sim.stop();

    let (log, run_id) = (scratch.json_lines("truth.jsonl"), scratch.json("r/run.json")["id"].take());
    let true_ttft = |index: u64| {
        let id = format!("{}-0-{index}", run_id.as_str().unwrap());
        number(&log.iter().find(|line| line["request_id"] == id).unwrap()["ttft_ms"])
    };
    let (mut reported, mut errors) = (Vec::new(), Vec::new());
    for record::Exchange { request, chunks } in scratch.requests("r") {
        let ttft = (chunks[0].at - request.sent.unwrap()).ms();
        reported.push(ttft);
        errors.push(ttft - true_ttft(request.plan.index));
    }
    errors.sort_by(f64::total_cmp);
    assert_eq!(errors.len(), 41);
    assert!(errors[0] > -CLOCK_ERROR_MS && errors[20] < MAX_MEDIAN_ERROR_MS, "{errors:?}");
    reported.sort_by(f64::total_cmp);
    assert!((number(&scratch.stage("r")["ttft_ms"]["p50"]) - reported[20]).abs() < 1e-6);
}

/// How small the errors are depends on the machine, so the verdict is checked against the errors that were found.
#[test]
fn selftest_gives_the_verdict_and_exit_code_that_its_figures_call_for() {
    // A reply takes more than 1.3 s, so each stream sends exactly one request.
    let output = Scratch::new().call("selftest --streams 12 --duration 1s --json");
    let findings: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let levels = findings["levels"].as_array().unwrap();
    assert_eq!(levels.len(), 2);
    let mut held = None;
    for (level, streams) in levels.iter().zip([10, 12]) {
        assert_eq!([&level["streams"], &level["requests"], &level["failed"]], [streams, streams, 0]);
        // These are null unless every request was found in the simulator's log.
        let [mean, p99, worst] =
            ["mean", "p99", "worst"].map(|figure| number(&level[format!("ttft_error_{figure}_ms")]).abs());
        assert!(mean.max(p99) <= worst + 1e-6, "the summary disagrees with the records: {level}");
        // The limits in docs/simulator.md.
        let kept_up = level["client_overloaded"] == false && number(&level["simulator_late_ms"]) <= 20.0;
        if kept_up && mean <= 0.1 && p99 <= 0.25 {
            held = Some(streams);
        }
    }
    assert_eq!(findings["streams"], serde_json::json!(held), "{findings:#}");
    output.exits(if held.is_some() { 0 } else { 1 });
}
