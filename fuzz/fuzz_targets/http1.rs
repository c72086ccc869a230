//! An HTTP/1.1 reply reads the same however the network cuts it up.
//!
//! The first two bytes give two sizes, which the pieces take in turn. The rest is the reply.

#![no_main]

use driver::{Http1, ReplyHandler};
use record::{ErrorKind, Failure};

/// The reader gives up on a head that is still incomplete beyond this size, which does depend on the cuts.
const MAX_HEAD_BYTES: usize = 256 << 10;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [first, second, wire @ ..] = input else { return };
    let sizes = [first, second].map(|&size| usize::from(size) + 1);
    let pieces = wire.chunks(sizes[0] + sizes[1]).flat_map(|pair| {
        let (front, back) = pair.split_at(sizes[0].min(pair.len()));
        [front, back]
    });
    let (whole, cut) = (read([wire]), read(pieces));
    if wire.len() <= MAX_HEAD_BYTES {
        assert_eq!(cut, whole);
    }
    assert!(whole.0.body.len() <= wire.len());
});

/// What the reader handed over.
#[derive(Debug, Default, PartialEq)]
struct Received {
    status: Option<u16>,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl ReplyHandler for Received {
    fn head(&mut self, status: u16, headers: &mut dyn Iterator<Item = (&str, &[u8])>) {
        assert!(self.status.replace(status).is_none(), "a reply has one head");
        self.headers = headers.map(|(name, value)| (name.to_owned(), value.to_vec())).collect();
    }

    fn body(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        assert!(self.status.is_some(), "the head comes before the body");
        self.body.extend(bytes);
        Ok(())
    }
}

/// The reader's state after the last byte.
#[derive(Debug, PartialEq)]
struct End {
    complete: bool,
    ends_at_close: bool,
    closing: bool,
}

/// A failure is reduced to its kind, because its message quotes only the bytes that had arrived.
fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Received, Result<End, ErrorKind>) {
    let (mut reader, mut received) = (Http1::default(), Received::default());
    let complete = pieces.into_iter().try_fold(false, |_, piece| reader.feed(piece, &mut received));
    let end = |complete| End { complete, ends_at_close: reader.ends_at_close(), closing: reader.closing };
    (received, complete.map(end).map_err(|failure| failure.kind))
}
