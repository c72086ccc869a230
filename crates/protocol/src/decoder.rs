//! Reads the body of one HTTP reply with a success status, and checks that it is a complete answer.

use record::{Api, ErrorKind, Failure};

use crate::apis::descriptor;
use crate::audio::{AudioFormat, AudioStream};
use crate::descriptor::Descriptor;
use crate::event_template::EventTemplate;
use crate::failure::{error_message, is_gateway_error, quote, stream_error};
use crate::framing::{EventKind, Framer, Framing};
use crate::reply::{ReadTime, Reply, ReplyBuilder};

/// The limit on one event of a stream.
pub const MAX_EVENT_BYTES: usize = 16 << 20;
/// A reply that is not streamed may be a large batch of embeddings.
const MAX_BODY_BYTES: usize = 256 << 20;
/// The most chunks for which memory is reserved in advance, however high the output cap is.
const MAX_RESERVED_CHUNKS: u32 = 4096;

/// What is known of a reply before it comes.
#[derive(Debug, Clone, Copy)]
pub struct Expectations {
    pub api: Api,
    pub stream: bool,
    /// The server is known to give finish reasons, so a stream without one was cut short.
    pub finish_reason: bool,
    /// Keep the reply's text, and not only its length.
    pub keep_text: bool,
    /// A reply with fewer vectors or scores than this is incomplete.
    pub results: Option<u32>,
    /// The format of audio that has no header; `None` if it must have one.
    pub raw_audio: Option<AudioFormat>,
}

/// How a body stopped arriving.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// HTTP's framing says that it is whole.
    Whole,
    /// It stopped early, for this reason.
    Cut(Failure),
}

/// Decodes one reply's body from pieces of any size.
pub struct Decoder {
    expected: Expectations,
    framer: Framer,
    /// The body's first byte has been seen. It shows whether the server really sent a stream.
    started: bool,
    /// The content type is that of server-sent events.
    is_event_stream: bool,
    events: EventReader,
}

/// Passes each event from the framer to the API's reader.
struct EventReader {
    descriptor: &'static Descriptor,
    builder: ReplyBuilder,
    template: EventTemplate,
    /// When the latest bytes came; `None` for a reply that is not streamed, which has no chunks.
    arrival: Option<ReadTime>,
    /// At least one of the API's events was read.
    has_event: bool,
}

impl Decoder {
    /// `max_tokens` is the request's output cap. It is used only to reserve memory.
    pub fn new(expected: Expectations, max_tokens: Option<u32>) -> Self {
        let descriptor = descriptor(expected.api);
        // Audio is timed piece by piece, whether or not a stream was asked for.
        let is_audio = descriptor.framing == Framing::Bytes;
        let (framer, chunks) = match expected.stream || is_audio {
            true => (Framer::new(descriptor.framing, MAX_EVENT_BYTES), max_tokens.unwrap_or(0)),
            false => (Framer::new(Framing::Whole, MAX_BODY_BYTES), 0),
        };
        let mut builder = ReplyBuilder::new(expected.keep_text, chunks.min(MAX_RESERVED_CHUNKS) as usize);
        builder.audio = is_audio.then(|| Box::new(AudioStream::new(expected.raw_audio)));
        let events = EventReader {
            descriptor,
            builder,
            template: EventTemplate::default(),
            arrival: None,
            has_event: false,
        };
        Self { expected, framer, started: false, is_event_stream: false, events }
    }

    /// Reads one header, whose name is in lower case.
    pub fn header(&mut self, name: &str, value: &[u8]) {
        if name == "content-type" {
            self.is_event_stream = value.to_ascii_lowercase().starts_with(b"text/event-stream");
        }
        (self.events.descriptor.read_header)(name, value, &mut self.events.builder);
    }

    /// The framing of a body that begins with `start`, which may not be the one that was asked for.
    fn framing_of(&self, start: &[u8]) -> Option<Framing> {
        Some(match self.framer.framing {
            Framing::Bytes if start.first()? == &b'R' => Framing::Bytes,
            Framing::Bytes if self.is_event_stream || start.starts_with(b"data:") => Framing::Sse,
            Framing::Bytes if start.starts_with(b"{\"") => Framing::Whole,
            Framing::Sse if start.trim_ascii_start().first()? == &b'{' => Framing::Whole,
            framing => framing,
        })
    }

    /// Reads more of the body. After an error, call `finish` with that error in `Ending::Cut`.
    pub fn feed(&mut self, bytes: &[u8], arrival: ReadTime) -> Result<(), Failure> {
        if !self.started
            && let Some(framing) = self.framing_of(bytes)
        {
            (self.started, self.framer.framing) = (true, framing);
        }
        self.events.builder.now = arrival.at;
        self.events.arrival = (self.framer.framing != Framing::Whole).then_some(arrival);
        self.framer.feed(bytes, &mut |kind, data| self.events.read(kind, data))
    }

