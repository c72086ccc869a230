//! What can go wrong with saved results.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure at one location, in words that say what to try.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}: {reason}", location.display())]
pub struct Error {
    pub location: PathBuf,
    pub reason: String,
    /// The data may be sound, and merely out of reach for now or for this version.
    pub(crate) passing: bool,
}

impl Error {
    pub(crate) fn new(location: &Path, reason: impl Display) -> Self {
        Self { location: location.to_owned(), reason: reason.to_string(), passing: false }
    }

    pub(crate) fn passing(location: &Path, reason: impl Display) -> Self {
        Self { passing: true, ..Self::new(location, reason) }
    }
}

/// Says where an error happened, and what it prevented.
pub(crate) trait At<T> {
    fn at(self, location: &Path, what: &str) -> Result<T>;
}

impl<T, E: Display> At<T> for Result<T, E> {
    fn at(self, location: &Path, what: &str) -> Result<T> {
        self.map_err(|error| Error::new(location, format_args!("{what}: {error}")))
    }
}

/// Refuses a file from a later Tokometer, whose contents may mean something else.
pub(crate) fn check_format(location: &Path, format: u64) -> Result<()> {
    if format > u64::from(record::FORMAT) {
        let reason = format!(
            "has format {format}, but this Tokometer reads up to format {}; a newer version is needed",
            record::FORMAT
        );
        return Err(Error::passing(location, reason));
    }
    Ok(())
}
