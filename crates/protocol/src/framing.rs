//! Cuts a byte stream into events: server-sent events, JSON lines, or one whole body.

use memchr::{memchr, memchr2, memmem};
use record::{ErrorKind, Failure};

const BOM: &[u8] = b"\xef\xbb\xbf";
const STRAY_BYTES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    Sse,
    Lines,
    Whole,
}

/// What an event's `event:` field says it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Name {
    #[default]
    Plain,
    Error,
    Ping,
    Timings,
}

pub(crate) struct Framer {
    pub framing: Framing,
    limit: usize,
    /// A line, or the whole body, that has not ended yet.
    partial: Vec<u8>,
    /// The data lines of the current event, each with a newline.
    data: Vec<u8>,
    name: Name,
    after_cr: bool,
    /// The first line that was no SSE field, to show what a server sent instead of a stream.
    pub stray: Vec<u8>,
    /// Such a line looked like a part of the answer.
    pub lost_event: bool,
}

type Handled = Result<(), Failure>;

impl Framer {
    pub fn new(framing: Framing, limit: usize) -> Self {
        let (partial, data, stray) = Default::default();
        Self { framing, limit, partial, data, name: Name::Plain, after_cr: false, stray, lost_event: false }
    }

    pub fn feed(&mut self, mut bytes: &[u8], event: &mut impl FnMut(Name, &[u8]) -> Handled) -> Handled {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = match self.framing {
                Framing::Sse => memchr2(b'\n', b'\r', bytes),
                Framing::Lines => memchr(b'\n', bytes),
                Framing::Whole => None,
            };
            if self.partial.len() + self.data.len() + end.unwrap_or(bytes.len()) > self.limit {
                let what = if self.framing == Framing::Whole { "the reply" } else { "an event" };
                let message = format!("{what} is larger than the limit of {} MiB", self.limit >> 20);
                return Err(Failure::new(ErrorKind::Malformed, message));
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(bytes);
                break;
            };
            let (line, rest) = (&bytes[..end], &bytes[end..]);
            bytes = &rest[1..];
            self.after_cr = rest[0] == b'\r';
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(line);
                self.partial_line(event)?;
            } else if let Some(data) = self.lone_data(line, rest) {
                bytes = &rest[2..];
                event(std::mem::take(&mut self.name), data)?;
            } else {
                self.line(line, event)?;
            }
        }
        Ok(())
    }

    /// Hands over a last event that lacks its closing newlines.
    pub fn finish(&mut self, event: &mut impl FnMut(Name, &[u8]) -> Handled) -> Handled {
        self.partial_line(event)?;
        self.line(b"", event)
    }

    /// The usual event, one data line and a blank line in one read, needs no copy.
    fn lone_data<'a>(&self, line: &'a [u8], rest: &[u8]) -> Option<&'a [u8]> {
        let usual = self.framing == Framing::Sse && self.data.is_empty() && rest.starts_with(b"\n\n");
        line.strip_prefix(b"data:").filter(|_| usual).map(<[u8]>::trim_ascii).filter(|data| !data.is_empty())
    }

    fn partial_line(&mut self, event: &mut impl FnMut(Name, &[u8]) -> Handled) -> Handled {
        let mut line = std::mem::take(&mut self.partial);
        let handled = self.line(&line, event);
        line.clear();
        self.partial = line;
        handled
    }

    fn line(&mut self, line: &[u8], event: &mut impl FnMut(Name, &[u8]) -> Handled) -> Handled {
        let line = line.strip_prefix(BOM).unwrap_or(line);
        if self.framing != Framing::Sse {
            let line = line.trim_ascii();
            return if line.is_empty() { Ok(()) } else { event(Name::Plain, line) };
        }
        if line.is_empty() {
            let (name, data) = (std::mem::take(&mut self.name), self.data.trim_ascii());
            let handled = if data.is_empty() && name != Name::Error { Ok(()) } else { event(name, data) };
            self.data.clear();
            return handled;
        }
        // Some gateways drop the field's name from an event.
        let bare = line.trim_ascii();
        if self.data.is_empty() && (bare == b"[DONE]" || (bare.starts_with(b"{") && bare.ends_with(b"}"))) {
            return event(std::mem::take(&mut self.name), bare);
        }
        let (field, value) = memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        match field {
            // Older llama.cpp reports a failure in a field named `error`.
            b"data" | b"error" => {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
                if field == b"error" {
                    self.name = Name::Error;
                }
            }
            b"event" => {
                self.name = match value.trim_ascii() {
                    b"error" => Name::Error,
                    b"ping" | b"keepalive" | b"heartbeat" => Name::Ping,
                    b"trtllm.perf_metrics" => Name::Timings,
                    _ => Name::Plain,
                }
            }
            b"" | b"id" | b"retry" => {}
            _ => {
                let holds = |key: &&str| memmem::find(line, key.as_bytes()).is_some();
                let is_first_loss = !self.lost_event && ["\"choices\"", "\"delta\""].iter().any(holds);
                if self.stray.is_empty() || is_first_loss {
                    self.stray = line.iter().take(STRAY_BYTES).copied().collect();
                }
                self.lost_event |= is_first_loss;
            }
        }
        Ok(())
    }
}