    /// Brings the fields that `feed` reads into the processor's cache.
    #[inline]
    pub fn prefetch_fields(&self) {
        std::hint::black_box((
            self.started,
            self.framer.framing,
            self.framer.non_sse_line.len(),
            self.events.arrival,
        ));
        self.events.builder.prefetch_fields();
    }

    /// Does the same for the buffers that those fields point to.
    #[inline]
    pub fn prefetch_buffers(&self) {
        self.events.template.prefetch();
        self.events.builder.prefetch_buffers();
    }

    /// The token chunks, or the pieces of audio, so far.
    pub fn chunks(&self) -> usize {
        let builder = &self.events.builder;
        builder.audio.as_ref().map_or(builder.chunks(), |audio| audio.pieces)
    }

    /// The API's closing event has come, so nothing that follows can change the outcome.
    pub fn closed(&self) -> bool {
        self.events.builder.closed
    }

    /// What the reply held so far, without checking that it is complete.
    pub fn abandon(self) -> Reply {
        self.events.builder.into_reply()
    }

    /// Returns what the reply held, and whether it was a complete answer.
    pub fn finish(mut self, ending: Ending) -> (Reply, Result<(), Failure>) {
        let outcome = self.check_outcome(ending);
        (self.abandon(), outcome)
    }

    fn check_outcome(&mut self, ending: Ending) -> Result<(), Failure> {
        let streamed = self.framer.framing != Framing::Whole;
        let incomplete = |message| Err(Failure::new(ErrorKind::Incomplete, message));
        match ending {
            Ending::Cut(failure) if !self.closed() => return Err(failure),
            Ending::Cut(_) => {}
            Ending::Whole => match self.framer.finish(&mut |kind, data| self.events.read(kind, data)) {
                Err(failure) if streamed && failure.kind == ErrorKind::Malformed && self.events.has_event => {
                    return incomplete("the stream ended in the middle of an event");
                }
                other => other?,
            },
        }
        let (builder, non_sse_line) = (&self.events.builder, &self.framer.non_sse_line);
        let finish_reason = builder.finish_reason_so_far();
        let finished = finish_reason.is_some();
        if non_sse_line.starts_with(b"{\"error\"") && !builder.closed {
            Err(Failure::new(ErrorKind::StreamError, error_message(non_sse_line)))
        } else if !self.events.has_event && !non_sse_line.is_empty() {
            Err(Failure::new(ErrorKind::Malformed, format!("not an event stream: {}", quote(non_sse_line))))
        } else if self.framer.has_unreadable_event {
            Err(Failure::new(
                ErrorKind::Malformed,
                format!("a line of the stream is no event: {}", quote(non_sse_line)),
            ))
        } else if streamed
            && self.events.has_event
            && !builder.closed
            && !builder.lacks_closing_event
            && !(finished && self.events.descriptor.ends_with_done)
        {
            incomplete("the stream ended without its closing event")
        } else if !builder.has_result {
            let ended =
                finish_reason.map(|reason| format!(", and ended with {reason:?}")).unwrap_or_default();
            let what = if builder.audio.is_some() { "audio" } else { "text" };
            Err(Failure::new(ErrorKind::Empty, format!("the reply held no {what}{ended}")))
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

impl EventReader {
    fn read(&mut self, kind: EventKind, data: &[u8]) -> Result<(), Failure> {
        let builder = &mut self.builder;
        match kind {
            EventKind::Timings => builder.timings(data),
            EventKind::Ping => {}
            _ if builder.closed => {}
            EventKind::Error => return Err(stream_error(data)),
            EventKind::Audio => {
                (self.has_event, builder.lacks_closing_event) = (true, true);
                builder.audio(data)?;
            }
            EventKind::Plain => {
                if let Some((channel, text)) = self.template.match_text(data) {
                    builder.text(channel, text);
                } else if data == b"[DONE]" {
                    // `[DONE]` ends only the APIs that define it. The others must send their own closing event.
                    builder.closed = self.descriptor.ends_with_done;
                } else {
                    let read = (self.descriptor.read)(data, builder);
                    if builder.event_is_blank() && is_gateway_error(data) {
                        return Err(stream_error(data));
                    }
                    read?;
                    if let Some((channel, address)) = builder.only_text() {
                        self.template.learn(data, channel, address);
                    }
                }
                self.has_event = true;
            }
        }
        builder.end_event(self.arrival)
    }
}
