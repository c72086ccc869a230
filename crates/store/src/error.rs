//! What can go wrong with saved results.

use std::any::Any;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The result of any operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure at one location, in words that say what to try.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}: {reason}", location.display())]
pub struct Error {
    /// The file or folder, with a line or row number where one is known.
    pub location: PathBuf,
    /// The rest of a sentence about the location, such as "is empty".
    pub reason: String,
    /// The data may be intact: the system or S3 failed, the run is still being written, or a newer version wrote
    /// it. A caller that skips damaged data must not skip this.
    pub(crate) unavailable: bool,
}

impl Error {
    pub(crate) fn new(location: &Path, reason: impl Display) -> Self {
        Self { location: location.to_owned(), reason: reason.to_string(), unavailable: false }
    }

    pub(crate) fn unavailable(location: &Path, reason: impl Display) -> Self {
        Self { unavailable: true, ..Self::new(location, reason) }
    }
}

/// Turns any error into ours, as "LOCATION: WHAT: CAUSE".
pub(crate) trait Context<T> {
    fn context(self, location: &Path, what: &str) -> Result<T>;
}

impl<T, E: Display + Any> Context<T> for Result<T, E> {
    fn context(self, location: &Path, what: &str) -> Result<T> {
        self.map_err(|error| Error {
            unavailable: (&error as &dyn Any).downcast_ref().is_some_and(is_system_failure),
            ..Error::new(location, format_args!("{what}: {error}"))
        })
    }
}

/// Whether the error says nothing about the data, as when open files or memory run out, or a mount is lost.
fn is_system_failure(error: &io::Error) -> bool {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory => false,
        ErrorKind::OutOfMemory => true,
        _ => error.raw_os_error().is_some(),
    }
}

/// Refuses a file from a newer Tokometer, whose contents may mean something else.
pub(crate) fn check_format(location: &Path, format: u64) -> Result<()> {
    if format > u64::from(record::FORMAT) {
        let reason = format!(
            "has format {format}, but this Tokometer reads up to format {}; a newer version is needed",
            record::FORMAT
        );
        return Err(Error::unavailable(location, reason));
    }
    Ok(())
}
