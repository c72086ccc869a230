//! Limits on a workload file's size, which keep a wrong or damaged file from filling the memory.

use super::error::ReadError;

/// The most bytes in one file, after decompression.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
/// The most rows in one file.
pub const MAX_ROWS: u64 = 50_000_000;
/// The most bytes in one row of a text file.
pub const MAX_ROW_BYTES: usize = 128 << 20;

pub fn check_row_size(line: u32, row: &str) -> Result<(), ReadError> {
    if row.len() > MAX_ROW_BYTES { Err(row_too_large(line)) } else { Ok(()) }
}

pub fn row_too_large(line: u32) -> ReadError {
    ReadError::at_line(line, format!("a row may be at most {} MiB", MAX_ROW_BYTES >> 20))
}
