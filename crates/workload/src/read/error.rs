//! An error in a workload file, before the file's path is added to it.

use std::io;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::row::Origin;

/// What is wrong with a file, and where.
#[derive(Debug)]
pub struct ReadError {
    /// The index of the file; `None` for the one being read, or for the whole workload.
    file: Option<u32>,
    /// From 1; `None` for the file as a whole.
    line: Option<u32>,
    pub message: String,
}

impl ReadError {
    pub fn at(origin: Origin, message: String) -> Self {
        Self { file: Some(origin.file), line: Some(origin.line), message }
    }

    pub fn at_line(line: u32, message: String) -> Self {
        Self { file: None, line: Some(line), message }
    }

    pub fn in_file(message: String) -> Self {
        Self { file: None, line: None, message }
    }

    pub fn unreadable(error: io::Error) -> Self {
        Self::in_file(format!("the file cannot be read: {error}"))
    }

    pub fn temporary_file(error: io::Error) -> Self {
        Self::in_file(format!(
            "its rows cannot be kept in a temporary file in {}: {error}; TMPDIR chooses another folder",
            std::env::temp_dir().display()
        ))
    }

    /// Names the error's own file among `files`, or else `path`.
    pub fn with_path(self, path: &Path, files: &[PathBuf]) -> Error {
        let path = self.file.and_then(|file| files.get(file as usize)).map_or(path, PathBuf::as_path);
        match self.line {
            Some(line) => Error(format!("{}:{line}: {}", path.display(), self.message)),
            None => Error::in_file(path, self.message),
        }
    }
}

/// Errors in reading a user's file are converted by hand, so one that is passed up is the spool's.
impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::temporary_file(error)
    }
}
