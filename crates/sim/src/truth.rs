//! The ground truth log: when each request arrived and when its tokens were written, as the server measured it.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Config;
use crate::errors::{join, with_context};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// The server's own record of one request, against which a client's measurements can be checked. The `_ns` fields are
/// nanoseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GroundTruth {
    /// The request's `x-request-id` header.
    pub request_id: Option<String>,
    /// The request's `x-session-id` header.
    pub session_id: Option<String>,
    pub path: String,
    pub model: Option<String>,
    /// `ok`, `http_NNN`, the name of a fault, `disconnected` or `shutdown`.
    pub outcome: String,
    /// When the kernel received the request's last byte.
    pub arrival_ns: u64,
    /// Just before the write of the first token; for a reply that is not streamed, of its body.
    pub first_token_ns: Option<u64>,
    pub last_token_ns: Option<u64>,
    pub ttft_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    /// How long the request waited for a slot.
    pub queue_ms: Option<f64>,
    /// How long after its due time the last token was written.
    pub late_ms: Option<f64>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    /// The tokens that were sent, which a fault may make fewer than planned.
    pub output_tokens: u32,
}

#[derive(Default)]
struct Entries {
    /// Entries that wait for the writer thread; `None` if there is no log file.
    unwritten: Option<Vec<GroundTruth>>,
    /// Every entry so far; `None` unless `Config::keep_truth` is set.
    kept: Option<Vec<GroundTruth>>,
}

/// Collects entries in memory, so that the event loop never waits for the disk. Clones share the entries.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Entries>>);

impl Log {
    /// Creates the log, and starts its writer if the settings name a file.
    pub fn open(config: &Config) -> io::Result<(Self, Option<Writer>)> {
        let entries = Entries {
            unwritten: config.log.is_some().then(Vec::new),
            kept: config.keep_truth.then(Vec::new),
        };
        let log = Self(Arc::new(Mutex::new(entries)));
        let writer = config.log.as_deref().map(|path| Writer::start(path, log.clone())).transpose()?;
        Ok((log, writer))
    }

    pub fn push(&self, truth: GroundTruth) {
        let mut entries = self.lock();
        if let Some(kept) = &mut entries.kept {
            kept.push(truth.clone());
        }
        if let Some(unwritten) = &mut entries.unwritten {
            unwritten.push(truth);
        }
    }

    pub fn kept(&self) -> Vec<GroundTruth> {
        self.lock().kept.clone().unwrap_or_default()
    }

    fn write_to(&self, file: &mut File) -> io::Result<()> {
        let entries = self.lock().unwritten.replace(Vec::new());
        let mut lines = Vec::new();
        for truth in entries.iter().flatten() {
            serde_json::to_writer(&mut lines, truth)?;
            lines.push(b'\n');
        }
        file.write_all(&lines)
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The thread that appends a log's entries to its file.
pub struct Writer {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Writer {
    fn start(path: &Path, log: Log) -> io::Result<Self> {
        let context = format!("the log {} cannot be written", path.display());
        let mut file = open_for_append(path).map_err(|error| with_context(&context, error))?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("sim-log".into()).spawn(move || {
            loop {
                let last = stopped.recv_timeout(FLUSH_INTERVAL) != Err(RecvTimeoutError::Timeout);
                log.write_to(&mut file).map_err(|error| with_context(&context, error))?;
                if last {
                    return Ok(());
                }
            }
        })?;
        Ok(Self { stop, thread })
    }

    /// Before `finish`, the thread ends only if a write fails.
    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Writes the remaining entries, and stops the thread.
    pub fn finish(self) -> io::Result<()> {
        drop(self.stop);
        join(self.thread)
    }
}

/// Opens a file for appending, and ends a line that a killed simulator left unfinished.
fn open_for_append(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().create(true).append(true).read(true).open(path)?;
    let mut last = *b"\n";
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, offset)?;
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
