//! Reads one HTTP/1.1 reply from pieces of any size, handing each piece of its body over in place.

use memchr::memchr;
use record::{ErrorKind, Failure, excerpt};

/// TensorRT-LLM's timing headers alone can reach 80 KiB.
const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 256;

/// Receives the parts of an HTTP reply as they are read.
pub trait ReplyHandler {
    fn head(&mut self, status: u16, headers: &mut dyn Iterator<Item = (&str, &[u8])>);
    fn body(&mut self, bytes: &[u8]) -> Result<(), Failure>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Head,
    /// This many bytes of a body with a stated length are left.
    Sized(u64),
    UntilClose,
    /// The size line of a chunk, and its value so far.
    Size(Option<u64>),
    /// The rest of the size line.
    Extension(u64),
    Data(u64),
    AfterData,
    /// Whether the current trailer line has anything on it.
    Trailer(bool),
    Done,
}

/// The state of reading one HTTP/1.1 reply.
#[derive(Default)]
pub struct Http1 {
    state: State,
    head: Vec<u8>,
    /// The connection cannot carry another request.
    pub closing: bool,
}

impl Http1 {
    /// Reads `bytes`, and says whether the reply is whole.
    pub fn feed(&mut self, mut bytes: &[u8], to: &mut impl ReplyHandler) -> Result<bool, Failure> {
        while let Some(&byte) = bytes.first() {
            let (next, used) = match self.state {
                State::Head => self.read_head(bytes, to)?,
                State::Sized(left) | State::Data(left) => {
                    let len = bytes.len().min(left.try_into().unwrap_or(usize::MAX));
                    to.body(&bytes[..len])?;
                    let next = match (self.state, left - len as u64) {
                        (State::Data(_), 0) => State::AfterData,
                        (State::Data(_), left) => State::Data(left),
                        (_, 0) => State::Done,
                        (_, left) => State::Sized(left),
                    };
                    (next, len)
                }
                State::UntilClose => to.body(bytes).map(|()| (State::UntilClose, bytes.len()))?,
                State::Size(size) => match (char::from(byte).to_digit(16), size) {
                    (Some(digit), size) if size.unwrap_or(0) < 1 << 56 => {
                        (State::Size(Some(size.unwrap_or(0) << 4 | u64::from(digit))), 1)
                    }
                    (None, Some(size)) if b"\r\n; \t".contains(&byte) => (State::Extension(size), 0),
                    _ => return Err(malformed("a chunk of the body has no valid size")),
                },
                State::Extension(size) => match memchr(b'\n', bytes) {
                    Some(at) if size == 0 => (State::Trailer(false), at + 1),
                    Some(at) => (State::Data(size), at + 1),
                    None => (self.state, bytes.len()),
                },
                State::AfterData | State::Trailer(_) if byte == b'\r' => (self.state, 1),
                State::AfterData if byte == b'\n' => (State::Size(None), 1),
                State::AfterData => return Err(malformed("a chunk of the body is longer than its size")),
                State::Trailer(false) if byte == b'\n' => (State::Done, 1),
                State::Trailer(_) => (State::Trailer(byte != b'\n'), 1),
                State::Done => {
                    self.closing = true;
                    break;
                }
            };
            (self.state, bytes) = (next, &bytes[used..]);
        }
        Ok(self.state == State::Done)
    }

    /// Whether the end of the connection is this reply's proper end.
    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    fn read_head(&mut self, bytes: &[u8], to: &mut impl ReplyHandler) -> Result<(State, usize), Failure> {
        let earlier = self.head.len();
        let mut head = std::mem::take(&mut self.head);
        head.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut reply = httparse::Response::new(&mut headers);
        let len = match reply.parse(&head) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) if head.len() <= MAX_HEAD_BYTES => {
                self.head = head;
                return Ok((State::Head, bytes.len()));
            }
            Ok(_) | Err(httparse::Error::TooManyHeaders) => {
                return Err(malformed("the reply's headers pass the limit of 256 lines or 256 KiB"));
            }
            Err(_) => {
                return Err(malformed(&format!(
                    "not HTTP: {}",
                    excerpt(&String::from_utf8_lossy(&head), 60)
                )));
            }
        };
        let status = reply.code.unwrap_or_default();
        if (100..200).contains(&status) {
            return Ok((State::Head, len - earlier));
        }
        let value = |name: &str| {
            let header = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(header.value).to_ascii_lowercase())
        };
        let state = match value("content-length").map(|length| length.trim().parse()) {
            _ if matches!(status, 204 | 304) => State::Done,
            _ if value("transfer-encoding").is_some_and(|codings| codings.contains("chunked")) => {
                State::Size(None)
            }
            Some(Ok(0)) => State::Done,
            Some(Ok(length)) => State::Sized(length),
            Some(Err(_)) => return Err(malformed("the reply's content-length is not a number")),
            None => State::UntilClose,
        };
        self.closing =
            reply.version == Some(0) || value("connection").is_some_and(|value| value.contains("close"));
        to.head(status, &mut reply.headers.iter().map(|header| (header.name, header.value)));
        Ok((state, len - earlier))
    }
}

fn malformed(message: &str) -> Failure {
    Failure::new(ErrorKind::Malformed, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl ReplyHandler for (u16, Vec<u8>) {
        fn head(&mut self, status: u16, _: &mut dyn Iterator<Item = (&str, &[u8])>) {
            self.0 = status;
        }

        fn body(&mut self, bytes: &[u8]) -> Result<(), Failure> {
            self.1.extend(bytes);
            Ok(())
        }
    }

    const CHUNKED: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n\
        2;x=y\r\nhe\r\nB\r\nllo, world!\r\n0\r\nsum: 1\r\n\r\n";

    fn read(wire: &[u8], size: usize) -> Result<(bool, u16, Vec<u8>), ErrorKind> {
        let (mut http, mut got, mut done) = (Http1::default(), (0, Vec::new()), false);
        for piece in wire.chunks(size) {
            done = http.feed(piece, &mut got).map_err(|failure| failure.kind)?;
        }
        Ok((done, got.0, got.1))
    }

    #[test]
    fn each_way_to_frame_a_body_reads_the_same_in_pieces_of_any_size() {
        let sized = "HTTP/1.1 200 OK\r\ncontent-length: 13\r\n\r\nhello, world!";
        for (wire, done) in [(CHUNKED, true), (sized, true), ("HTTP/1.0 200 OK\r\n\r\nhello, world!", false)]
        {
            for size in 1..=wire.len() {
                assert_eq!(read(wire.as_bytes(), size), Ok((done, 200, b"hello, world!".to_vec())));
            }
        }
    }

    #[test]
    fn broken_framing_is_malformed() {
        let endless = format!("HTTP/1.1 200 OK\r\nx: {}", "x".repeat(MAX_HEAD_BYTES));
        let broken = ["fffffffffffffffff\r\n", "zz\r\n", "1\r\n"].map(|size| CHUNKED.replace("B\r\n", size));
        for wire in broken.into_iter().chain([endless, "SSH-2.0\r\n".into()]) {
            assert_eq!(read(wire.as_bytes(), 1 << 16), Err(ErrorKind::Malformed));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_damaged_reply_reads_the_same_however_it_is_cut(at in 0..CHUNKED.len(), byte: u8, size in 1..40usize) {
            let mut wire = CHUNKED.as_bytes().to_vec();
            wire[at] = byte;
            prop_assert_eq!(read(&wire, size), read(&wire, wire.len()));
        }
    }
}
