//! What a run does when its terminal goes away.

#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::scripted::Scripted;
use crate::support::{BINARY, Output, Scratch, signal, wait_for};

/// Runs `wrapper` around a run of 3 seconds, and sends it SIGHUP once the load has begun.
fn hang_up(wrapper: &[&str]) -> (Option<i32>, serde_json::Value) {
    let (server, scratch) = (Scripted::healthy(), Scratch::new());
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).args([
        BINARY,
        "run",
        &server.url,
        "--model",
        "m",
        "--rate",
        "10",
        "--arrival",
        "constant",
    ]);
    command.args(["--requests", "30", "--out"]).arg(scratch.path("r"));
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_for(|| !server.measured().is_empty());
    signal(&child, Signal::SIGHUP);
    (Output::of(child).code, scratch.stage("r")["stop"].take())
}

#[test]
fn a_hangup_saves_the_run_like_ctrl_c() {
    // The tests themselves may be running under nohup.
    assert_eq!(hang_up(&["env", "--default-signal=HUP"]), (Some(130), "interrupted".into()));
}

#[test]
fn under_nohup_the_run_goes_on() {
    assert_eq!(hang_up(&["nohup"]), (Some(0), "done".into()));
}
