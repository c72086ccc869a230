//! Cuts a byte stream into events: server-sent events, JSON lines, pieces of audio, or one whole body.

use memchr::{memchr, memchr2, memmem};
use record::{ErrorKind, Failure};

const BOM: &[u8] = b"\xef\xbb\xbf";
/// How much of an unexpected line is kept for the error message.
const MAX_NON_SSE_LINE_BYTES: usize = 200;

/// How a body is divided into events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Server-sent events.
    Sse,
    /// The same, where the data may be plain text, whose white space counts.
    SseText,
    /// Audio, of which each read is an event.
    Bytes,
    /// One JSON object on each line.
    Lines,
    /// The body is one JSON value.
    Whole,
}

/// What an event's `event:` field says it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// One of the API's own events.
    #[default]
    Plain,
    Error,
    Ping,
    /// TensorRT-LLM's per-request timings.
    Timings,
    /// A piece of audio.
    Audio,
}

/// Splits a body into events, wherever the network cut it.
pub(crate) struct Framer {
    pub framing: Framing,
    /// An event's data keeps the white space around it.
    keeps_spaces: bool,
    /// The limit on one event.
    max_bytes: usize,
    /// A line, or the whole body, that has not ended yet.
    partial: Vec<u8>,
    /// The data lines of the current event, each with a newline.
    data: Vec<u8>,
    kind: EventKind,
    /// The last line ended in CR, so an LF that follows belongs to the same line ending.
    after_cr: bool,
    /// The first line that was not an SSE field, to show what a server sent instead of a stream.
    pub non_sse_line: Vec<u8>,
    /// A line that was not an SSE field looked like a token event, so a part of the answer is missing.
    pub has_unreadable_event: bool,
}

type EventResult = Result<(), Failure>;

impl Framer {
    pub fn new(framing: Framing, max_bytes: usize) -> Self {
        let (partial, data, non_sse_line) = Default::default();
        Self {
            framing: if framing == Framing::SseText { Framing::Sse } else { framing },
            keeps_spaces: framing == Framing::SseText,
            max_bytes,
            partial,
            data,
            kind: EventKind::Plain,
            after_cr: false,
            non_sse_line,
            has_unreadable_event: false,
        }
    }

    /// Calls `on_event` with each event that `bytes` completes.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        on_event: &mut impl FnMut(EventKind, &[u8]) -> EventResult,
    ) -> EventResult {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = match self.framing {
                Framing::Sse | Framing::SseText => memchr2(b'\n', b'\r', bytes),
                Framing::Bytes => return on_event(EventKind::Audio, bytes),
                Framing::Lines => memchr(b'\n', bytes),
                Framing::Whole => None,
            };
            if self.partial.len() + self.data.len() + end.unwrap_or(bytes.len()) > self.max_bytes {
                let what = if self.framing == Framing::Whole { "the reply" } else { "an event" };
                let message = format!("{what} is larger than the limit of {} MiB", self.max_bytes >> 20);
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
                self.read_partial_line(on_event)?;
            } else if let Some(data) = self.single_line_event(line, rest) {
                bytes = &rest[2..];
                on_event(std::mem::take(&mut self.kind), data)?;
            } else {
                self.read_line(line, on_event)?;
            }
        }
        Ok(())
    }

    /// Hands over a last event that lacks its closing newlines.
    pub fn finish(&mut self, on_event: &mut impl FnMut(EventKind, &[u8]) -> EventResult) -> EventResult {
        self.read_partial_line(on_event)?;
        self.read_line(b"", on_event)
    }

    /// The data of the usual event: one data line and a blank line, in the same read. It needs no copy.
    fn single_line_event<'a>(&self, line: &'a [u8], rest: &[u8]) -> Option<&'a [u8]> {
        let is_single_line = self.framing == Framing::Sse
            && !self.keeps_spaces
            && self.data.is_empty()
            && rest.starts_with(b"\n\n");
        line.strip_prefix(b"data:")
            .filter(|_| is_single_line)
            .map(<[u8]>::trim_ascii)
            .filter(|data| !data.is_empty())
    }

    fn read_partial_line(
        &mut self,
        on_event: &mut impl FnMut(EventKind, &[u8]) -> EventResult,
    ) -> EventResult {
        let mut line = std::mem::take(&mut self.partial);
        let result = self.read_line(&line, on_event);
        line.clear();
        self.partial = line;
        result
    }

    fn read_line(
        &mut self,
        line: &[u8],
        on_event: &mut impl FnMut(EventKind, &[u8]) -> EventResult,
    ) -> EventResult {
        let line = line.strip_prefix(BOM).unwrap_or(line);
        if self.framing != Framing::Sse {
            let line = line.trim_ascii();
            return if line.is_empty() { Ok(()) } else { on_event(EventKind::Plain, line) };
        }
        if line.is_empty() {
            let (kind, data) = (std::mem::take(&mut self.kind), &self.data[..]);
            let data =
                if self.keeps_spaces { data.strip_suffix(b"\n").unwrap_or(data) } else { data.trim_ascii() };
            let result =
                if data.is_empty() && kind != EventKind::Error { Ok(()) } else { on_event(kind, data) };
            self.data.clear();
            return result;
        }
        // Some gateways leave out the `data:` prefix.
        let bare = line.trim_ascii();
        if self.data.is_empty() && (bare == b"[DONE]" || (bare.starts_with(b"{") && bare.ends_with(b"}"))) {
            return on_event(std::mem::take(&mut self.kind), bare);
        }
        let (field, value) = memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        match field {
            // Older llama.cpp reports a failure in a field named `error`.
            b"data" | b"error" => {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
                if field == b"error" {
                    self.kind = EventKind::Error;
                }
            }
            b"event" => {
                self.kind = match value.trim_ascii() {
                    b"error" => EventKind::Error,
                    b"ping" | b"keepalive" | b"heartbeat" => EventKind::Ping,
                    b"trtllm.perf_metrics" => EventKind::Timings,
                    _ => EventKind::Plain,
                }
            }
            b"" | b"id" | b"retry" => {}
            _ => {
                let holds = |key: &&str| memmem::find(line, key.as_bytes()).is_some();
                let is_first_unreadable =
                    !self.has_unreadable_event && ["\"choices\"", "\"delta\""].iter().any(holds);
                if self.non_sse_line.is_empty() || is_first_unreadable {
                    self.non_sse_line = line.iter().take(MAX_NON_SSE_LINE_BYTES).copied().collect();
                }
                self.has_unreadable_event |= is_first_unreadable;
            }
        }
        Ok(())
    }
}
