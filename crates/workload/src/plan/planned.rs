//! A planned session: every length is decided, but no text is generated yet.

use std::sync::Arc;

use record::Nanos;

use crate::row::SuppliedPrompt;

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
    /// The line of its row, or 0 if it is not from a file.
    pub line: u32,
    /// The name that it is reported under.
    pub class: Option<Arc<str>>,
    pub adapter: Option<Arc<str>>,
    /// The adapter's index in the spec's list, or the file's number for it.
    pub adapter_index: Option<u32>,
    /// Its file says that it uses no adapter.
    pub base_model: bool,
    pub turns: Vec<PlannedTurn>,
}

impl PlannedSession {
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
    /// The output tokens to ask for.
    pub output: Option<u32>,
    pub think_time: Nanos,
    pub cancel_after: Option<u32>,
    /// The number of synthetic images.
    pub images: u32,
    /// The tokens of the earlier prompts and answers that it carries.
    pub history: u32,
    /// How many of its tokens an earlier request has sent as a prefix; `None` if unknown.
    pub shared: Option<u32>,
    /// Whether it repeats a user's prompt that was sent earlier.
    pub repeated: bool,
}

impl PlannedTurn {
    /// Its input tokens, without the history. A rerank query counts once for each document, as the model
    /// reads it.
    pub fn tokens(&self) -> u32 {
        self.prompts
            .iter()
            .map(|prompt| prompt.tokens().saturating_add(self.query_tokens()))
            .fold(0, u32::saturating_add)
    }

    pub fn query_tokens(&self) -> u32 {
        self.query.as_ref().map_or(0, PlannedPrompt::tokens)
    }

    /// The tokens that it adds to the next turn's history.
    pub fn tokens_with_answer(&self) -> u32 {
        self.tokens().saturating_add(self.output.unwrap_or(0))
    }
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
