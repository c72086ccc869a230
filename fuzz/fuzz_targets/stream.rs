//! A reply's body decodes to the same result however the network cuts it up.
//!
//! The first byte picks the API, the second the expectations, and the third the size of the pieces.

#![no_main]

use protocol::{AudioFormat, Decoder, Ending, Expectations, ReadTime, Reply};
use record::{Api, ErrorKind, Failure};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [api, flags, size, body @ ..] = input else { return };
    let flag = |bit: u8| flags & (1 << bit) != 0;
    let expected = Expectations {
        api: Api::ALL[usize::from(*api) % Api::ALL.len()],
        stream: !flag(0),
        finish_reason: !flag(1),
        keep_text: !flag(2),
        results: flag(4).then_some(2),
        raw_audio: flag(5).then(|| AudioFormat::mono(24_000)),
    };
    let ending = || match flag(3) {
        true => Ending::Cut(Failure::new(ErrorKind::Incomplete, "reset")),
        false => Ending::Whole,
    };
    let whole = decode(expected, [body], ending());
    let in_pieces = decode(expected, body.chunks(usize::from(*size) + 1), ending());
    // Speech without a content type is told from events by its first read.
    assert!(in_pieces == whole || expected.api == Api::Speech, "{in_pieces:?} against {whole:?}");
    assert!(expected.stream || whole.0.chunks.is_empty(), "a reply that is not streamed has no chunks");
});

fn decode<'a>(
    expected: Expectations,
    pieces: impl IntoIterator<Item = &'a [u8]>,
    ending: Ending,
) -> (Reply, Result<(), Failure>) {
    let mut decoder = Decoder::new(expected, None);
    for piece in pieces {
        if let Err(failure) = decoder.feed(piece, ReadTime::default()) {
            return (decoder.abandon(), Err(failure));
        }
    }
    decoder.finish(ending)
}
