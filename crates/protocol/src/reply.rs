//! Gathers what one reply's events say, the same way for every API.

use std::hint::black_box;
use std::ops::Range;

use record::{Chunk, ChunkKind, ErrorKind, Failure, Nanos, excerpt};

use crate::think_tags::ThinkTags;

const MAX_CHUNKS: usize = 2_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const LABEL_CHARS: usize = 200;

/// Finish reasons by which an engine says that it gave up.
const FAILED_FINISHES: [&str; 5] = ["abort", "error", "cancelled", "timeout", "not_finished"];

/// When some bytes arrived.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival {
    pub at: Nanos,
    /// From the kernel's stamp to the read; `None` where `at` is the clock after the read.
    pub read_lag_us: Option<u32>,
}

/// The server's own counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Includes cached tokens.
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub reasoning: Option<u32>,
    pub cached: Option<u32>,
    /// Input that the server counts apart because it went into its cache.
    pub stored: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Texts {
    pub reasoning: String,
    pub answer: String,
}

/// All that a reply held, however it ended.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub chunks: Vec<Chunk>,
    pub usage: Usage,
    pub finish_reason: Option<String>,
    pub id: Option<String>,
    pub reasoning_chars: u32,
    pub answer_chars: u32,
    /// Empty unless the text was asked for.
    pub texts: Texts,
    /// The last event that held the server's own timings, as JSON.
    pub timings: Option<Vec<u8>>,
}

/// Where in an event some text stood.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Reasoning,
    /// Answer text, which may hold inline reasoning.
    Content,
    Tool,
}

/// What the event being read has done so far.
#[derive(Default)]
struct Event {
    kind: Option<ChunkKind>,
    effects: u32,
    text: Option<(Channel, Range<usize>)>,
    output_tokens: Option<u32>,
}

pub(crate) struct Collector {
    reply: Reply,
    keep_text: bool,
    tags: ThinkTags,
    event: Event,
    /// The server's running count at the latest token chunk.
    counted: u32,
    /// The API's closing event came.
    pub closed: bool,
    /// The reply held a result that is not text, such as an embedding.
    pub has_result: bool,
}

impl Collector {
    pub fn new(keep_text: bool, expected_chunks: usize) -> Self {
        Self {
            reply: Reply { chunks: Vec::with_capacity(expected_chunks), ..Reply::default() },
            keep_text,
            tags: ThinkTags::new(),
            event: Event::default(),
            counted: 0,
            closed: false,
            has_result: false,
        }
    }

    pub fn text(&mut self, channel: Channel, text: &str) {
        if text.is_empty() {
            return;
        }
        let (reply, chars) = (&mut self.reply, || text.chars().count() as u32);
        let kind = match channel {
            Channel::Reasoning => {
                self.tags.disable();
                reply.reasoning_chars = reply.reasoning_chars.saturating_add(chars());
                ChunkKind::Reasoning
            }
            Channel::Tool => {
                self.tags.disable();
                self.tags.push(text);
                ChunkKind::Tool
            }
            Channel::Content => {
                let verdict = self.tags.push(text);
                if verdict.so_were_earlier {
                    reply.chunks.iter_mut().for_each(|chunk| chunk.kind = ChunkKind::Reasoning);
                }
                if verdict.reasoning { ChunkKind::Reasoning } else { ChunkKind::Answer }
            }
        };
        if self.keep_text {
            let texts = &mut reply.texts;
            if channel == Channel::Reasoning { &mut texts.reasoning } else { &mut texts.answer }
                .push_str(text);
        }
        let address = text.as_ptr().addr();
        self.event.kind = self.event.kind.max(Some(kind));
        self.event.text = Some((channel, address..address + text.len()));
        self.event.effects += 1;
    }

    /// Takes the counts that are there. All zeros are a placeholder, which Ollama sends with each chunk.
    pub fn usage(&mut self, usage: Usage) {
        let (input, output) = (usage.input.filter(|&n| n > 0), usage.output.filter(|&n| n > 0));
        if input.or(output).is_some() {
            let old = self.reply.usage;
            self.reply.usage = Usage {
                input: input.or(old.input),
                output: output.or(old.output),
                reasoning: usage.reasoning.or(old.reasoning),
                cached: usage.cached.or(old.cached),
                stored: usage.stored.or(old.stored),
            };
            self.event.output_tokens = output;
            self.event.effects += 1;
        }
    }

