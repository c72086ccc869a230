//! The columns of `chunks.parquet`. They are few, as each costs time for every token.

use record::{Chunk, ChunkKind, Nanos};

use crate::columns::{Cells, Row};
use crate::error::Result;

pub fn example(row: &mut Cells) {
    let kind = ChunkKind::Answer;
    put(row, 0, &Chunk { at: Nanos::ZERO, read_lag_us: None, tokens: None, kind, shared_read: false });
}

pub fn put(row: &mut Cells, seq: u64, chunk: &Chunk) {
    row.put("seq", seq);
    row.put("at_ns", chunk.at);
    row.put("kind", chunk.kind.as_str());
    row.put("tokens", chunk.tokens);
    row.put("read_lag_us", chunk.read_lag_us);
    row.put("shared_read", chunk.shared_read);
}

pub fn get(row: &Row) -> Result<Chunk> {
    Ok(Chunk {
        at: row.get("at_ns")?,
        kind: row.word("kind")?,
        tokens: row.get("tokens")?,
        read_lag_us: row.get("read_lag_us")?,
        shared_read: row.get("shared_read")?,
    })
}
