//! The `sim` command's flags and signals, and `selftest`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Output, Scratch};

/// Asks for a completion of `tokens` tokens, and returns the socket once the reply has begun.
fn ask(url: &str, tokens: u32, stream: bool) -> TcpStream {
    let body = format!(r#"{{"prompt":"a b c d","max_tokens":{tokens},"stream":{stream}}}"#);
    let mut socket = TcpStream::connect(url.trim().trim_start_matches("http://")).unwrap();
    let head = "POST /v1/completions HTTP/1.1\r\nconnection: close\r\nx-request-id: mine";
    write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    socket.peek(&mut [0]).unwrap();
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
        let mut child = scratch.command("sim --port 0 --itl 1m --log truth.jsonl").spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let _open = ask(&url, 100, true);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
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
