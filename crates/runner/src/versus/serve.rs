//! Starts a server for an arm, saves its log, and stops its whole process group.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use record::excerpt;

use crate::context::RunContext;
use crate::error::{Error, Result, require};
use crate::redactor::Redactor;
use crate::server::Server;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After SIGTERM, the server gets this long to end, and then its children this long, before SIGKILL.
const SERVER_GRACE: Duration = Duration::from_secs(30);
const CHILDREN_GRACE: Duration = Duration::from_secs(5);
/// A process that has left the group may keep the log's pipe open for ever.
const LOG_GRACE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A longer line of the log is written in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_QUOTED_CHARS: usize = 200;
/// Its input closes when this process ends, however that happens. The only argument is the group's number.
const WATCHDOG_SCRIPT: &str = r#"read -r _; kill -s TERM -- "-$0"; sleep 5; kill -s KILL -- "-$0""#;

/// A running server. Dropping it stops the server and all its children.
pub(super) struct ServerProcess {
    child: Child,
    watchdog: Option<Child>,
    log_writer: Option<JoinHandle<()>>,
    log_location: PathBuf,
    last_line: Arc<Mutex<String>>,
}

impl ServerProcess {
    /// `command` is a program and its arguments. No shell reads them.
    pub fn start(run: &RunContext, command: &[String], (log, log_location): (File, PathBuf)) -> Result<Self> {
        let endpoint = &run.checked.access.first().endpoint;
        let is_open = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok();
        require!(
            !endpoint.resolve().unwrap_or_default().into_iter().any(is_open),
            "something already listens at {}, and would be measured in place of what --serve starts; stop it first",
            endpoint.authority()
        );
        let cannot_start = |error| Error::Unreachable(format!("{} cannot be started: {error}", command[0]));
        let (output, child) = spawn(command).map_err(cannot_start)?;
        let mut process =
            Self { child, watchdog: None, log_writer: None, log_location, last_line: Arc::default() };

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG_SCRIPT, &process.child.id().to_string()]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // An image without a shell does without it.
        process.watchdog = watchdog.spawn().ok();
        let (redactor, last_line) = (run.checked.redactor.clone(), Arc::clone(&process.last_line));
        let writer = thread::Builder::new().name("server-log".into());
        let writer = writer.spawn(move || copy_log(output, log, &redactor, &last_line));
        process.log_writer = Some(writer.map_err(|error| Error::Client(error.to_string()))?);
        Ok(process)
    }

    /// Waits until the server answers, exits, or has had its time.
    pub fn wait_until_ready(&mut self, run: &RunContext) -> Result<Server> {
        let stop = AtomicBool::new(false);
        let found = thread::scope(|scope| {
            let discovery = scope.spawn(|| Server::discover(run.checked, run.clock, &stop, &run.recorder));
            while !discovery.is_finished() {
                stop.store(run.is_interrupted() || self.has_exited(), Ordering::SeqCst);
                thread::sleep(POLL_INTERVAL);
            }
            discovery.join().unwrap_or_else(|_| Err(Error::Client("the wait for the server crashed".into())))
        });
        match found {
            Ok(server) if !self.has_exited() => Ok(server),
            Ok(_) => Err(self.explain(Error::unreachable("the server exited"))),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// Adds what is known of the server to an error that it caused.
    pub fn explain(&mut self, error: Error) -> Error {
        let cause = match self.child.try_wait() {
            Ok(Some(status)) if status.success() => {
                "its command ended at once; the server must stay in the foreground".to_owned()
            }
            Ok(Some(status)) => {
                self.wait_for_log();
                let line = self.last_line.lock().unwrap_or_else(PoisonError::into_inner);
                let words = if line.is_empty() {
                    String::new()
                } else {
                    format!(": {}", excerpt(&line, MAX_QUOTED_CHARS))
                };
                format!("its server ended ({status}){words}")
            }
            _ => error.to_string(),
        };
        Error::Unreachable(format!("{}. See {}", cause.trim_end_matches('.'), self.log_location.display()))
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn wait_for_log(&self) {
        wait_until(LOG_GRACE, || self.log_writer.as_ref().is_none_or(JoinHandle::is_finished));
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.child.id() as i32);
        killpg(group, Signal::SIGTERM).ok();
        wait_until(SERVER_GRACE, || self.has_exited());
        if !wait_until(CHILDREN_GRACE, || killpg(group, None).is_err()) {
            killpg(group, Signal::SIGKILL).ok();
            self.child.wait().ok();
            // The next server needs the port and the GPU's memory.
            wait_until(CHILDREN_GRACE, || killpg(group, None).is_err());
        }
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.kill().and_then(|()| watchdog.wait()).ok();
        }
        self.wait_for_log();
    }
}

/// Starts `command` in a process group of its own, so that Ctrl-C reaches only us. It returns all of its output.
fn spawn(command: &[String]) -> io::Result<(PipeReader, Child)> {
    let (output, writer) = io::pipe()?;
    let mut server = Command::new(&command[0]);
    server
        .args(&command[1..])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    Ok((output, server.spawn()?))
}

/// Servers print their own arguments, keys among them, so the log passes the redactor.
fn copy_log(output: PipeReader, mut log: File, redactor: &Redactor, last_line: &Mutex<String>) {
    let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
    while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = redactor.redacted(String::from_utf8_lossy(&bytes));
        // On a full disk it must go on reading, or the server would block.
        log.write_all(line.as_bytes()).ok();
        if !line.trim().is_empty() {
            *last_line.lock().unwrap_or_else(PoisonError::into_inner) = line.trim().to_owned();
        }
        bytes.clear();
    }
}

/// Whether `condition` came true within `limit`.
fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() >= limit {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}
