//! Decodes a body that arrives in pieces.

use record::{Api, ChunkKind, Failure};
use tokometer_protocol::{Decoder, Ending, Expectations, ReadTime, Reply};

/// A reply, and whether it was a complete answer.
pub type Decoded = (Reply, Result<(), Failure>);

/// Expects a stream that ends with a finish reason.
pub fn stream_of(api: Api) -> Expectations {
    Expectations { api, stream: true, finish_reason: true, keep_text: false, results: None }
}

/// Feeds each piece with its time of arrival, as the driver does.
pub fn decode_pieces(
    expected: Expectations,
    pieces: impl IntoIterator<Item = (ReadTime, impl AsRef<[u8]>)>,
) -> Decoded {
    let mut decoder = Decoder::new(expected, None);
    for (arrival, piece) in pieces {
        if let Err(failure) = decoder.feed(piece.as_ref(), arrival) {
            return decoder.finish(Ending::Cut(failure));
        }
    }
    decoder.finish(Ending::Whole)
}

pub fn kinds(reply: &Reply) -> Vec<ChunkKind> {
    reply.chunks.iter().map(|chunk| chunk.kind).collect()
}
