//! Decodes a body that arrives in pieces.

use record::{Api, ChunkKind, Failure, Nanos};
use session::Payload;
use tokometer_protocol::{Decoder, EncodedPrompt, Encoder, Ending, Expectations, ReadTime, Reply, Request};

/// A reply, and whether it was a complete answer.
pub type Decoded = (Reply, Result<(), Failure>);

/// Expects a stream that ends with a finish reason.
pub fn stream_of(api: Api) -> Expectations {
    Expectations { api, stream: true, finish_reason: true, keep_text: false, results: None, raw_audio: None }
}

/// Feeds each piece with its time of arrival, as the driver does.
pub fn decode_pieces(
    expected: Expectations,
    pieces: impl IntoIterator<Item = (ReadTime, impl AsRef<[u8]>)>,
) -> Decoded {
    feed(Decoder::new(expected, None), pieces)
}

/// The same for a reply with a content type, whose pieces arrive at times in milliseconds.
pub fn decode_typed<T: AsRef<[u8]>>(
    expected: Expectations,
    content_type: &str,
    pieces: impl IntoIterator<Item = (i64, T)>,
) -> Decoded {
    let mut decoder = Decoder::new(Expectations { finish_reason: false, keep_text: true, ..expected }, None);
    decoder.header("content-type", content_type.as_bytes());
    let timed = |(ms, piece)| (ReadTime { at: Nanos::from_millis(ms), read_lag_us: None }, piece);
    feed(decoder, pieces.into_iter().map(timed))
}

/// The body of a request for the model `m`.
pub fn body_of(encoder: &Encoder, payload: &Payload, max_tokens: Option<u32>) -> Vec<u8> {
    let mut prompt = EncodedPrompt::default();
    encoder.append(&mut prompt, payload);
    let fields = &encoder.encode_fields(None);
    encoder.body(Request { model: "m", prompt: &prompt, fields, max_tokens, is_in_session: false }).to_vec()
}

fn feed(mut decoder: Decoder, pieces: impl IntoIterator<Item = (ReadTime, impl AsRef<[u8]>)>) -> Decoded {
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
