//! One model call as a log has it: whole, and with no link to any other.

use std::sync::Arc;

use record::Nanos;
use serde::{Deserialize, Serialize};
use session::Message;

use crate::row::{Block, BodyFields, Origin, Output};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Call {
    pub origin: Origin,
    /// Entries with the same id are parts of one call.
    pub id: Option<u64>,
    /// Its number in its session, where the log has one.
    pub order: Option<i64>,
    pub start: Option<Nanos>,
    pub duration: Option<Nanos>,
    /// The pauses before and after it, where the log states them.
    pub pause: Option<Nanos>,
    pub pause_after: Option<Nanos>,
    /// The log shows that its agent made one call at a time, whatever the times say.
    pub is_sequential: bool,
    /// The log's id of its agent; 0 for the main one.
    pub agent: u64,
    pub join: Join,
    /// A hash of the model's name. Calls to different models share no cache.
    pub model: u64,
    /// The whole prompt's size, and the part of it that a cache served.
    pub tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub messages: Option<Vec<Message>>,
    /// The logged server kept the history, so its messages are only the new ones.
    pub adds_to_history: bool,
    /// The ids of its prompt's blocks, and their size.
    pub hashes: Option<(Vec<u64>, u32)>,
    /// The start of its prompt that other sessions have too.
    pub shared_start: Vec<Block>,
    pub output: Output,
    /// The size of the reply's text, to check a count that may be a placeholder.
    pub reply_bytes: u32,
    pub fields: Option<BodyFields>,
    pub tools: Option<Arc<str>>,
    pub cancel_after: Option<u32>,
}

/// Which of its parent's calls waits for a sub-agent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Join {
    /// The first that started after the sub-agent had ended.
    #[default]
    ByTime,
    /// The next in the log.
    Next,
    Never,
}

impl Call {
    pub fn end(&self) -> Option<Nanos> {
        Some(self.start? + self.duration.unwrap_or_default())
    }

    /// Whether it had ended when `other` started. Without times, calls go one after another.
    pub fn ended_before(&self, other: &Self) -> bool {
        self.end().zip(other.start).is_none_or(|(end, start)| end <= start)
    }
}
