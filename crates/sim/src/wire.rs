//! A connection's outgoing bytes, and the moments at which its tokens were written.

use std::io::{self, Write};
use std::time::Duration;

use crate::{NAME, VERSION};

pub const JSON: &str = "application/json";

/// A buffer that has grown beyond this is given back once it is empty.
const KEPT_BYTES: usize = 16 << 10;

/// When a token left.
#[derive(Debug, Clone, Copy, Default)]
pub struct Mark {
    /// Where it ends in the buffer, while it waits there.
    end: Option<usize>,
    /// The time just before the write that took its last byte.
    pub written: Option<Duration>,
}

#[derive(Default)]
pub struct Wire {
    bytes: Vec<u8>,
    sent: usize,
    pub first_token: Mark,
    pub last_token: Mark,
    /// The connection ends after this reply.
    pub closing: bool,
}

impl Wire {
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// A response head. Without a `length`, the body is chunked.
    pub fn head(&mut self, status: u16, content_type: &str, length: Option<usize>) {
        let reason = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let extent =
            length.map_or("transfer-encoding: chunked".into(), |bytes| format!("content-length: {bytes}"));
        let close = if self.closing { "connection: close\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 {status} {}\r\nserver: {NAME}/{VERSION}\r\ncontent-type: {content_type}\r\n{extent}\r\n{close}\r\n",
            reason.unwrap_or("Error"),
        );
        self.raw(head.as_bytes());
    }

    pub fn whole(&mut self, status: u16, content_type: &str, body: &str) {
        self.head(status, content_type, Some(body.len()));
        self.raw(body.as_bytes());
    }

    /// One chunk of a chunked body, which an empty one ends.
    pub fn chunk(&mut self, text: &str) {
        // Writing to a vector cannot fail.
        write!(self.bytes, "{:x}\r\n{text}\r\n", text.len()).ok();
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
            for mark in [&mut self.first_token, &mut self.last_token] {
                if mark.end.take_if(|end| *end <= self.sent).is_some() {
                    mark.written = Some(before);
                }
            }
        }
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A socket with room for so many bytes.
    struct Room(usize);

    impl Write for Room {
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
    fn a_token_held_up_by_a_full_socket_is_stamped_when_it_really_leaves() {
        let mut wire = Wire::default();
        for token in [b"first", b"later"] {
            wire.raw(token);
            wire.mark_token();
        }
        let drained = [(1, 4), (2, 3), (3, 9)]
            .map(|(time, room)| wire.flush(&mut Room(room), || Duration::from_secs(time)).unwrap());
        assert_eq!(drained, [false, false, true]);
        assert_eq!(
            [wire.first_token.written, wire.last_token.written],
            [2, 3].map(|time| Some(Duration::from_secs(time)))
        );
    }
}
