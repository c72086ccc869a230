//! How the program ends.

use std::process::ExitCode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// It ran, and every gate that was set held.
    Success = 0,
    /// No request succeeded, a gate failed, or results could not be saved.
    Failed = 1,
    /// A bad flag or input file.
    BadInput = 2,
    /// The server cannot be reached or refuses the preflight requests.
    Unreachable = 3,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error with the exit code that it leads to.
#[derive(Debug)]
pub struct ExitError {
    pub exit: Exit,
    pub error: anyhow::Error,
}

/// The command line's own checks use `anyhow`, and what they find is bad input. Any other error must be given its
/// code with [`OrExit`].
impl From<anyhow::Error> for ExitError {
    fn from(error: anyhow::Error) -> Self {
        Self { exit: Exit::BadInput, error }
    }
}

impl From<runner::Error> for ExitError {
    fn from(error: runner::Error) -> Self {
        let exit = match error {
            runner::Error::Input(_) => Exit::BadInput,
            runner::Error::Unreachable(_) => Exit::Unreachable,
            runner::Error::NoTwin(_) | runner::Error::Storage(_) | runner::Error::Client(_) => Exit::Failed,
            runner::Error::Interrupted => Exit::Interrupted,
        };
        Self { exit, error: error.into() }
    }
}

pub type Result<T = Exit> = std::result::Result<T, ExitError>;

/// Chooses the exit code of an error.
pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for std::result::Result<T, E> {
    fn or_exit(self, exit: Exit) -> Result<T> {
        self.map_err(|error| ExitError { exit, error: error.into() })
    }
}
