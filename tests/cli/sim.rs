//! The `sim` command's flags and signals, and `selftest`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Output, Scratch};

/// A simulator that logs to `truth.jsonl`, and its URL.
fn logging(scratch: &Scratch, flags: &str) -> (Child, String) {
    let mut child = scratch.command(&format!("sim --port 0 --log truth.jsonl {flags}")).spawn().unwrap();
    let mut url = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
    (child, url)
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

/// Asks for a completion of `tokens` tokens.
fn ask(url: &str, tokens: u32, stream: bool) -> TcpStream {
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
    ask(&sim.url, 3, false).read_to_string(&mut reply).unwrap();
    let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(
        [&body["metrics"]["time_to_first_token_ms"], &body["metrics"]["generation_time_ms"]],
        [24.0, 6.0]
    );
}

#[test]
fn either_signal_completes_the_log_and_a_restart_appends_to_it() {
    let scratch = Scratch::new();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (child, url) = logging(&scratch, "--itl 1m");
        let socket = ask(&url, 100, true);
        socket.peek(&mut [0]).unwrap();
        send(&child, signal);
        Output::of(child).exits(0);
    }
    let log = scratch.read("truth.jsonl");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), 2);
    assert!(lines.iter().all(|line| line["request_id"] == "mine" && line["outcome"] == "shutdown"), "{log}");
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
    let (child, url) = logging(&scratch, "--instant");
    // The kernel turns stamping on from a work queue.
    std::thread::sleep(pause);
    send(&child, Signal::SIGSTOP);
    nix::sys::wait::waitpid(Pid::from_raw(child.id() as i32), Some(nix::sys::wait::WaitPidFlag::WUNTRACED))
        .unwrap();
    let mut socket = ask(&url, 1, true);
    std::thread::sleep(pause);
    send(&child, Signal::SIGCONT);
    socket.read_to_end(&mut Vec::new()).unwrap();
    send(&child, Signal::SIGTERM);
    Output::of(child).exits(0);
    let truth = scratch.json("truth.jsonl");
    assert!(["ttft_ms", "late_ms"].iter().all(|key| truth[key].as_f64().unwrap() >= 499.0), "{truth}");
}

#[test]
fn selftest_matches_every_request_with_its_true_time() {
    // Whether a level holds depends on how busy the machine is, so either exit code is right.
    let output = Scratch::new().call("selftest --streams 12 --duration 200ms --json");
    let findings: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    assert_eq!(output.code, Some(i32::from(findings["streams"].is_null())));
    let levels = findings["levels"].as_array().unwrap();
    assert_eq!(levels.iter().map(|level| &level["streams"]).collect::<Vec<_>>(), [10, 12]);
    for level in levels {
        assert_eq!(level["failed"], 0);
        assert!(level["ttft_error_mean_ms"].as_f64().unwrap().abs() < 100.0, "{level}");
    }
}
