//! Limits on a workload file's size, which keep a wrong or damaged file from filling the memory or the disk.
//!
//! Values take far more memory than their text, so a row's are counted before they are built.

use serde_json::Value;

use super::error::ReadError;
use crate::MAX_TOKENS;

/// The most bytes in one file, after decompression.
const MAX_FILE_BYTES: u64 = 64 << 30;
/// A file that unpacks to more than this may shrink by at most [`MAX_COMPRESSION_RATIO`].
const MAX_REPETITIVE_BYTES: u64 = 2 << 30;
const MAX_COMPRESSION_RATIO: u64 = 50;
/// A file with more rows than this needs a byte on disk for each. Only endless repetition compresses further.
const MAX_REPETITIVE_ROWS: u64 = 5_000_000;
/// The most bytes in one row of a text file.
pub const MAX_ROW_BYTES: usize = 128 << 20;
/// The most values in one row. It leaves room for other fields beside the longest list of token ids.
const MAX_ROW_VALUES: u64 = 20_000_000;

/// What a value takes while its row is read, in a list that has just doubled its capacity.
const MEMORY_PER_VALUE: u64 = 2 * size_of::<Value>() as u64;
/// A smaller need is not worth a check.
const MIN_CHECKED_MEMORY: u64 = 1 << 20;
/// What must be left for everything else.
const SPARE_MEMORY: u64 = 64 << 20;

/// The limits that follow from a file's size on disk.
#[derive(Clone, Copy)]
pub struct FileLimits {
    /// A pipe has no size, and gets the largest.
    pub disk_bytes: u64,
}

impl FileLimits {
    pub fn max_rows(self) -> u64 {
        self.disk_bytes.max(MAX_REPETITIVE_ROWS)
    }

    pub fn check_rows(self, rows: u64) -> Result<(), ReadError> {
        if rows <= self.max_rows() {
            return Ok(());
        }
        Err(ReadError::in_file(format!(
            "a file that unpacks to more rows than it has bytes ({}) may hold at most {MAX_REPETITIVE_ROWS} rows; \
             to repeat rows, use --requests",
            self.disk_bytes
        )))
    }

    pub fn check_unpacked(self, bytes: u64) -> Result<(), ReadError> {
        Err(ReadError::in_file(if bytes > MAX_FILE_BYTES {
            format!("unpacked, a workload file may hold at most {} GiB", MAX_FILE_BYTES >> 30)
        } else if bytes > self.disk_bytes.saturating_mul(MAX_COMPRESSION_RATIO).max(MAX_REPETITIVE_BYTES) {
            format!(
                "a file that unpacks to over {MAX_COMPRESSION_RATIO} times its size may hold at most {} GiB",
                MAX_REPETITIVE_BYTES >> 30
            )
        } else {
            return Ok(());
        }))
    }
}

/// Checks the text of one row, before it is parsed.
pub fn check_row_size(line: u32, row: &str) -> Result<(), ReadError> {
    if row.len() > MAX_ROW_BYTES { Err(row_too_large(line)) } else { Ok(()) }
}

pub fn row_too_large(line: u32) -> ReadError {
    ReadError::at_line(line, format!("a row may be at most {} MiB", MAX_ROW_BYTES >> 20))
}

/// Checks the number of values in a JSON text. Marks inside strings count too, which errs on the safe side.
pub fn check_json_values(json: &str) -> Result<(), String> {
    if (json.len() as u64) < MIN_CHECKED_MEMORY {
        return Ok(());
    }
    let count = |mark| memchr::memchr_iter(mark, json.as_bytes()).count() as u64;
    check_row_values(count(b',') + count(b'[') + count(b'{'))
}

/// Checks that a row of this many values may be built.
pub fn check_row_values(values: u64) -> Result<(), String> {
    if values > MAX_ROW_VALUES {
        return Err(format!(
            "a row may hold at most {MAX_ROW_VALUES} values, and a prompt {MAX_TOKENS} token ids; found {values}"
        ));
    }
    check_memory(values * MEMORY_PER_VALUE, &format!("a row of {values} values"))
}

/// Checks that `bytes` more can be allocated for `what`, because a failed allocation would abort the process. The
/// memory is not touched, so the check is quick.
pub fn check_memory(bytes: u64, what: &str) -> Result<(), String> {
    let size = usize::try_from(bytes.saturating_add(SPARE_MEMORY)).unwrap_or(usize::MAX);
    if bytes < MIN_CHECKED_MEMORY
        || std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(size).is_ok()
    {
        return Ok(());
    }
    Err(format!("there is not enough memory for {what}: about {} MiB more is needed", bytes >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_unpack_to_two_gibibytes_or_fifty_times_its_size() {
        let allows = |disk_bytes, unpacked| FileLimits { disk_bytes }.check_unpacked(unpacked).is_ok();
        assert!(allows(1, 2 << 30) && !allows(1, (2 << 30) + 1));
        assert!(allows(1 << 30, 50 << 30) && !allows(1 << 30, 51 << 30) && !allows(u64::MAX, 65 << 30));
    }

    #[test]
    fn a_need_beyond_any_address_space_is_an_error() {
        assert!(check_memory(1 << 60, "it").unwrap_err().contains("1099511627776 MiB"));
        assert_eq!(check_memory(2 << 20, "it"), Ok(()));
    }
}
