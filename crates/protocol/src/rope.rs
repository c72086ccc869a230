//! Bytes in pieces that many requests can share.

use bytes::{Bytes, BytesMut};

/// Less than this is copied, which keeps a short request in one piece.
const MIN_SHARED_BYTES: usize = 1024;

/// A request's body, or a part of one.
#[derive(Debug, Default)]
pub struct Rope {
    pieces: Vec<Bytes>,
    /// What follows the pieces, and can still grow.
    tail: BytesMut,
    len: usize,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its bytes in order. No slice is empty.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece).chain([&*self.tail]).filter(|slice| !slice.is_empty())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        self.slices().for_each(|slice| bytes.extend_from_slice(slice));
        bytes
    }

    /// About how much memory its own list takes, without the bytes that it may share.
    pub fn list_bytes(&self) -> usize {
        size_of_val(&*self.pieces) + self.tail.len()
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.tail.reserve(bytes);
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        self.len += bytes.len();
    }

    pub(crate) fn push_shared(&mut self, bytes: Bytes) {
        self.end_piece();
        self.len += bytes.len();
        self.pieces.push(bytes);
    }

    /// Appends `other`, sharing its pieces if it is long and frozen.
    pub(crate) fn append(&mut self, other: &Self) {
        if other.len < MIN_SHARED_BYTES {
            return other.slices().for_each(|slice| self.push(slice));
        }
        other.pieces.iter().for_each(|piece| self.push_shared(piece.clone()));
        self.push(&other.tail);
    }

    /// Lets others share all that it holds so far.
    pub(crate) fn freeze(&mut self) {
        if self.len >= MIN_SHARED_BYTES {
            self.end_piece();
            self.pieces.shrink_to_fit();
        }
    }

    fn end_piece(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push(self.tail.split().freeze());
        }
    }
}

impl From<&[u8]> for Rope {
    fn from(bytes: &[u8]) -> Self {
        let mut rope = Self::default();
        rope.push(bytes);
        rope.freeze();
        rope
    }
}
