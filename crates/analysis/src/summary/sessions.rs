//! The objects in `summary.json` that describe a stage's sessions and tool calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Stat;

/// Sessions by outcome. `planned` is those that started: the sum of the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sessions {
    pub planned: u64,
    /// Every step succeeded.
    pub ok: u64,
    /// A step failed.
    pub failed: u64,
    /// The stage ended before the session did, or a step was cancelled.
    pub cancelled: u64,
}

/// The mean successful session's time along its longest path. The parts add up to the mean of `session_ms`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionPath {
    /// The steps on that path.
    pub steps: f64,
    /// In the server's queue; null where replies do not tell it.
    pub queue_ms: Option<f64>,
    /// From the send to the first token, less `queue_ms`. Where that is null, this includes the queue.
    pub prefill_ms: Option<f64>,
    /// From the first token to the last.
    pub decode_ms: Option<f64>,
    /// The whole time of steps whose reply does not show when decoding began; null if there are none.
    pub unsplit_ms: Option<f64>,
    /// Tools and other pauses.
    pub pause_ms: f64,
    /// From a step's last token to the end of its reply, and from a due time to the send.
    pub client_ms: f64,
}

/// The pauses before the steps that came due.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pauses {
    /// Their sum, as they were replayed.
    pub total_s: f64,
    /// How many `--max-pause` shortened.
    pub cut: u64,
    /// The time that it took off them.
    pub cut_s: f64,
}

/// The successful steps whose context had lain idle for a similar time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PauseBin {
    /// The time from the end of the context's previous step to the send. The last bin has no upper end.
    pub from_s: f64,
    pub to_s: Option<f64>,
    pub requests: u64,
    /// The share of their prompt tokens that the workload meant to share, from 0 to 1.
    pub planned: Option<f64>,
    /// The share that the server took from its cache; null where it gives no cached counts.
    pub reported: Option<f64>,
    pub prefilled_again_tokens: Option<u64>,
    /// From the send to the first token, less the queue where replies tell it.
    pub prefill_ms: Option<Stat>,
}

/// Prompt tokens that the server had computed for a session's earlier step, and computed again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrefilledAgain {
    /// The steps that had any.
    pub requests: u64,
    pub tokens: u64,
    /// Their share of all uncached tokens in sessions of several steps, from 0 to 1.
    pub share: f64,
    /// An estimate of the time that they added to those steps, summed; null if the stage's records give none.
    pub time_s: Option<f64>,
}

/// The tool calls in successful replies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCallSummary {
    /// The replies that held any.
    pub replies: u64,
    pub count: u64,
    /// The calls that have a name, and arguments that are a JSON object.
    pub parsed: u64,
    /// `parsed` over `count`, from 0 to 1.
    pub parsed_share: f64,
}
