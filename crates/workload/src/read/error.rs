//! An error in a workload file, before the file's path is added to it.

use std::path::Path;

use crate::Error;

/// What is wrong with a file, and where.
pub struct ReadError {
    /// From 1; `None` for the file as a whole.
    line: Option<u32>,
    pub message: String,
}

impl ReadError {
    pub fn at_line(line: u32, message: String) -> Self {
        Self { line: Some(line), message }
    }

    pub fn in_file(message: String) -> Self {
        Self { line: None, message }
    }

    pub fn with_path(self, path: &Path) -> Error {
        match self.line {
            Some(line) => Error(format!("{}:{line}: {}", path.display(), self.message)),
            None => Error::in_file(path, self.message),
        }
    }
}
