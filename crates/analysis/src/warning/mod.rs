//! How a run judges itself: each warning has a stable code, its evidence and a remedy.

mod client;
mod load;
mod tokens;

use record::{RunInfo, StageRecord, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use tokens::TokenChecks;

use crate::analyzer::stage::StageFold;
use crate::{Slo, StageSummary};

/// Every check that needs no server metrics, the gravest first.
const CHECKS: &[fn(&Evidence) -> Option<Warning>] = &[
    client::overloaded,
    client::buffered_stream,
    client::unstreamed,
    tokens::prompt_truncated,
    load::rate_not_reached,
    load::stopped_early,
    load::model_reloaded,
    tokens::unplanned_cache_hits,
    tokens::repeated_prompts,
    tokens::short_outputs,
    tokens::estimated,
    load::not_steady,
    load::too_few_samples,
];

/// What a check may look at.
pub(crate) struct Evidence<'a> {
    pub stage: &'a StageSummary,
    pub fold: &'a StageFold,
    pub record: &'a StageRecord,
    pub info: &'a RunInfo,
    pub slo: Option<&'a Slo>,
}

pub(crate) fn judge(evidence: &Evidence) -> Vec<Warning> {
    CHECKS.iter().filter_map(|check| check(evidence)).collect()
}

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
        MetricsUnavailable = "metrics_unavailable",
        CoarseEnergySamples = "coarse_energy_samples",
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
