//! What happened to one request, and when each of its token chunks arrived.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Nanos, ServerTiming, words};

/// Why a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The server answered with this error status.
    Http(u16),
    Connect,
    Timeout,
    /// An error inside a 200 reply.
    StreamError,
    /// The reply could not be parsed.
    Malformed,
    /// The reply had no proper end.
    Incomplete,
    /// The reply held no output.
    Empty,
    /// The client hit one of its own limits, such as the number of open files.
    Client,
}

impl ErrorKind {
    /// Whether the server turned the request away because it has too many. 529 is Anthropic's status for that.
    pub fn is_overload(self) -> bool {
        matches!(self, Self::Http(429 | 503 | 529))
    }
}

/// The stored name of every kind except `Http`, whose name includes the status.
const NAMED_KINDS: [(ErrorKind, &str); 7] = [
    (ErrorKind::Connect, "connect"),
    (ErrorKind::Timeout, "timeout"),
    (ErrorKind::StreamError, "stream_error"),
    (ErrorKind::Malformed, "malformed"),
    (ErrorKind::Incomplete, "incomplete"),
    (ErrorKind::Empty, "empty"),
    (ErrorKind::Client, "client"),
];

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Http(status) = self {
            return write!(f, "http_{status}");
        }
        f.write_str(NAMED_KINDS.iter().find(|(kind, _)| kind == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for ErrorKind {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let named = NAMED_KINDS.iter().find(|(_, name)| *name == word).map(|(kind, _)| *kind);
        named
            .or_else(|| word.strip_prefix("http_")?.parse().ok().map(Self::Http))
            .ok_or_else(|| format!("{word:?} is no error kind"))
    }
}

/// The error that ended a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: ErrorKind,
    /// The server's error message, if it gave one. Untrusted text.
    pub message: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// The one outcome of a request that came due.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ok,
    Failed(Failure),
    /// A planned hang-up, an interrupt, or a crash of the client while it was in flight.
    Cancelled,
}

words! {
    /// Where a token count came from.
    TokenSource {
        Usage = "usage",
        Tokenizer = "tokenizer",
        Chunks = "chunks",
    }
}

/// A number of tokens, and how it was obtained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub tokens: u32,
    pub source: TokenSource,
}

words! {
    /// What a token chunk holds. One that holds reasoning and also answer text counts as an answer.
    ChunkKind {
        Reasoning = "reasoning",
        Answer = "answer",
        Tool = "tool",
    }
}

/// One event of a stream that held answer text, reasoning or a tool call. After the first of those, an event
/// that adds a token without any text is a chunk too. A reply's first chunk always holds text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// Its arrival, from the run's origin.
    pub at: Nanos,
    /// The delay from the kernel's receive timestamp to our read, in microseconds. `None` if there was no
    /// such timestamp, in which case `at` is the clock just after the read.
    pub read_lag_us: Option<u32>,
    /// The tokens that it holds, if the server reports usage with each chunk.
    pub tokens: Option<u16>,
    pub kind: ChunkKind,
    /// A later token chunk came in the same read, so `at` is only an upper bound.
    pub shared_read: bool,
}

/// How a session that is sent differs from the whole one that the workload holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Shortening {
    /// The steps before its first, if it starts in the middle.
    pub skipped_turns: u32,
    /// The steps after its last, for which the stage's count of requests or the model's context had no room.
    pub dropped_turns: u32,
    /// The share of its tokens that is left, if it was clipped or scaled to fit the context.
    pub token_share: Option<f64>,
}

/// The row of a workload file from which a session came; the first, if it has several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRow {
    /// The file's name, without its folder.
    pub file: Arc<str>,
    /// Its position among the file's rows, and the line on which it starts. Both count from 1.
    pub row: u32,
    pub line: u32,
    /// The id that the file gives it.
    pub id: Option<Arc<str>>,
}

/// What was planned for a request. Planned lengths are never used in place of measured ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    pub stage: u32,
    /// Its position in the stage, from 0. Warm-up requests are numbered separately.
    pub index: u64,
    pub warmup: bool,
    /// The ordinal of its session.
    pub conversation: u64,
    /// Its step in that session, from 0.
    pub turn: u32,
    /// The number of steps planned for that session.
    pub turns: u32,
    /// Its class in a mixed workload.
    pub class: Option<Arc<str>>,
    /// The LoRA adapter that it names in place of the model.
    pub adapter: Option<Arc<str>>,
    /// The intended size of the whole prompt with earlier turns, without the chat template.
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// How many leading tokens the plan shares with an earlier request, so that a prefix cache could serve
    /// them; `None` if unknown.
    pub shared_tokens: Option<u32>,
    /// The same prompt went out earlier in the run.
    pub repeated: bool,
    /// Which of the run's URLs it went to.
    pub replica: u32,
    /// How many documents a rerank request holds.
    pub documents: Option<u32>,
    /// Every step of its session that it waited for, in ascending order.
    #[serde(default)]
    pub waits_for: Vec<u32>,
    /// The step from which its history came.
    pub extends: Option<u32>,
    /// The time from the end of the last step that it waited for, or from the session's start, until it was due.
    #[serde(default)]
    pub pause: Nanos,
    /// What `--max-pause` took off that pause.
    #[serde(default)]
    pub pause_cut: Nanos,
    /// The agent that sent it: 0 for the main one, and from 1 for sub-agents.
    #[serde(default)]
    pub agent: u32,
    /// Its history holds the reply that the server gave to the step that it extends.
    #[serde(default)]
    pub live_history: bool,
    #[serde(default)]
    pub shortening: Shortening,
    /// In a `versus` run, the block of its stage that it was in, from 0. Every arm has it in the same block.
    pub block: Option<u32>,
    pub source: Option<Arc<SourceRow>>,
    /// How much later it came due than planned, to stay within a quota.
    #[serde(default)]
    pub quota_wait: Nanos,
    /// The length of the clip that a transcription request holds.
    pub audio: Option<Nanos>,
}

