//! SIGINT, SIGTERM and SIGHUP. The first ends the run and saves it, and a later SIGINT or SIGTERM ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::exit::Exit;

/// A wrapper such as `timeout` or `cargo run` may pass on a signal that the process already got. A second signal
/// within this time is taken for such a copy.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(500);

/// A flag that the first signal sets.
pub fn watch() -> std::io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    // With a handler, a limit on file size is an error of the write and not the end of the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let (mut signals, flag) = (
        Signals::new([SIGINT, SIGTERM].into_iter().chain((!hangup_is_ignored()).then_some(SIGHUP)))?,
        Arc::clone(&interrupted),
    );
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut first = None;
        for signal in signals.forever() {
            flag.store(true, Ordering::SeqCst);
            if first.get_or_insert_with(Instant::now).elapsed() > DUPLICATE_WINDOW && signal != SIGHUP {
                report::live::restore();
                std::process::exit(Exit::Interrupted as i32);
            }
        }
    })?;
    Ok(interrupted)
}

/// Under `nohup` the run must outlive its terminal, and a handler would undo that. Only Linux says so without `unsafe`
/// code, so elsewhere SIGHUP is left alone.
fn hangup_is_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|ignored| ignored & (1 << (SIGHUP - 1)) != 0)
}
