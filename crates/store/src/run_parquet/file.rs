//! One Parquet file of a run, which gets its name only once it is whole.

use std::path::{Path, PathBuf};

use parquet::errors::ParquetError;

use super::checksum::checksum;
use crate::atomic::AtomicFile;
use crate::columns::{self, RowWriter};
use crate::error::{Context, Error, Result};

/// A Parquet file that is being written.
pub(super) struct ParquetFile {
    pub path: PathBuf,
    pub rows: columns::Writer<AtomicFile>,
}

impl ParquetFile {
    pub fn new(path: PathBuf, declare_columns: fn(&mut RowWriter)) -> Result<Self> {
        let file = AtomicFile::new(&path).context(&path, "cannot be written")?;
        let rows = columns::Writer::new(file, declare_columns).map_err(|error| write_error(&path, error))?;
        Ok(Self { path, rows })
    }

    pub fn write_row(&mut self, fill: impl FnOnce(&mut RowWriter)) -> Result<()> {
        self.rows.write_row(fill).map_err(|error| write_error(&self.path, error))
    }

    /// Gives the file its name, and returns its checksum.
    pub fn commit(self) -> Result<u32> {
        let file = self.rows.finish().map_err(|error| write_error(&self.path, error))?;
        file.commit().and_then(|()| checksum(&self.path)).context(&self.path, "cannot be written")
    }
}

fn write_error(path: &Path, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => Error::new(path, format_args!("cannot be written: {cause}")),
        other => Error::new(path, format_args!("cannot be written: {other}")),
    }
}
