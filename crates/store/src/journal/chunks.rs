//! A request's chunks as packed columns, so that a field is named once for each request and not for each chunk.

use record::{Chunk, ChunkKind, Nanos};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A new field of `Chunk` is a new column. An older reader ignores it, and an older journal gives its default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PackedChunks {
    count: usize,
    /// Nanoseconds since the chunk before; for the first, since the run's origin.
    gap: Column,
    #[serde(skip_serializing_if = "Column::is_empty")]
    read_lag_us: Column,
    #[serde(skip_serializing_if = "Column::is_empty")]
    tokens: Column,
    /// The distinct kinds that occur. They are stored by name, so `ChunkKind` can be reordered.
    kinds: Vec<ChunkKind>,
    /// An index into `kinds`.
    #[serde(skip_serializing_if = "Column::is_empty")]
    kind: Column,
    #[serde(skip_serializing_if = "Column::is_empty")]
    shared_read: Column,
}

impl PackedChunks {
    pub fn pack(chunks: &[Chunk]) -> postcard::Result<Self> {
        let mut packed = Self { count: chunks.len(), ..Self::default() };
        let mut previous = 0;
        for (row, chunk) in chunks.iter().enumerate() {
            let Chunk { at, read_lag_us, tokens, kind, shared_read } = *chunk;
            let kind = packed.kinds.iter().position(|&known| known == kind).unwrap_or_else(|| {
                packed.kinds.push(kind);
                packed.kinds.len() - 1
            });
            packed.gap.push(&at.0.wrapping_sub(previous))?;
            packed.read_lag_us.push_sparse(row, read_lag_us)?;
            packed.tokens.push_sparse(row, tokens)?;
            packed.kind.push_sparse(row, kind)?;
            packed.shared_read.push_sparse(row, shared_read)?;
            previous = at.0;
        }
        Ok(packed)
    }

    /// `None` if the columns do not fit together.
    pub fn unpack(&self) -> Option<Vec<Chunk>> {
        // Every chunk has a gap of at least one byte, which bounds what a wrong count can allocate.
        if self.count > self.gap.0.len() {
            return None;
        }
        let (mut gap, mut read_lag_us) = (self.gap.values(), self.read_lag_us.values());
        let (mut tokens, mut kind) = (self.tokens.values(), self.kind.values::<usize>());
        let mut shared_read = self.shared_read.values();
        let mut at = 0_i64;
        let chunk = |_| {
            at = at.wrapping_add(gap.next()?);
            Some(Chunk {
                at: Nanos(at),
                read_lag_us: read_lag_us.next()?,
                tokens: tokens.next()?,
                kind: *self.kinds.get(kind.next()?)?,
                shared_read: shared_read.next()?,
            })
        };
        (0..self.count).map(chunk).collect()
    }
}

/// One value for each chunk, in `postcard`'s encoding, or nothing if all have their type's default.
///
/// That encoding is positional, so a column holds only integers, booleans and options of them, and never changes
/// its type.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Column(#[serde(with = "serde_bytes")] Vec<u8>);

impl Column {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn push(&mut self, value: &impl Serialize) -> postcard::Result<()> {
        postcard::to_io(value, &mut self.0).map(drop)
    }

    /// Like `push`, but stays empty until the first value that is not the default.
    fn push_sparse<T: Serialize + Default + PartialEq>(
        &mut self,
        row: usize,
        value: T,
    ) -> postcard::Result<()> {
        if self.is_empty() {
            if value == T::default() {
                return Ok(());
            }
            (0..row).try_for_each(|_| self.push(&T::default()))?;
        }
        self.push(&value)
    }

    fn values<T: DeserializeOwned + Default>(&self) -> impl Iterator<Item = T> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            if self.is_empty() {
                return Some(T::default());
            }
            let value;
            (value, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(value)
        })
    }
}
