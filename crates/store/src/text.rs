//! Reads a text file from a path or from S3.

use std::fs;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::files;

/// A result file is read into memory whole.
const MAX_FILE_BYTES: u64 = 2 << 30;

pub fn read(location: &Path) -> Result<String> {
    let file = files::fetch(location)?;
    if fs::metadata(&file.path).context(location, "cannot be read")?.len() > MAX_FILE_BYTES {
        return Err(Error::new(location, "is above the limit of 2 GiB for a result file"));
    }
    Ok(record::decode_text(fs::read(&file.path).context(location, "cannot be read")?))
}
