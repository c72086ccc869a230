//! Encodes an entry as the kind and body of a frame, and decodes it.
//!
//! A body is MessagePack in which fields and enum variants go by name. A reader ignores a field that it does not
//! know, and gives a missing one its `#[serde(default)]`.

use std::borrow::Cow;
use std::io;

use record::{Entry, Exchange, RequestRecord};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chunks::PackedChunks;
use super::frame;

/// The kind of frame that holds an `Entry` as serde writes it. A new variant therefore needs no code here.
pub const ENTRY: u8 = 1;
/// Like `ENTRY`, compressed with Snappy. Used for scrapes, each of which repeats its names and labels thousands
/// of times.
pub const COMPRESSED_ENTRY: u8 = 2;
/// The kind of frame that holds a `PackedExchange`.
pub const REQUEST: u8 = 3;
/// Like `REQUEST`, for an `Item::Provisional`.
const PROVISIONAL_REQUEST: u8 = 4;
/// The kind of the last frame of a checkpoint. No segment holds one.
pub const CHECKPOINT: u8 = 5;

/// The limit on nesting, far above that of any record. It keeps a crafted body from overflowing the stack.
const MAX_DEPTH: usize = 32;

/// What a frame holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Entry(Entry),
    /// A request that has ended, while its tokens are still being counted. It stands only if no `Entry` follows for it.
    Provisional(Exchange),
}

/// An `Exchange` with its chunks stored as columns.
#[derive(Serialize, Deserialize)]
struct PackedExchange<'a> {
    request: Cow<'a, RequestRecord>,
    chunks: PackedChunks,
}

/// The kind of frame for `entry`, and its body.
pub fn encode(entry: &Entry) -> io::Result<(u8, Vec<u8>)> {
    match entry {
        Entry::Request(exchange) => Ok((REQUEST, pack(exchange)?)),
        Entry::Scrape(_) => {
            Ok((COMPRESSED_ENTRY, snap::raw::Encoder::new().compress_vec(&to_named(entry)?)?))
        }
        _ => Ok((ENTRY, to_named(entry)?)),
    }
}

/// The same for an `Item::Provisional`.
pub fn encode_provisional(exchange: &Exchange) -> io::Result<(u8, Vec<u8>)> {
    Ok((PROVISIONAL_REQUEST, pack(exchange)?))
}

/// `None` for a kind of frame, an enum variant or a layout that this version does not know.
pub fn decode(kind: u8, body: &[u8]) -> Option<Item> {
    match kind {
        ENTRY => from_named(body).map(Item::Entry),
        COMPRESSED_ENTRY if snap::raw::decompress_len(body).ok()? <= frame::MAX_BYTES => {
            from_named(&snap::raw::Decoder::new().decompress_vec(body).ok()?).map(Item::Entry)
        }
        REQUEST => unpack(body).map(Entry::Request).map(Item::Entry),
        PROVISIONAL_REQUEST => unpack(body).map(Item::Provisional),
        _ => None,
    }
}

fn pack(Exchange { request, chunks }: &Exchange) -> io::Result<Vec<u8>> {
    let chunks = PackedChunks::pack(chunks).map_err(io::Error::other)?;
    to_named(&PackedExchange { request: Cow::Borrowed(request), chunks })
}

fn unpack(body: &[u8]) -> Option<Exchange> {
    let PackedExchange { request, chunks } = from_named(body)?;
    Some(Exchange { request: request.into_owned(), chunks: chunks.unpack()? })
}

/// MessagePack with the names of fields and variants.
pub fn to_named(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let bytes = rmp_serde::to_vec_named(value).map_err(io::Error::other)?;
    if bytes.len() > frame::MAX_BYTES { Err(io::Error::other("it is too large")) } else { Ok(bytes) }
}

/// The inverse of `to_named`.
pub fn from_named<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).ok()
}
