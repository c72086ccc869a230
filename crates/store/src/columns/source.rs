//! The bytes of a Parquet file, read without keeping the file open.
//!
//! A merge reads four files of every shard side by side, which would pass the usual limit on open files.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Context, Error, Result};

/// A file that is opened anew for each read.
#[derive(Clone)]
pub struct Source(Arc<Shared>);

struct Shared {
    path: PathBuf,
    at_start: Metadata,
    /// Why a read failed. The decoder turns errors into text, in which this cannot be told from damage.
    failure: OnceLock<String>,
}

impl Source {
    pub fn new(path: &Path, location: &Path) -> Result<Self> {
        let at_start = fs::metadata(path).context(location, "cannot be read")?;
        Ok(Self(Arc::new(Shared { path: path.to_owned(), at_start, failure: OnceLock::new() })))
    }

    /// The error of a failed read if there was one, and otherwise the decoder's own `error`.
    pub fn explain(&self, error: Error) -> Error {
        match self.0.failure.get() {
            Some(cause) => Error::unavailable(&error.location, format_args!("cannot be read: {cause}")),
            None => error,
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = File::open(&self.0.path).and_then(|file| {
            let now = file.metadata()?;
            if now.len() != self.len() || now.modified().ok() != self.0.at_start.modified().ok() {
                return Err(io::Error::other("it was changed meanwhile"));
            }
            file.read_exact_at(buffer, offset)
        });
        read.inspect_err(|error| {
            self.0.failure.get_or_init(|| error.to_string());
        })
    }

    fn bytes_from(&self, offset: u64) -> usize {
        self.len().saturating_sub(offset).try_into().unwrap_or(usize::MAX)
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.0.at_start.len()
    }
}

impl ChunkReader for Source {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Cursor { source: self.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start > self.len() || length > self.bytes_from(start) {
            return Err(ParquetError::EOF("a range lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.read_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

/// Reads a `Source` from an offset to its end.
pub struct Cursor {
    source: Source,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.source.bytes_from(self.offset));
        if length > 0 {
            self.source.read_at(&mut buffer[..length], self.offset)?;
            self.offset += length as u64;
        }
        Ok(length)
    }
}
