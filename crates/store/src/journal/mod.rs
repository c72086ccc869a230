//! The append-only file that holds a run's entries until they are in Parquet.
//!
//! It opens with `MAGIC` and its format as a little-endian `u32`. A `frame` follows for each entry, and holds
//! that entry's `body`.

mod body;
mod chunks;
mod format1;
mod frame;
mod loss;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use loss::Loss;
pub use reader::Reader;
pub use writer::Journal;

const MAGIC: &[u8; 12] = b"tokojournal\n";
/// The journal's version, which is independent of `record::FORMAT`. New fields, enum variants and kinds of frame
/// do not raise it.
const FORMAT: u32 = 2;

fn header() -> Vec<u8> {
    [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat()
}
