//! A scratch folder to run the binary in, and a simulator to run it against.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use record::{Entry, Exchange};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tokometer");

/// A finished call of the binary.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Waits for `child` to end, and asserts that it did not panic.
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let output =
            Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) };
        assert!(!output.stderr.contains("panicked"), "{}", output.stderr);
        output
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "{text:?} is not in:\n{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// A temporary folder, which is the working directory of each call.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The first stage in the summary of the run folder `run`.
    pub fn stage(&self, run: &str) -> Value {
        self.json(&format!("{run}/summary.json"))["stages"][0].take()
    }

    /// The saved requests of the run folder `run`, without warm-up, in the order of the plan.
    pub fn requests(&self, run: &str) -> Vec<Exchange> {
        let (mut records, mut requests) = (store::Records::open(&self.path(run)).unwrap(), Vec::new());
        while let Some(entry) = records.next_entry().unwrap() {
            match entry {
                Entry::Request(exchange) if !exchange.request.plan.warmup => requests.push(exchange),
                _ => {}
            }
        }
        requests.sort_by_key(|exchange| (exchange.request.plan.stage, exchange.request.plan.index));
        requests
    }

    /// The values in a JSON Lines file, such as the simulator's `--log`.
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The binary with `line` split as a shell would, in this folder, without the developer's own settings.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, _) in std::env::vars() {
            if name.ends_with("_API_KEY")
                || ["OLLAMA_", "SLURM_", "AWS_", "MLFLOW_"].iter().any(|start| name.starts_with(start))
            {
                command.env_remove(name);
            }
        }
        command
    }

    /// The Python of `TOKOMETER_PYTHON`, which has the packages of `.ci/requirements.txt`, in this folder.
    pub fn python(&self) -> Command {
        let mut command = Command::new(std::env::var("TOKOMETER_PYTHON").unwrap_or("python3".into()));
        command.current_dir(self.0.path()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs the binary with the arguments in `line`, to its end.
    pub fn call(&self, line: &str) -> Output {
        Output::of(self.command(line).spawn().unwrap())
    }

    /// Starts `tokometer sim` with `flags` on a free port.
    pub fn sim(&self, flags: &str) -> Sim {
        let mut child = self.command(&format!("sim --port 0 {flags}")).stderr(Stdio::null()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let sim = Sim { url: url.trim().to_owned(), child };
        assert!(sim.url.starts_with("http"), "`sim {flags}` did not start");
        sim
    }
}

/// A running simulator, which ends when dropped.
pub struct Sim {
    pub url: String,
    child: Child,
}

impl Sim {
    /// Ends it in good order. Only then is its `--log` sure to be complete.
    pub fn stop(mut self) {
        signal(&self.child, Signal::SIGTERM);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A port for a server that cannot be told to take any.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The codes of a stage's warnings.
pub fn warnings(stage: &Value) -> Vec<&str> {
    stage["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

#[track_caller]
/// A WAV file of a quiet hum: one channel of 16 bits at 8,000 Hz.
pub fn wav(milliseconds: usize) -> Vec<u8> {
    let samples = [0x10, 0x01].repeat(8 * milliseconds);
    let size = |more: usize| u32::try_from(samples.len() + more).unwrap().to_le_bytes();
    let format = b"WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data";
    [b"RIFF", &size(36)[..], format, &size(0), &samples].concat()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

/// Polls until `condition` holds, and fails the test after a minute.
#[track_caller]
pub fn wait_for(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}
