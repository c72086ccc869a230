//! How a run judges itself: each warning has a stable code, its evidence and a remedy.

use record::words;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

words! {
    /// A reason to doubt a figure.
    WarningCode {
        ClientOverloaded = "client_overloaded",
        RateNotReached = "rate_not_reached",
        TooFewSamples = "too_few_samples",
        NotSteady = "not_steady",
        BufferedStream = "buffered_stream",
        ShortOutputs = "short_outputs",
        PromptTruncated = "prompt_truncated",
        UnplannedCacheHits = "unplanned_cache_hits",
        RepeatedPrompts = "repeated_prompts",
        EstimatedTokens = "estimated_tokens",
        ModelReloaded = "model_reloaded",
        StoppedEarly = "stopped_early",
        MissingShard = "missing_shard",
        LateShard = "late_shard",
        MismatchedShard = "mismatched_shard",
        OtherTraffic = "other_traffic",
        ServerTimingsInconsistent = "server_timings_inconsistent",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: WarningCode,
    /// What was seen, with its figures.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl Warning {
    pub fn new(code: WarningCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, message: message.into(), remedy: remedy.into() }
    }
}
