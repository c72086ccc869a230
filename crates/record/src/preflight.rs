//! What a run finds out about a model before the load.

use serde::{Deserialize, Serialize};

use crate::Nanos;

/// What the preflight requests showed about one model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PreflightFindings {
    /// The optional body fields that requests carry.
    pub fields: Vec<String>,
    /// The optional body fields that the server refused.
    pub refused_fields: Vec<String>,
    pub tokens_per_word: Option<f64>,
    /// What the chat template adds to a prompt.
    pub template_tokens: Option<u32>,
    /// The time that the server says it took to load the model.
    pub model_load: Option<Nanos>,
    /// `HTTP/1.1` or `HTTP/2`.
    pub http: String,
    /// How much delayed TCP acknowledgements would add to a client's TTFT; `None` if they add nothing.
    pub delayed_ack_stall: Option<Nanos>,
    /// Whether requests ask the model to think, or not to; `None` where they leave it to the model.
    pub thinking: Option<bool>,
    /// What tool definitions added to a prompt; `None` without definitions, or without the server's counts.
    pub tool_tokens: Option<u32>,
    /// That is too little for them to be in the prompt.
    pub tools_not_in_prompt: bool,
    /// The server refused to let the model choose a tool, so requests forbid calls.
    pub tool_calls_forbidden: bool,
    /// The voice that speech requests name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voice: Option<String>,
    /// The sample rate that was taken for speech of which the server stated none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assumed_sample_rate: Option<u32>,
}
