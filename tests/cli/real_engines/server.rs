//! Starts a server of `scripts/real-engines.sh`, runs the binary against it, and stops it.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::Scratch;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-engines.sh");
const START_TIMEOUT: Duration = Duration::from_secs(400);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// LiteLLM does not start without a key. The other servers ignore it.
const KEY: &str = "sk-made-up-for-the-real-engine-tests-0123456789";

pub struct Server {
    pub url: String,
    port: u16,
    child: Child,
    scratch: Scratch,
}

impl Server {
    /// Returns at once, so that several servers can start side by side.
    pub fn spawn(kind: &str, flags: &str) -> Self {
        // The namespace has no other servers. Each of ours may take the next two ports as well.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(18_300);
        let (port, scratch) = (NEXT_PORT.fetch_add(10, Ordering::Relaxed), Scratch::new());
        let log = File::create(scratch.path("server.log")).unwrap();
        let mut command = Command::new(SCRIPT);
        command.args(["serve", kind, &port.to_string()]).args(flags.split_whitespace());
        command.env("LITELLM_MASTER_KEY", KEY).env("VLLM_SERVER_DEV_MODE", "1").process_group(0);
        let child =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { url: format!("http://127.0.0.1:{port}"), port, child, scratch }
    }

    pub fn start(kind: &str, flags: &str) -> Self {
        Self::spawn(kind, flags).ready()
    }

    /// Waits until a request succeeds, as a router or a front end lists its model before its workers are up.
    pub fn ready(self) -> Self {
        self.ready_for("--input-tokens 8 --output-tokens 2")
    }

    /// The same for a request of this `workload`.
    pub fn ready_for(mut self, workload: &str) -> Self {
        let started = Instant::now();
        while self.try_run(&format!("--requests 1 --timeout 30s {workload}")).is_err() {
            let is_alive = self.child.try_wait().unwrap().is_none() && started.elapsed() < START_TIMEOUT;
            assert!(is_alive, "the server did not start:\n{}", self.scratch.read("server.log"));
            sleep(Duration::from_secs(1));
        }
        // SGLang sends itself a request once it listens, and Dynamo's front end polls its workers' limits.
        sleep(Duration::from_secs(3));
        self
    }

    /// The flags that name the pages of Dynamo's first `count` workers.
    pub fn worker_pages(&self, count: u16) -> String {
        (1..=count).map(|worker| format!(" --metrics-url 127.0.0.1:{}", self.port + worker)).collect()
    }

    pub fn probe(&self) -> Value {
        let output = self.scratch.call(&format!("probe {} --json --api-key {KEY}", self.url));
        serde_json::from_str(&output.exits(0).stdout).unwrap()
    }

    /// A folder with the results, in `run`, of a run in which every request succeeded.
    #[track_caller]
    pub fn run(&self, flags: &str) -> Scratch {
        let scratch = self.try_run(flags).unwrap_or_else(|output| panic!("{flags}\n{output}"));
        let stage = scratch.stage("run");
        assert_eq!(
            stage["requests"]["ok"], stage["requests"]["planned"],
            "{flags}: {}",
            stage["error_groups"]
        );
        scratch
    }

    #[track_caller]
    pub fn summary(&self, flags: &str) -> Value {
        self.run(flags).json("run/summary.json")
    }

    #[track_caller]
    pub fn stage(&self, flags: &str) -> Value {
        self.summary(flags)["stages"][0].take()
    }

    fn try_run(&self, flags: &str) -> Result<Scratch, String> {
        let scratch = Scratch::new();
        let line = format!("run {} --api-key {KEY} --scrape-interval 250ms --out run {flags}", self.url);
        match scratch.call(&line) {
            output if output.code == Some(0) => Ok(scratch),
            output => Err(output.stdout + &output.stderr),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let (group, asked) = (Pid::from_raw(self.child.id().cast_signed()), Instant::now());
        killpg(group, Signal::SIGTERM).ok();
        while matches!(self.child.try_wait(), Ok(None)) && asked.elapsed() < STOP_TIMEOUT {
            sleep(Duration::from_millis(100));
        }
        killpg(group, Signal::SIGKILL).ok();
        self.child.wait().ok();
    }
}
