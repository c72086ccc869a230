//! A warning as `summary.json` holds it: a stable code, a level, what was seen, and a remedy.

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
        MetricsUnavailable = "metrics_unavailable",
        CoarseEnergySamples = "coarse_energy_samples",
        LongOutputs = "long_outputs",
        ThinkingUnchanged = "thinking_unchanged",
        RateLimited = "rate_limited",
        ServerDisagrees = "server_disagrees",
        MixedMetrics = "mixed_metrics",
        UnusualFinishes = "unusual_finishes",
        UnstreamedTokens = "unstreamed_tokens",
        SeveralChoices = "several_choices",
        FailedPastEos = "failed_past_eos",
        DelayedAckStall = "delayed_ack_stall",
        SessionsCutOff = "sessions_cut_off",
        TooFewSessions = "too_few_sessions",
        HeldToolCalls = "held_tool_calls",
        ShortenedRequests = "shortened_requests",
        SlowUpload = "slow_upload",
        ShortTrials = "short_trials",
        ToolsNotInPrompt = "tools_not_in_prompt",
        ShortBlocks = "short_blocks",
        FewBlocks = "few_blocks",
        ShorterReplies = "shorter_replies",
        RepeatingReplies = "repeating_replies",
        RepliesDiffer = "replies_differ",
        OpeningBurst = "opening_burst",
        QuotaPaced = "quota_paced",
        BeyondEvidence = "beyond_evidence",
        AssumedSampleRate = "assumed_sample_rate",
        WrongTranscripts = "wrong_transcripts",
        Profiled = "profiled",
        FailuresUnknown = "failures_unknown",
    }
}

words! {
    /// How much a warning matters.
    #[derive(Default)]
    Level {
        /// Worth knowing, but the figures stand.
        Note = "note",
        /// A figure that is shown or gated could be wrong by enough to matter.
        #[default]
        Warning = "warning",
    }
}

/// A reason to doubt the results, or a note on them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: WarningCode,
    #[serde(default)]
    pub level: Level,
    /// What was seen, with its figures.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

impl Warning {
    /// A warning at the level `warning`.
    pub fn new(code: WarningCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, level: Level::Warning, message: message.into(), remedy: remedy.into() }
    }

    /// A note is shown without its remedy, so its message must stand alone.
    pub fn note(code: WarningCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(code, message, remedy).note_unless(false)
    }

    /// Lowers it to a note unless it `matters`, that is, unless a figure could be wrong by enough to matter.
    pub(crate) fn note_unless(self, matters: bool) -> Self {
        Self { level: if matters { Level::Warning } else { Level::Note }, ..self }
    }
}
