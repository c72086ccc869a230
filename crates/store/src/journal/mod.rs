//! The append-only files that hold a run's entries until they are in Parquet.
//!
//! Each of these segments opens with `MAGIC` and its format as a little-endian `u32`. A `frame` follows for each
//! entry, and holds that entry's `body`.

pub mod body;
mod chunks;
mod format1;
pub mod frame;
mod loss;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use body::Item;
pub use loss::Loss;
pub use reader::Reader;
pub use writer::{Journal, segment_bytes};

const MAGIC: &[u8; 12] = b"tokojournal\n";
/// The journal's version, which is independent of `record::FORMAT`. New fields, enum variants and kinds of frame
/// do not raise it.
const FORMAT: u32 = 2;
/// Replaces `FORMAT` in the first segment once there are more, so that no reader takes that file for the whole run.
/// The two differ in more than one bit.
const CONTINUED_FORMAT: u32 = 4;
/// The length of `header`.
pub const HEADER_BYTES: u64 = (MAGIC.len() + size_of::<u32>()) as u64;

fn header() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat()
}
