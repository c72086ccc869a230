//! Gathers what one reply's events say, the same way for every API.

use std::any::Any;
use std::hint::black_box;
use std::ops::Range;

use record::{Chunk, ChunkKind, ErrorKind, Failure, Nanos, Playback, ToolCalls, excerpt};
use session::ToolCall;

use crate::audio::{AudioFormat, AudioStream};
use crate::counts::{EmptyEvent, StreamCounts};
use crate::failure::finish_reason_failure;
use crate::think_tags::ThinkTags;
use crate::tool_calls::{CallCollector, CallPiece, MAX_CALLS};

/// With `MAX_TEXT_BYTES`, it bounds the memory that an endless reply can take.
const MAX_CHUNKS: usize = 2_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
/// The limit on a reply's id and finish reason.
const MAX_LABEL_CHARS: usize = 200;
/// The finish reasons, in all APIs, of a reply that reached its cap.
const CAPPED_FINISHES: [&str; 3] = ["length", "max_tokens", "max_output_tokens"];

/// When some bytes arrived.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadTime {
    pub at: Nanos,
    /// From the kernel's stamp to the read; `None` where `at` is the clock after the read.
    pub read_lag_us: Option<u32>,
}

/// The server's own counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Includes cached tokens.
    pub input: Option<u32>,
    /// Includes reasoning.
    pub output: Option<u32>,
    pub reasoning: Option<u32>,
    /// Input tokens that were read from the server's prompt cache.
    pub cached: Option<u32>,
    /// Input tokens that were written to the server's prompt cache, where it counts them separately.
    pub stored: Option<u32>,
}

impl Usage {
    /// Accounts for a `total` that exceeds input plus output. The excess is added to the input if it equals the
    /// cached and `stored` tokens. Otherwise it is reasoning, which some APIs count separately or only in the total.
    pub(crate) fn with_total(self, total: Option<u32>, stored: Option<u32>) -> Self {
        let (Some(input), Some(output), Some(total)) = (self.input, self.output, total) else { return self };
        let cache = self.cached.unwrap_or(0).saturating_add(stored.unwrap_or(0));
        match total.saturating_sub(input).saturating_sub(output) {
            0 => self,
            rest if self.reasoning == Some(rest) => Self { output: Some(output + rest), ..self },
            rest if rest == cache => Self { input: Some(input + rest), ..self },
            // A difference of one is a stop token that only the total counts.
            rest @ 2.. if input > 0 && self.reasoning.unwrap_or(0) == 0 => {
                Self { output: Some(output + rest), reasoning: Some(rest), ..self }
            }
            _ => self,
        }
    }
}

/// A reply's text, split into reasoning, answer and tool calls.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Texts {
    pub reasoning: String,
    pub answer: String,
    /// The names and arguments of the tools that it used.
    pub tools: String,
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
    /// How many choices the reply held, if more than one.
    pub choices: Option<u32>,
    /// Output tokens that no chunk can have carried, so that the time they took is unknown.
    pub unstreamed_tokens: u32,
    /// Empty unless the text was asked for.
    pub texts: Texts,
    /// The calls that the client is asked to run. Empty unless the text was asked for.
    pub calls: Vec<ToolCall>,
    pub tool_calls: Option<ToolCalls>,
    /// The last event that held the server's own timings, as JSON.
    pub timings: Option<Vec<u8>>,
    pub playback: Option<Playback>,
    /// The format of its audio, if the reply stated it.
    pub audio_format: Option<AudioFormat>,
}

/// The kind of field in which an event carried some text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Reasoning,
    /// Answer text, which may hold inline reasoning.
    Content,
    /// A tool's name, or the input of a tool that the server runs itself.
    Tool,
    /// The arguments of the call at this position.
    Arguments(u32),
}

/// What has been read from the current event so far.
#[derive(Default)]
struct CurrentEvent {
    /// The kind of its text, if it had any.
    kind: Option<ChunkKind>,
    /// How many texts, counts and other facts it added to the reply.
    updates: u32,
    /// The channel and memory address of its last text, for `EventTemplate`.
    text: Option<(Channel, Range<usize>)>,
    output_tokens: Option<u32>,
    /// It is the type of event that carries a token, whether or not it has text.
    is_token_event: bool,
    has_finish_reason: bool,
    /// It added to the reply's first tool call.
    grew_first_call: bool,
    /// Its shape says nothing of the next event's.
    is_unique: bool,
}

