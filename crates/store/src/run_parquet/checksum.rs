//! Checksums of whole Parquet files. Without them, a changed byte would often read as a plausible value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

const BUFFER_BYTES: usize = 64 << 10;

/// The CRC-32 of each file, by its name.
pub type Checksums = BTreeMap<String, u32>;

pub fn checksum(path: &Path) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let mut sum = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        sum.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(sum.finalize())
}
