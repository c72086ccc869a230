//! A stage's slowest requests in `summary.json`, and what they have in common.

use record::words;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One of the slowest requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowRequest {
    /// Its position in the stage, from 0: `request` in the Parquet files.
    pub index: u64,
    /// Where its session is in a workload file. The row and the line count from 1.
    pub source_file: Option<String>,
    pub source_row: Option<u32>,
    pub source_line: Option<u32>,
    pub source_id: Option<String>,
    /// The id in the reply's headers, or else the one in its body.
    pub server_request_id: Option<String>,
    /// From the stage's start.
    pub due_s: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub class: Option<String>,
    /// The position of its URL, from 0.
    pub replica: u32,
    /// From 1.
    pub turn: u32,
}

/// The requests that are much slower than most.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tail {
    /// What they are slow in: `ttft_ms`, `tpot_ms` or `e2e_ms`.
    pub figure: String,
    /// A request is slow above this, which lies halfway from the median to p99. Null where p99 is under 1.5 times the
    /// median.
    pub above_ms: Option<f64>,
    /// How many are.
    pub requests: u64,
    /// What most of them have, and few others do.
    pub shared: Vec<SharedTrait>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SharedTrait {
    pub kind: TraitKind,
    /// A sentence that quotes the evidence.
    pub message: String,
}

words! {
    /// Something that slow requests can have in common.
    TraitKind {
        LongPrompt = "long_prompt",
        /// They had a very long prompt, or came while one was in prefill.
        BehindLongPrompt = "behind_long_prompt",
        LongReply = "long_reply",
        CacheMiss = "cache_miss",
        Class = "class",
        Replica = "replica",
        Turn = "turn",
        Moment = "moment",
    }
}