/// Builds a `Reply`. An API's reader calls it with what each event holds, and the decoder then calls `end_event`.
pub(crate) struct ReplyBuilder {
    reply: Reply,
    keep_text: bool,
    tags: ThinkTags,
    event: CurrentEvent,
    counts: StreamCounts,
    calls: CallCollector,
    /// The text came in the API's field for a refusal.
    refused: bool,
    /// The API's closing event came.
    pub closed: bool,
    /// The stream has no closing event, so it is whole if its HTTP body is.
    pub lacks_closing_event: bool,
    /// When the latest bytes came.
    pub now: Nanos,
    /// What an API's reader keeps from one event to the next.
    state: Option<Box<dyn Any + Send>>,
    /// Only for a reply that should hold audio.
    pub audio: Option<Box<AudioStream>>,
    /// The reply held text, audio, a vector or a score.
    pub has_result: bool,
    /// How many vectors or scores it held.
    pub result_count: usize,
}

impl ReplyBuilder {
    pub fn new(keep_text: bool, expected_chunks: usize) -> Self {
        Self {
            reply: Reply { chunks: Vec::with_capacity(expected_chunks), ..Reply::default() },
            keep_text,
            tags: ThinkTags::new(),
            event: CurrentEvent::default(),
            counts: StreamCounts::default(),
            calls: CallCollector::default(),
            refused: false,
            closed: false,
            lacks_closing_event: false,
            now: Nanos::ZERO,
            state: None,
            audio: None,
            has_result: false,
            result_count: 0,
        }
    }

