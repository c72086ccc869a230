//! Builds the I/O errors that the simulator reports.

use std::fmt::Display;
use std::io;
use std::thread::JoinHandle;

/// Puts `context` before an error's own message.
pub fn with_context(context: impl Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}

/// Waits for `thread`, and turns a panic in it into an error.
pub fn join(thread: JoinHandle<io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("a thread of the simulator crashed")))
}