    pub fn usage_so_far(&self) -> Usage {
        self.reply.usage
    }

    pub fn finish_reason(&mut self, reason: &str) -> Result<(), Failure> {
        if !reason.is_empty() {
            self.reply.finish_reason = Some(excerpt(reason, LABEL_CHARS));
            self.event.effects += 1;
        }
        if FAILED_FINISHES.contains(&reason) {
            let message = format!("the server ended the reply with the finish reason {reason:?}");
            return Err(Failure::new(ErrorKind::StreamError, message));
        }
        Ok(())
    }

    pub fn id(&mut self, id: &str) {
        if self.reply.id.is_none() && !id.is_empty() {
            self.reply.id = Some(excerpt(id, LABEL_CHARS));
        }
    }

    pub fn timings(&mut self, event: &[u8]) {
        let saved = self.reply.timings.get_or_insert_default();
        saved.clear();
        saved.extend_from_slice(event);
        self.event.effects += 1;
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.event.effects += 1;
    }

    /// The channel and address of the event's text, if that was all it held.
    pub fn only_text(&self) -> Option<(Channel, Range<usize>)> {
        self.event.text.clone().filter(|_| self.event.effects == 1)
    }

    /// Ends an event. If it held text and came at a known time, it is a token chunk.
    pub fn end_event(&mut self, arrival: Option<Arrival>) -> Result<(), Failure> {
        let event = std::mem::take(&mut self.event);
        self.has_result |= event.kind.is_some();
        let (Some(kind), Some(Arrival { at, read_lag_us })) = (event.kind, arrival) else { return Ok(()) };
        let Reply { chunks, texts, .. } = &mut self.reply;
        if chunks.len() >= MAX_CHUNKS || texts.answer.len() + texts.reasoning.len() > MAX_TEXT_BYTES {
            let message = format!("the reply passed the limit of {MAX_CHUNKS} chunks or 64 MiB of text");
            return Err(Failure::new(ErrorKind::Malformed, message));
        }
        let size = event
            .output_tokens
            .and_then(|total| total.checked_sub(std::mem::replace(&mut self.counted, total)));
        let tokens = size.and_then(|size| u16::try_from(size).ok()).filter(|&size| size > 0);
        if let Some(previous) = chunks.last_mut() {
            previous.shared_read = previous.at == at;
        }
        chunks.push(Chunk { at, read_lag_us, tokens, kind, shared_read: false });
        Ok(())
    }

    #[inline]
    pub fn warm_buffers(&self) {
        black_box((self.reply.chunks.last().copied(), self.reply.texts.answer.bytes().next_back()));
    }

    #[inline]
    pub fn warm_fields(&self) {
        black_box((
            self.chunks(),
            self.reply.texts.answer.len(),
            self.tags.reasoning_bytes(),
            self.event.effects,
            self.closed,
        ));
    }

    pub fn chunks(&self) -> usize {
        self.reply.chunks.len()
    }

    pub fn has_finish_reason(&self) -> bool {
        self.reply.finish_reason.is_some()
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = self.reply;
        // A count on some chunks only is a total, not a running count.
        if reply.chunks.iter().any(|chunk| chunk.tokens.is_none()) {
            reply.chunks.iter_mut().for_each(|chunk| chunk.tokens = None);
        }
        let (reasoning, answer) = self.tags.split_chars();
        reply.reasoning_chars =
            reply.reasoning_chars.saturating_add(reasoning.try_into().unwrap_or(u32::MAX));
        reply.answer_chars = answer.try_into().unwrap_or(u32::MAX);
        if let Some((inline, answer)) = reply.texts.answer.split_at_checked(self.tags.reasoning_bytes()) {
            reply.texts = Texts { reasoning: reply.texts.reasoning + inline, answer: answer.to_owned() };
        }
        reply
    }
}
