//! Why a benchmark could not run.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each variant holds a message for the user, which says what failed and what to try.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The specification or a file that it names is wrong. No load was sent.
    #[error("{0}")]
    Input(String),
    /// The server cannot be reached, or refuses the preflight requests.
    #[error("{0}")]
    Unreachable(String),
    /// The server is not one that a twin can describe.
    #[error("no twin can describe this server. {0}")]
    NoTwin(String),
    /// Results could not be saved.
    #[error("{0}")]
    Storage(String),
    /// This machine could not provide something that the run needs, such as a thread.
    #[error("{0}")]
    Client(String),
    #[error("interrupted before any load was sent")]
    Interrupted,
}

impl Error {
    pub(crate) fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub(crate) fn unreachable(cause: impl Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub(crate) fn storage(cause: impl Display) -> Self {
        Self::Storage(cause.to_string())
    }

    pub(crate) fn message_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Input(text)
            | Self::Unreachable(text)
            | Self::NoTwin(text)
            | Self::Storage(text)
            | Self::Client(text) => Some(text),
            Self::Interrupted => None,
        }
    }
}

/// Returns [`Error::Input`] with the message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;
