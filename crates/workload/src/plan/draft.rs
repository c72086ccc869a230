//! A conversation with every length decided and no text yet.

use std::sync::Arc;

use record::Nanos;

use crate::row::Given;

#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub ordinal: u64,
    pub first_index: u64,
    pub due: Option<Nanos>,
    /// The place of its class in the workload.
    pub source: usize,
    /// Its line in its file, or 0.
    pub line: u32,
    pub class: Option<Arc<str>>,
    pub adapter: Option<Arc<str>>,
    /// The adapter's place in the spec's list, or the file's number for it.
    pub adapter_index: Option<u32>,
    /// Its file says that it uses no adapter.
    pub base_model: bool,
    pub turns: Vec<DraftTurn>,
}

#[derive(Debug, Clone, Default)]
pub struct DraftTurn {
    /// One, but for a batch.
    pub items: Vec<Item>,
    /// What the items are ranked against, if they are documents.
    pub query: Option<Item>,
    pub output: Option<u32>,
    pub think_time: Nanos,
    pub cancel_after: Option<u32>,
    pub images: u32,
    /// The earlier prompts and answers that it carries.
    pub history: u32,
    pub shared: Option<u32>,
    pub repeated: bool,
}

impl DraftTurn {
    /// Its own text, without the history. A model reads the query again with each document.
    pub fn tokens(&self) -> u32 {
        self.items
            .iter()
            .map(|item| item.tokens().saturating_add(self.query_tokens()))
            .fold(0, u32::saturating_add)
    }

    pub fn query_tokens(&self) -> u32 {
        self.query.as_ref().map_or(0, Item::tokens)
    }

    /// What it adds to the history of the next turn.
    pub fn tokens_with_answer(&self) -> u32 {
        self.tokens().saturating_add(self.output.unwrap_or(0))
    }
}

/// One prompt: synthetic parts, and then whatever the user brought.
#[derive(Debug, Clone, Default)]
pub struct Item {
    pub parts: Vec<Part>,
    pub given: Option<Given>,
    pub given_tokens: u32,
    pub given_counted: bool,
}

impl Item {
    pub fn tokens(&self) -> u32 {
        self.parts.iter().map(|part| part.tokens).fold(self.given_tokens, u32::saturating_add)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Part {
    pub share: Share,
    pub tokens: u32,
    /// Whether it is the very start of a request.
    pub leads: bool,
    /// With `leads`, this decides its text.
    pub serial: u64,
}

impl Part {
    pub fn new(share: Share, tokens: u32) -> Self {
        Self { share, tokens, leads: false, serial: 0 }
    }
}

/// Which other prompts hold the same part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    None,
    Group(u64),
    Block(u64),
}
