//! Reads a text file from a path or from S3.

use std::fs;
use std::path::Path;

use crate::error::{At, Error, Result};
use crate::place;

const LARGEST: u64 = 2 << 30;

pub fn read(location: &Path) -> Result<String> {
    let file = place::fetch(location)?;
    if fs::metadata(&file.path).at(location, "cannot be read")?.len() > LARGEST {
        return Err(Error::new(location, "is above the limit of 2 GiB for a result file"));
    }
    Ok(record::decode_text(fs::read(&file.path).at(location, "cannot be read")?))
}
