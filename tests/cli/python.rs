//! The Python package, over the binary that was just built.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{BINARY, Output, Scratch, signal, wait_for};

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

fn python(scratch: &Scratch, arguments: &[&str]) -> Command {
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = scratch.python();
    command.args(arguments).env("PATH", path).env("PYTHONPATH", PACKAGE).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

#[test]
#[ignore = "needs TOKOMETER_PYTHON with pyarrow and mypy"]
fn the_guide_runs_and_passes_strict_type_checks() {
    let scratch = Scratch::new();
    scratch.write("served.json", include_str!("data/twin-format-1.json").replace("10.0", "40.0"));
    let servers = [
        ("8000", "--instant --ttft 20ms --itl 1ms"),
        ("8001", "--instant --itl 1ms"),
        ("8080", "--twin served.json"),
    ];
    let servers = servers.map(|(port, flags)| (format!("localhost:{port}"), scratch.sim(flags)));
    let blocks =
        include_str!("../../docs/python.md").split("```").filter_map(|block| block.strip_prefix("python\n"));
    let guide = blocks.collect::<String>().replace("minutes=3", "seconds=20").replace("\"10m\"", "\"30s\"");
    scratch.write("guide.py", servers.iter().fold(guide, |text, (name, sim)| text.replace(name, &sim.url)));
    let run = |arguments| Output::of(python(&scratch, arguments).spawn().unwrap()).exits(0);
    run(&["guide.py"]).says("Regressed: ").says("ttft_ms: double").says("--rate");
    run(&["-m", "mypy", "--strict", "guide.py"]);
}

#[test]
#[ignore = "needs TOKOMETER_PYTHON"]
fn errors_are_exceptions_and_a_missed_target_is_an_answer() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --ttft 50ms");
    let script = r#"
import sys, tokometer
url, closed = sys.argv[1:]
result = tokometer.run(url, requests=2, slo=["ttft.p50<1ms", "e2e.p50<1m"], api_key="sk-0123456789abcdef", prompt="-x",
                       extra_body={"seed": 1}, quiet=True)
assert not result.passed and "pyarrow" not in sys.modules and "sk-0" not in str(result.summary)
for call, kind, cause in [
    (lambda: tokometer.run(closed, quiet=True), tokometer.UnreachableError, closed),
    (lambda: tokometer.run(url, no_such_flag=1, quiet=True), tokometer.InputError, "--no-such-flag"),
    (lambda: tokometer.load("absent"), tokometer.InputError, "absent"),
]:
    try:
        call()
    except kind as error:
        assert cause in str(error), error
    else:
        raise AssertionError(kind)
"#;
    let closed = stub::ClosedPort::reserve();
    Output::of(python(&scratch, &["-c", script, &sim.url, &closed.address.to_string()]).spawn().unwrap())
        .exits(0);
}

#[test]
#[ignore = "needs TOKOMETER_PYTHON"]
fn ctrl_c_saves_the_run() {
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 1ms");
    let script = r#"
import signal, sys, tokometer
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    tokometer.run(sys.argv[1], concurrency=1, duration="2m", out="r")
except tokometer.Interrupted as stop:
    print("stopped:", stop.result.stages[0]["stop"])
"#;
    let child = python(&scratch, &["-c", script, &sim.url]).spawn().unwrap();
    wait_for(|| scratch.path("r/run.json").exists());
    signal(&child, Signal::SIGINT);
    Output::of(child).exits(0).says("stopped: interrupted");
    assert!(scratch.path("r/report.html").exists());
}
