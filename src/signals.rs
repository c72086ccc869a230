//! SIGINT and SIGTERM. The first ends the run and saves it, and a later one ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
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
    let (mut signals, flag) = (Signals::new([SIGINT, SIGTERM])?, Arc::clone(&interrupted));
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut first = None;
        for _ in signals.forever() {
            flag.store(true, Ordering::SeqCst);
            if first.get_or_insert_with(Instant::now).elapsed() > DUPLICATE_WINDOW {
                report::live::restore();
                std::process::exit(Exit::Interrupted as i32);
            }
        }
    })?;
    Ok(interrupted)
}