    /// Adds text from the current event.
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
            Channel::Tool | Channel::Arguments(_) => {
                self.tags.end_reasoning();
                reply.answer_chars = reply.answer_chars.saturating_add(chars());
                if let Channel::Arguments(position) = channel {
                    self.calls.arguments(position as usize).push_str(text);
                    self.event.grew_first_call |= position == 0;
                }
                ChunkKind::Tool
            }
            Channel::Content => {
                let class = self.tags.push(text);
                if class.earlier_was_reasoning {
                    reply.chunks.iter_mut().for_each(|chunk| chunk.kind = ChunkKind::Reasoning);
                }
                if class.is_reasoning { ChunkKind::Reasoning } else { ChunkKind::Answer }
            }
        };
        if self.keep_text {
            match channel {
                Channel::Reasoning => reply.texts.reasoning.push_str(text),
                Channel::Content => reply.texts.answer.push_str(text),
                Channel::Tool | Channel::Arguments(_) => reply.texts.tools.push_str(text),
            }
        }
        self.counts.text_bytes += text.len();
        let address = text.as_ptr().addr();
        self.event.kind = self.event.kind.max(Some(kind));
        self.event.text = Some((channel, address..address + text.len()));
        self.event.updates += 1;
    }

    /// Adds a piece of a tool call, which starts one or continues one.
    pub fn tool_call(&mut self, piece: CallPiece<'_>) {
        self.add_to_call(self.calls.continued_by(&piece), piece);
    }

    /// Adds what is still missing of a call that the event states in full.
    pub fn whole_tool_call(&mut self, mut call: CallPiece<'_>) {
        let position = self.calls.repeated_by(&call);
        if position.is_some_and(|position| !self.calls.arguments(position).is_empty()) {
            call.arguments = "";
        }
        self.add_to_call(position, call);
    }

    /// Whether a call with this index has begun, or any call if there is no index.
    pub fn has_tool_call(&self, index: Option<u64>) -> bool {
        self.calls.continued_by(&CallPiece { index, ..CallPiece::default() }).is_some()
    }

    fn add_to_call(&mut self, position: Option<usize>, piece: CallPiece<'_>) {
        let is_blank = [piece.id, piece.name, piece.arguments].iter().all(|text| text.is_empty());
        if is_blank || self.calls.len() > MAX_CALLS {
            return;
        }
        let position = position.unwrap_or_else(|| self.calls.start(&piece));
        if self.calls.add_name(position, &piece) {
            self.text(Channel::Tool, piece.name);
            self.event.grew_first_call |= position == 0;
        }
        self.text(Channel::Arguments(position as u32), piece.arguments);
        // Another event of the same shape would name another call, so this one must not become a template.
        self.event.updates += u32::from(!piece.id.is_empty() || !piece.name.is_empty());
    }

    /// Calls `read` with the reader's own state, which starts as the default.
    pub fn with_state<S: Any + Send + Default, T>(&mut self, read: impl FnOnce(&mut S, &mut Self) -> T) -> T {
        let mut state: Box<S> = self.state.take().and_then(|state| state.downcast().ok()).unwrap_or_default();
        let result = read(&mut state, self);
        self.state = Some(state);
        // The next event must reach the reader too, so this one must not become a template.
        self.event.is_unique = true;
        result
    }

    /// Adds a piece of audio from the current event.
    pub fn audio(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let audio = self.audio.get_or_insert_default();
        audio.push(bytes, self.now)?;
        self.has_result = audio.playback.is_some();
        self.event.updates += 1;
        Ok(())
    }

    /// Notes that the reply holds `count` vectors or scores.
    pub fn results(&mut self, count: usize) {
        (self.has_result, self.result_count) = (count > 0, count);
    }

    /// Adds text from the field in which the model declines to answer.
    pub fn refusal(&mut self, text: &str) {
        self.refused |= !text.is_empty();
        self.text(Channel::Content, text);
    }

    /// Marks the event as the type that carries a token. If it has no text, it may still stand for a token.
    pub fn mark_token_event(&mut self) {
        self.event.is_token_event = self.reply.finish_reason.is_none();
    }

    /// Notes that the reply has at least `count` choices.
    pub fn choices(&mut self, count: u32) {
        self.reply.choices = self.reply.choices.max(Some(count).filter(|&count| count > 1));
    }

    /// Updates the counts that `usage` holds. All zeros are ignored: Ollama sends them with each chunk as a
    /// placeholder.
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
            self.event.updates += 1;
        }
    }

    pub fn usage_so_far(&self) -> Usage {
        self.reply.usage
    }

    /// Records `reason` unless it is empty. A reason that means a failure on the server is an error.
    pub fn finish_reason(&mut self, reason: &str) -> Result<(), Failure> {
        if reason.is_empty() {
            return Ok(());
        }
        self.reply.finish_reason = Some(excerpt(reason, MAX_LABEL_CHARS));
        self.event.updates += 1;
        self.event.has_finish_reason = true;
        finish_reason_failure(reason).map_or(Ok(()), Err)
    }

    /// Records the reply's id. The first one is kept.
    pub fn id(&mut self, id: &str) {
        if self.reply.id.is_none() && !id.is_empty() {
            self.reply.id = Some(excerpt(id, MAX_LABEL_CHARS));
        }
    }

    /// Keeps `event`, which holds the server's own timings, in place of any earlier one.
    pub fn timings(&mut self, event: &[u8]) {
        let saved = self.reply.timings.get_or_insert_default();
        saved.clear();
        saved.extend_from_slice(event);
        self.event.updates += 1;
    }

    /// Notes that the API's closing event has come.
    pub fn close(&mut self) {
        self.closed = true;
        self.event.updates += 1;
    }

    /// Whether the event so far has held nothing that the API knows.
    pub fn event_is_blank(&self) -> bool {
        self.event.updates == 0
    }

    /// The channel and address of the event's text, if that was all it held.
    pub fn only_text(&self) -> Option<(Channel, Range<usize>)> {
        self.event.text.clone().filter(|_| self.event.updates == 1 && !self.event.is_unique)
    }

    /// Ends an event. If it held text and came at a known time, it is a token chunk.
    pub fn end_event(&mut self, arrival: Option<ReadTime>) -> Result<(), Failure> {
        let event = std::mem::take(&mut self.event);
        self.has_result |= event.kind.is_some();
        if self.counts.text_bytes > MAX_TEXT_BYTES {
            // A closed reply would count as complete, despite the error.
            self.closed = false;
            return Err(past_limit(MAX_TEXT_BYTES >> 20, "MiB of text"));
        }
        if self.calls.len() > MAX_CALLS {
            self.closed = false;
            return Err(past_limit(MAX_CALLS, "tool calls"));
        }
        let Some(ReadTime { at, read_lag_us }) = arrival else { return Ok(()) };
        if event.grew_first_call {
            self.calls.first_call_grew = Some(at);
        }
        let (chunks, counts) = (&mut self.reply.chunks, &mut self.counts);
        if chunks.len() + counts.empty_events.len() >= MAX_CHUNKS {
            return Err(past_limit(MAX_CHUNKS, "chunks"));
        }
        let kind = event.kind.unwrap_or(ChunkKind::Answer);
        let chunk = Chunk { at, read_lag_us, tokens: None, kind, shared_read: false };
        if event.kind.is_some() {
            chunks.push(chunk);
            counts.text_chunk_counts.extend(event.output_tokens);
        } else if event.is_token_event || event.has_finish_reason {
            let (position, count, has_finish_reason) =
                (chunks.len(), event.output_tokens, event.has_finish_reason);
            counts.empty_events.push(EmptyEvent { position, chunk, count, has_finish_reason });
        }
        Ok(())
    }

    #[inline]
    pub fn prefetch_buffers(&self) {
        black_box((self.reply.chunks.last().copied(), self.reply.texts.answer.bytes().next_back()));
    }

    #[inline]
    pub fn prefetch_fields(&self) {
        black_box((
            self.chunks(),
            self.reply.texts.answer.len(),
            self.tags.reasoning_bytes(),
            self.event.updates,
            self.closed,
        ));
    }

    /// The chunks so far that held text.
    pub fn chunks(&self) -> usize {
        self.reply.chunks.len()
    }

    pub fn finish_reason_so_far(&self) -> Option<&str> {
        self.reply.finish_reason.as_deref()
    }

    /// Reconciles the token counts with the chunks, and separates inline reasoning from the answer.
    pub fn into_reply(self) -> Reply {
        let mut reply = self.reply;
        if let Some(audio) = self.audio {
            (reply.playback, reply.audio_format) = (audio.playback, audio.stated_format);
        }
        let was_cut = reply.finish_reason.as_deref().is_none_or(|reason| CAPPED_FINISHES.contains(&reason));
        (reply.calls, reply.tool_calls) = self.calls.finish(was_cut, self.now);
        if !self.keep_text {
            reply.calls = Vec::new();
        }
        let Usage { output, reasoning, .. } = &mut reply.usage;
        // If there is more reasoning than output, the server's output count must leave the reasoning out.
        if let (Some(output), Some(reasoning)) = (output.as_mut(), *reasoning)
            && reasoning > *output
        {
            *output = output.saturating_add(reasoning);
        }
        // The chunks of several choices are interleaved, so no one count describes them.
        if reply.choices.is_none() {
            let reconciled = self.counts.reconcile(&mut reply.chunks, *output, *reasoning);
            (*output, reply.unstreamed_tokens) = (reconciled.output_tokens, reconciled.unstreamed_tokens);
        }
        for next in 1..reply.chunks.len() {
            reply.chunks[next - 1].shared_read = reply.chunks[next - 1].at == reply.chunks[next].at;
        }
        if self.refused && matches!(reply.finish_reason.as_deref(), None | Some("stop" | "completed")) {
            reply.finish_reason = Some("refusal".into());
        }
        let (reasoning, answer) = self.tags.split_chars();
        reply.reasoning_chars =
            reply.reasoning_chars.saturating_add(reasoning.try_into().unwrap_or(u32::MAX));
        reply.answer_chars = reply.answer_chars.saturating_add(answer.try_into().unwrap_or(u32::MAX));
        if let Some((inline, answer)) = reply.texts.answer.split_at_checked(self.tags.reasoning_bytes()) {
            reply.texts.reasoning.push_str(inline);
            reply.texts.answer = answer.to_owned();
        }
        reply
    }
}

#[cold]
fn past_limit(limit: usize, unit: &str) -> Failure {
    Failure::new(ErrorKind::Malformed, format!("the reply passed the limit of {limit} {unit}"))
}
