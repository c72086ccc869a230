//! The disk space that a run needs, and the space that there is.

use std::path::{Path, PathBuf};

use crate::journal::segment_bytes;
use crate::s3::strip_scheme;

/// What a request and a token chunk take in the Parquet files, rounded up.
const PARQUET_REQUEST_BYTES: u64 = 160;
const PARQUET_CHUNK_BYTES: u64 = 7;
/// The same in the journal.
const JOURNAL_REQUEST_BYTES: u64 = 1000;
const JOURNAL_CHUNK_BYTES: u64 = 7;
/// For the summary, the report and the files' footers.
const FIXED_BYTES: u64 = 1_000_000;

/// What each request of a long run adds to `peak_bytes`, beside its chunks.
pub const PEAK_REQUEST_BYTES: u64 = 2 * PARQUET_REQUEST_BYTES;
/// The same for each token chunk.
pub const PEAK_CHUNK_BYTES: u64 = 2 * PARQUET_CHUNK_BYTES;

/// About the most that a run's folder takes, without scrapes. That is at its end, when the parts and the last segment
/// are copied into the final files.
pub fn peak_bytes(requests: u64, chunks: u64) -> u64 {
    let size = |request_bytes, chunk_bytes| {
        requests.saturating_mul(request_bytes).saturating_add(chunks.saturating_mul(chunk_bytes))
    };
    let journal = size(JOURNAL_REQUEST_BYTES, JOURNAL_CHUNK_BYTES);
    size(PEAK_REQUEST_BYTES, PEAK_CHUNK_BYTES)
        .saturating_add(journal.min(segment_bytes(journal)) + FIXED_BYTES)
}

/// The folder that a run for `location` records into, or the nearest one above it that exists, and the bytes that
/// are free there. `None` if the system does not say.
pub fn free_bytes(location: &Path) -> Option<(PathBuf, u64)> {
    let local = if strip_scheme(location).is_some() {
        std::env::temp_dir()
    } else {
        std::path::absolute(location).ok()?
    };
    let folder = local.ancestors().find(|folder| folder.exists())?;
    // Some network file systems report no size at all.
    let found = nix::sys::statvfs::statvfs(folder).ok().filter(|found| found.blocks() > 0)?;
    let bytes = u128::from(found.blocks_available()) * u128::from(found.fragment_size());
    Some((folder.to_owned(), bytes.try_into().ok()?))
}
