//! What is to be asked, before any API gives it a shape.

use std::sync::Arc;

use crate::{Nanos, words};

words! {
    /// Who wrote a message.
    Role {
        System = "system",
        User = "user",
        Assistant = "assistant",
    }
}

/// A picture in a prompt.
#[derive(Debug, Clone, PartialEq)]
pub enum Image {
    Inline {
        media_type: String,
        base64: Arc<str>,
    },
    /// An address that the server fetches.
    Url(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub role: Role,
    pub text: String,
    pub images: Vec<Image>,
}

impl Message {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, text: text.into(), images: Vec::new() }
    }
}

/// What one turn adds to its conversation.
#[derive(Debug, Clone, PartialEq)]
pub enum Prompt {
    /// Usually one user message; a first turn may open with a system prompt or a stored history.
    Messages(Vec<Message>),
    Ids(Vec<u32>),
    /// Several inputs of one embeddings request.
    Batch(Vec<String>),
}

impl Prompt {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Messages(vec![Message::new(Role::User, text)])
    }
}

/// One request of a conversation.
#[derive(Debug, Clone, PartialEq)]
pub struct Turn {
    pub prompt: Prompt,
    /// The cap on the reply.
    pub output_tokens: Option<u32>,
    /// The intended size of this turn's own text, without the chat template or earlier turns.
    pub input_tokens: Option<u32>,
    /// Whether `input_tokens` is a tokenizer's count of the text rather than an estimate.
    pub input_counted: bool,
    /// How many leading tokens an earlier request of the stage is meant to have sent; `None` where the text
    /// is the user's and its sharing is unknown.
    pub shared_tokens: Option<u32>,
    /// The same prompt went out earlier in the run.
    pub repeated: bool,
    /// The pause between the previous turn's end and this turn.
    pub think_time: Nanos,
    /// Hang up after this many token chunks.
    pub cancel_after: Option<u32>,
}

impl Turn {
    pub fn new(prompt: Prompt, output_tokens: Option<u32>) -> Self {
        Self {
            prompt,
            output_tokens,
            input_tokens: None,
            input_counted: false,
            shared_tokens: None,
            repeated: false,
            think_time: Nanos::ZERO,
            cancel_after: None,
        }
    }
}

/// The unit of a workload: one or more turns, each sent after the answer to the one before.
#[derive(Debug, Clone, PartialEq)]
pub struct Conversation {
    /// Its place among the stage's conversations, over all shards.
    pub ordinal: u64,
    /// The request index of its first turn; later turns count on from it.
    pub first_index: u64,
    /// When its first turn is due, from the stage's start; `None` in a closed loop.
    pub due: Option<Nanos>,
    /// Its class in a weighted mix of workloads.
    pub class: Option<Arc<str>>,
    /// The LoRA adapter to name in place of the model.
    pub adapter: Option<Arc<str>>,
    /// Never empty.
    pub turns: Vec<Turn>,
}
