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
    /// The server cannot be reached or refuses the trial requests.
    Unreachable = 3,
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// An error with the exit code that it leads to. `?` on any other error means bad input.
#[derive(Debug)]
pub struct Fault {
    pub exit: Exit,
    pub error: anyhow::Error,
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self { exit: Exit::BadInput, error: error.into() }
    }
}

pub type Result<T = Exit> = std::result::Result<T, Fault>;

/// Chooses the exit code of an error.
pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for std::result::Result<T, E> {
    fn or_exit(self, exit: Exit) -> Result<T> {
        self.map_err(|error| Fault { exit, error: error.into() })
    }
}
