//! Reads the body of one successful HTTP reply, and judges whether it was a whole answer.

use record::{Api, ErrorKind, Failure};

use crate::apis::descriptor;
use crate::descriptor::Descriptor;
use crate::failure::{error_words, is_foreign_error, quote, stream_error};
use crate::framing::{Framer, Framing, Name};
use crate::reply::{ReadTime, Reply, ReplyBuilder};
use crate::shortcut::Shortcut;

pub const MAX_EVENT_BYTES: usize = 16 << 20;
/// A reply that is not streamed may be a large batch of embeddings.
const MAX_BODY_BYTES: usize = 256 << 20;
/// Room for this many chunks at most is set aside before they come.
const MAX_RESERVED_CHUNKS: u32 = 4096;

/// What is known of a reply before it comes.
#[derive(Debug, Clone, Copy)]
pub struct Expectations {
    pub api: Api,
    pub stream: bool,
    /// The server is known to give finish reasons, so a stream without one was cut short.
    pub finish_reason: bool,
    pub keep_text: bool,
    /// A reply with fewer vectors or scores than this is incomplete.
    pub results: Option<u32>,
}

/// How a body stopped arriving.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// HTTP's framing says that it is whole.
    Whole,
    /// It stopped early, for this reason.
    Cut(Failure),
}

pub struct Decoder {
    expected: Expectations,
    framer: Framer,
    /// The body's first byte has been seen, and with it whether a stream is really one.
    started: bool,
    events: Events,
}

struct Events {
    descriptor: &'static Descriptor,
    builder: ReplyBuilder,
    shortcut: Shortcut,
    /// When the latest bytes came; `None` for a reply that is not streamed, which has no chunks.
    arrival: Option<ReadTime>,
    seen: bool,
}

impl Decoder {
    pub fn new(expected: Expectations, max_tokens: Option<u32>) -> Self {
        let descriptor = descriptor(expected.api);
        let (framer, chunks) = match expected.stream {
            true => (Framer::new(descriptor.framing, MAX_EVENT_BYTES), max_tokens.unwrap_or(0)),
            false => (Framer::new(Framing::Whole, MAX_BODY_BYTES), 0),
        };
        let builder = ReplyBuilder::new(expected.keep_text, chunks.min(MAX_RESERVED_CHUNKS) as usize);
        let events =
            Events { descriptor, builder, shortcut: Shortcut::default(), arrival: None, seen: false };
        Self { expected, framer, started: false, events }
    }

    /// Reads more of the body. An error cuts it: pass that to `finish`.
    pub fn feed(&mut self, bytes: &[u8], arrival: ReadTime) -> Result<(), Failure> {
        if !self.started
            && let Some(&first) = bytes.trim_ascii_start().first()
        {
            self.started = true;
            // Some servers answer a request for a stream with plain JSON.
            if first == b'{' && self.framer.framing == Framing::Sse {
                self.framer.framing = Framing::Whole;
            }
        }
        self.events.arrival = (self.framer.framing != Framing::Whole).then_some(arrival);
        self.framer.feed(bytes, &mut |name, data| self.events.read(name, data))
    }

    /// Brings the fields that `feed` reads into the processor's cache.
    #[inline]
    pub fn prefetch_fields(&self) {
        std::hint::black_box((
            self.started,
            self.framer.framing,
            self.framer.stray.len(),
            self.events.arrival,
        ));
        self.events.builder.prefetch_fields();
    }

    /// Does the same for the buffers that those fields point to.
    #[inline]
    pub fn prefetch_buffers(&self) {
        self.events.shortcut.prefetch();
        self.events.builder.prefetch_buffers();
    }

    /// The token chunks so far.
    pub fn chunks(&self) -> usize {
        self.events.builder.chunks()
    }

    /// The API's closing event has come, so nothing that follows can change the outcome.
    pub fn closed(&self) -> bool {
        self.events.builder.closed
    }

    /// What the reply held so far, without a verdict.
    pub fn abandon(self) -> Reply {
        self.events.builder.into_reply()
    }

    pub fn finish(mut self, ending: Ending) -> (Reply, Result<(), Failure>) {
        let verdict = self.judge(ending);
        (self.abandon(), verdict)
    }

    fn judge(&mut self, ending: Ending) -> Result<(), Failure> {
        let streamed = self.framer.framing != Framing::Whole;
        let incomplete = |message| Err(Failure::new(ErrorKind::Incomplete, message));
        match ending {
            Ending::Cut(failure) if !self.closed() => return Err(failure),
            Ending::Cut(_) => {}
            Ending::Whole => match self.framer.finish(&mut |name, data| self.events.read(name, data)) {
                Err(failure) if streamed && failure.kind == ErrorKind::Malformed && self.events.seen => {
                    return incomplete("the stream ended in the middle of an event");
                }
                other => other?,
            },
        }
        let (builder, stray) = (&self.events.builder, &self.framer.stray);
        let finish_reason = builder.finish_reason_so_far();
        let finished = finish_reason.is_some();
        if stray.starts_with(b"{\"error\"") && !builder.closed {
            Err(Failure::new(ErrorKind::StreamError, error_words(stray)))
        } else if !self.events.seen && !stray.is_empty() {
            Err(Failure::new(ErrorKind::Malformed, format!("not an event stream: {}", quote(stray))))
        } else if self.framer.lost_event {
            Err(Failure::new(
                ErrorKind::Malformed,
                format!("a line of the stream is no event: {}", quote(stray)),
            ))
        } else if streamed
            && self.events.seen
            && !builder.closed
            && !(finished && self.events.descriptor.ends_with_done)
        {
            incomplete("the stream ended without its closing event")
        } else if !builder.has_result {
            let ended =
                finish_reason.map(|reason| format!(", and ended with {reason:?}")).unwrap_or_default();
            Err(Failure::new(ErrorKind::Empty, format!("the reply held no text{ended}")))
        } else if let Some(wanted) = self.expected.results.filter(|&n| builder.result_count < n as usize) {
            let message = format!("the reply held results for {} of {wanted} inputs", builder.result_count);
            Err(Failure::new(ErrorKind::Incomplete, message))
        } else if streamed
            && self.expected.finish_reason
            && self.events.descriptor.ends_with_done
            && !finished
        {
            incomplete("the stream ended without a finish reason")
        } else {
            Ok(())
        }
    }
}

impl Events {
    fn read(&mut self, name: Name, data: &[u8]) -> Result<(), Failure> {
        let builder = &mut self.builder;
        match name {
            Name::Timings => builder.timings(data),
            Name::Ping => {}
            _ if builder.closed => {}
            Name::Error => return Err(stream_error(data)),
            Name::Plain => {
                if let Some((channel, text)) = self.shortcut.apply(data) {
                    builder.text(channel, text);
                } else if data == b"[DONE]" {
                    // The other APIs close with an event of their own, which this cannot stand in for.
                    builder.closed = self.descriptor.ends_with_done;
                } else {
                    let read = (self.descriptor.read)(data, builder);
                    if builder.event_is_blank() && is_foreign_error(data) {
                        return Err(stream_error(data));
                    }
                    read?;
                    if let Some((channel, address)) = builder.only_text() {
                        self.shortcut.learn(data, channel, address);
                    }
                }
                self.seen = true;
            }
        }
        builder.end_event(self.arrival)
    }
}
