//! What goes into the engine, and what comes out.

use std::ops::Range;
use std::time::Duration;

/// A request as the engine sees it: lengths and cache blocks, without any text.
#[derive(Default)]
pub struct EngineRequest {
    /// Rises with each request. Requests are served in this order.
    pub id: u64,
    /// The connection that gets the tokens. The engine only copies it into each output.
    pub connection_index: usize,
    /// An index into `Config::models`.
    pub model: usize,
    pub arrival: Duration,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// Whether the output ends at a limit rather than by itself.
    pub capped: bool,
    /// The prefix cache's hashes of the prompt's blocks.
    pub blocks: Vec<u64>,
}

/// When a request reached each point in the engine so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Timeline {
    pub arrival: Duration,
    /// When it got a slot.
    pub scheduled: Duration,
    /// When its model was ready; no earlier than `scheduled`.
    pub loaded: Duration,
    /// When its prefill ended. In a disaggregated server, the KV transfer lies between this and `first_token`.
    pub prefilled: Duration,
    pub first_token: Duration,
    /// When its latest token was due.
    pub last_token: Duration,
    pub cached_tokens: u32,
}

/// Tokens of one request that have come due, at `timeline.last_token`.
#[derive(Debug, Clone, PartialEq)]
pub struct EngineOutput {
    pub id: u64,
    pub connection_index: usize,
    /// Their indexes in the output. Empty only for a request with no output.
    pub tokens: Range<u32>,
    /// These are the request's last tokens.
    pub done: bool,
    pub timeline: Timeline,
}
