//! The columns of `chunks.parquet`. There is a row for each token chunk, so every added column is costly.

use record::{Chunk, ChunkKind, Nanos};

use crate::columns::{Row, RowWriter};
use crate::error::Result;

pub fn declare_columns(row: &mut RowWriter) {
    let kind = ChunkKind::Answer;
    put(row, 0, &Chunk { at: Nanos::ZERO, read_lag_us: None, tokens: None, kind, shared_read: false });
}

pub fn put(row: &mut RowWriter, seq: u64, chunk: &Chunk) {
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
        kind: row.parse("kind")?,
        tokens: row.get("tokens")?,
        read_lag_us: row.get("read_lag_us")?,
        shared_read: row.get("shared_read")?,
    })
}
