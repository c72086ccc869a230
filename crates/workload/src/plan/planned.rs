//! A planned session: every length is decided, but no text is generated yet.

use std::sync::Arc;

use record::{Api, Nanos, SourceRow};

use crate::Filler;
use crate::row::{BodyFields, Keep, Origin, SuppliedPrompt};

/// One conversation of a plan.
#[derive(Debug, Clone, Default)]
pub struct PlannedSession {
    /// Its position among the stage's sessions, from 0.
    pub ordinal: u64,
    /// The position of its first request among the stage's requests.
    pub first_index: u64,
    pub due: Option<Nanos>,
    /// The index of its class in the workload.
    pub class_index: usize,
    /// Where its row is, if it is from a file.
    pub origin: Origin,
    pub source: Option<Arc<SourceRow>>,
    /// The name that it is reported under.
    pub class: Option<Arc<str>>,
    pub adapter: Option<Arc<str>>,
    /// The adapter's index in the spec's list, or the file's number for it.
    pub adapter_index: Option<u32>,
    /// Its file says that it uses no adapter.
    pub base_model: bool,
    pub filler: Option<Filler>,
    /// The API that its file names.
    pub api: Option<Api>,
    pub turns: Vec<PlannedTurn>,
    /// How many of the first turns only make the history of a session that starts in the middle.
    pub skipped: usize,
    /// How many turns it had before any was dropped from its end.
    pub whole_turns: usize,
    /// The share of its tokens that is left, if it was made to fit the context.
    pub token_share: Option<f64>,
}

impl PlannedSession {
    /// The input and output tokens of all its turns, with their histories.
    pub fn tokens(&self) -> u64 {
        let of_turn =
            |turn: &PlannedTurn| [turn.history, turn.tokens(), turn.output.unwrap_or(0)].map(u64::from);
        self.turns.iter().flat_map(of_turn).sum()
    }

    pub fn sent_turns(&self) -> &[PlannedTurn] {
        &self.turns[self.skipped..]
    }

    /// The prompts of all its turns, with each input of a batch.
    pub fn prompt_count(&self) -> usize {
        self.turns.iter().map(|turn| turn.prompts.len()).sum()
    }
}

/// One request of a planned session.
#[derive(Debug, Clone, Default)]
pub struct PlannedTurn {
    /// One prompt, or several for a batch of embeddings or the documents of a rerank request.
    pub prompts: Vec<PlannedPrompt>,
    /// The query of a rerank request.
    pub query: Option<PlannedPrompt>,
    /// The index of its recording among those of its class. Its prompt is then empty.
    pub clip: Option<u32>,
    /// The output tokens to ask for.
    pub output: Option<u32>,
    pub think_time: Nanos,
    /// What `--max-pause` took off the think time.
    pub pause_cut: Nanos,
    pub cancel_after: Option<u32>,
    /// The number of synthetic images.
    pub images: u32,
    pub agent: u32,
    pub after: Vec<u32>,
    pub extends: Option<u32>,
    pub keep: Keep,
    pub reply: PlannedReply,
    /// Its input is a tool's result, and a synthetic reply before it is the call.
    pub is_tool_result: bool,
    pub fields: Option<BodyFields>,
    pub tools: Option<Tools>,
    /// The size of its tool definitions if it extends no turn. Otherwise they are part of its history.
    pub tool_tokens: u32,
    /// The tokens of the earlier prompts and answers that it carries.
    pub history: u32,
    /// How many messages those are.
    pub history_messages: u32,
    /// The last of those messages, if this turn changes it.
    pub reopened: Option<Reopened>,
    /// How many of its tokens an earlier request has sent as a prefix; `None` if unknown.
    pub shared: Option<u32>,
    /// Whether it repeats a user's prompt that was sent earlier.
    pub repeated: bool,
}

impl PlannedTurn {
    /// What it adds to its history, with a recorded reply and tool definitions. A rerank query counts once for each document, as the model
    /// reads it.
    pub fn tokens(&self) -> u32 {
        self.prompts
            .iter()
            .map(|prompt| prompt.tokens().saturating_add(self.query_tokens()))
            .fold(self.tokens_before_input(), u32::saturating_add)
    }

    /// The tokens between its history and its input.
    pub fn tokens_before_input(&self) -> u32 {
        self.recorded_reply().map_or(0, PlannedPrompt::tokens).saturating_add(self.tool_tokens)
    }

    pub fn recorded_reply(&self) -> Option<&PlannedPrompt> {
        if let PlannedReply::Recorded(reply) = &self.reply { Some(reply) } else { None }
    }

    /// Whether it carries the server's own reply.
    pub fn is_live(&self) -> bool {
        self.extends.is_some() && matches!(self.reply, PlannedReply::Live)
    }

    pub fn query_tokens(&self) -> u32 {
        self.query.as_ref().map_or(0, PlannedPrompt::tokens)
    }
}

/// What stands between a turn's history and its input.
#[derive(Debug, Clone, Default)]
pub enum PlannedReply {
    #[default]
    None,
    Live,
    Recorded(PlannedPrompt),
}

/// A request's tool definitions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Tools {
    /// The JSON that a file holds.
    Supplied(Arc<str>),
    /// Made up, with this many tokens.
    Synthetic(u32),
}

/// A message of the history that a turn sends again, cut short or with more text at its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reopened {
    /// The turn that first sent it, and its index among that turn's own messages.
    pub turn: u32,
    pub index: u32,
    pub kept_tokens: u32,
    /// All of its tokens.
    pub tokens: u32,
    /// The turn's first new text goes at its end, since two messages in a row may not have one role.
    pub is_continued: bool,
}

/// One prompt: synthetic segments, followed by the user's prompt if there is one.
#[derive(Debug, Clone, Default)]
pub struct PlannedPrompt {
    pub segments: Vec<Segment>,
    pub supplied_prompt: Option<SuppliedPrompt>,
    pub supplied_tokens: u32,
    /// Whether `supplied_tokens` is exact and not an estimate.
    pub supplied_tokens_exact: bool,
}

impl PlannedPrompt {
    /// Synthetic text that no other prompt has.
    pub fn unique(tokens: u32) -> Self {
        Self { segments: vec![Segment::new(Sharing::Unique, tokens)], ..Self::default() }
    }

    pub fn tokens(&self) -> u32 {
        self.segments.iter().map(|segment| segment.tokens).fold(self.supplied_tokens, u32::saturating_add)
    }
}

/// A run of synthetic tokens in a prompt.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub sharing: Sharing,
    pub tokens: u32,
    /// Whether it is the very start of a request.
    pub starts_request: bool,
    /// Selects its text: segments with the same `serial` and `starts_request` have the same text.
    pub serial: u64,
}

impl Segment {
    pub fn new(sharing: Sharing, tokens: u32) -> Self {
        Self { sharing, tokens, starts_request: false, serial: 0 }
    }
}

/// Which other prompts hold the same segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// No other prompt.
    Unique,
    /// Those in this group of `--prefix-groups`.
    Group(u64),
    /// Those whose row has this hash id after the same earlier ones.
    Block(u64),
}