/// The audio of a speech reply, as a player that starts with its first byte would get it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Playback {
    /// The arrival of the first byte after the header, from the run's origin.
    pub first: Nanos,
    pub length: Nanos,
    /// The most by which any byte came after it was to be played.
    pub underrun: Nanos,
}

/// How far a transcript is from its reference text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WordErrors {
    /// Words that were replaced, left out or added.
    pub errors: u32,
    pub reference_words: u32,
}

/// Enough of a reply's text to compare it with another's, without the text.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ReplyDigest {
    /// Checksums of its first few words, and of all of it.
    pub opening: u32,
    pub whole: u32,
    /// The share of its text that repeats an earlier part of it, from 0 to 1.
    pub repeated_share: f64,
}

/// The tool calls in one reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCalls {
    pub count: u32,
    /// How many have a name, and arguments that are a JSON object.
    pub parsed: u32,
    /// The arrival of the last piece of the first call, from the run's origin. `None` if that call does not parse.
    pub first_whole: Option<Nanos>,
}

/// Everything known about one request except its chunks. Times count from the run's origin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub plan: Planned,
    pub outcome: Outcome,
    /// When the schedule wanted it sent.
    pub due: Nanos,
    /// The moment before its first byte was written; `None` if it never was.
    pub sent: Option<Nanos>,
    /// The arrival of the reply's last byte, or the moment that it failed or was cancelled.
    pub ended: Nanos,
    /// The part of `sent − due` that it waited for a `--max-in-flight` slot.
    pub slot_wait: Nanos,
    /// From `sent` until its last byte had left the client; `None` if that never happened.
    pub upload: Option<Nanos>,
    /// How long its connection took to set up, on the first request that used the connection.
    pub connect: Option<Nanos>,
    /// The longest time that the client was too busy to read, before a read that then held several token
    /// chunks. It bounds the timing error that the client itself caused.
    pub client_stall: Nanos,
    /// The prompt's size with the chat template and with cached tokens.
    pub input_tokens: Option<Count>,
    /// Includes reasoning.
    pub output_tokens: Option<Count>,
    /// May exceed what was streamed, where a server hides its reasoning. `None` for a reply with no sign of any.
    pub reasoning_tokens: Option<Count>,
    pub cached_tokens: Option<u32>,
    pub reasoning_chars: u32,
    pub answer_chars: u32,
    /// How many answers the reply held side by side, if more than one. Their chunks are interleaved.
    #[serde(default)]
    pub choices: Option<u32>,
    /// Output tokens that the server counted beyond what the chunks can have carried, and beyond any hidden
    /// reasoning that it reported.
    #[serde(default)]
    pub unstreamed_tokens: u32,
    /// The median gap between chunks in the preflight requests, when the server had nothing else to do.
    #[serde(default)]
    pub idle_gap: Option<Nanos>,
    /// `None` for a reply that called no tool.
    pub tool_calls: Option<ToolCalls>,
    pub finish_reason: Option<String>,
    /// The id that the server gave its reply.
    pub reply_id: Option<String>,
    /// The reply's `x-request-id` or `request-id` header, unless that only repeats ours.
    pub server_request_id: Option<String>,
    /// Only in a `versus` run, and only for a reply with text.
    pub digest: Option<ReplyDigest>,
    /// The server's own timings, where they came with the reply.
    pub server: Option<Box<ServerTiming>>,
    /// Only for a reply with audio.
    pub playback: Option<Playback>,
    /// Only for the transcript of a clip that has a reference text.
    pub word_errors: Option<WordErrors>,
}

impl RequestRecord {
    /// The length of the audio that it got, or else of the audio that it sent.
    pub fn audio_length(&self) -> Option<Nanos> {
        self.playback.map(|playback| playback.length).or(self.plan.audio)
    }

    /// A request of which nothing was measured.
    pub fn new(plan: Planned, due: Nanos, outcome: Outcome) -> Self {
        Self {
            plan,
            outcome,
            due,
            sent: None,
            ended: due,
            slot_wait: Nanos::ZERO,
            upload: None,
            connect: None,
            client_stall: Nanos::ZERO,
            input_tokens: None,
            output_tokens: None,
            reasoning_tokens: None,
            cached_tokens: None,
            reasoning_chars: 0,
            answer_chars: 0,
            choices: None,
            unstreamed_tokens: 0,
            idle_gap: None,
            tool_calls: None,
            finish_reason: None,
            reply_id: None,
            server_request_id: None,
            digest: None,
            server: None,
            playback: None,
            word_errors: None,
        }
    }
}

/// A request with its token chunks in order of arrival. A reply that was not streamed has none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub request: RequestRecord,
    pub chunks: Vec<Chunk>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_kinds_read_back_from_their_names() {
        assert_eq!(ErrorKind::Http(429).to_string(), "http_429");
        assert_eq!(ErrorKind::StreamError.to_string(), "stream_error");
        for kind in NAMED_KINDS.map(|(kind, _)| kind).into_iter().chain([ErrorKind::Http(503)]) {
            assert_eq!(kind.to_string().parse(), Ok(kind));
        }
        assert!("http_x".parse::<ErrorKind>().is_err());
    }
}
