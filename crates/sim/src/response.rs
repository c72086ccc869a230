//! A connection's outgoing bytes, and the times at which its tokens were written.

use std::io::{self, Write};
use std::time::Duration;

use crate::{NAME, VERSION};

pub const JSON: &str = "application/json";

/// An empty buffer shrinks to this size, so that one large reply does not hold memory for the life of its connection.
const MAX_IDLE_CAPACITY: usize = 16 << 10;

/// When a token was written to the socket.
#[derive(Debug, Clone, Copy, Default)]
pub struct TokenWrite {
    /// The offset of its end in the buffer, until it has been written.
    end: Option<usize>,
    /// The time just before the write that took its last byte.
    pub written: Option<Duration>,
}

/// HTTP/1.1 response bytes that wait to be written to a socket.
#[derive(Default)]
pub struct ResponseBuffer {
    bytes: Vec<u8>,
    /// How many of `bytes` have been written.
    sent: usize,
    pub first_token: TokenWrite,
    pub last_token: TokenWrite,
    /// The connection ends after this reply.
    pub closing: bool,
}

impl ResponseBuffer {
    pub fn write_raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// A response head. Without a `length`, the body is chunked.
    pub fn write_head(&mut self, status: u16, content_type: &str, length: Option<usize>) {
        let reason = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let length_header =
            length.map_or("transfer-encoding: chunked".into(), |bytes| format!("content-length: {bytes}"));
        let close = if self.closing { "connection: close\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 {status} {}\r\nserver: {NAME}/{VERSION}\r\ncontent-type: {content_type}\r\n{length_header}\r\n{close}\r\n",
            reason.unwrap_or("Error"),
        );
        self.write_raw(head.as_bytes());
    }

    /// A whole response: its head and its body.
    pub fn write_complete(&mut self, status: u16, content_type: &str, body: &str) {
        self.write_head(status, content_type, Some(body.len()));
        self.write_raw(body.as_bytes());
    }

    /// One chunk of a chunked body. An empty chunk ends the body.
    pub fn write_chunk(&mut self, bytes: &[u8]) {
        // Writing to a vector cannot fail.
        write!(self.bytes, "{:x}\r\n", bytes.len()).ok();
        self.write_raw(bytes);
        self.write_raw(b"\r\n");
    }

    /// Notes that the bytes so far end in a token.
    pub fn mark_token(&mut self) {
        self.last_token.end = Some(self.bytes.len());
        if self.first_token.written.is_none() {
            self.first_token.end.get_or_insert(self.bytes.len());
        }
    }

    /// Writes as much as `socket` takes, and says whether that was all.
    pub fn flush(&mut self, socket: &mut impl Write, now: impl Fn() -> Duration) -> io::Result<bool> {
        while self.sent < self.bytes.len() {
            let before = now();
            match socket.write(&self.bytes[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            for token in [&mut self.first_token, &mut self.last_token] {
                if token.end.take_if(|end| *end <= self.sent).is_some() {
                    token.written = Some(before);
                }
            }
        }
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(MAX_IDLE_CAPACITY);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A socket that accepts this many bytes, and then would block.
    struct LimitedSocket(usize);

    impl Write for LimitedSocket {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let count = bytes.len().min(self.0);
            self.0 -= count;
            if count == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(count) }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_token_delayed_by_a_full_socket_is_timed_at_its_write() {
        let mut response = ResponseBuffer::default();
        for token in [b"first", b"later"] {
            response.write_raw(token);
            response.mark_token();
        }
        let drained = [(1, 4), (2, 3), (3, 9)].map(|(time, room)| {
            response.flush(&mut LimitedSocket(room), || Duration::from_secs(time)).unwrap()
        });
        assert_eq!(drained, [false, false, true]);
        assert_eq!(
            [response.first_token.written, response.last_token.written],
            [2, 3].map(|time| Some(Duration::from_secs(time)))
        );
    }
}
