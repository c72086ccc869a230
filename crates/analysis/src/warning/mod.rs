//! How a run judges itself: each warning has a stable code, its evidence and a remedy.

mod client;
mod load;
mod replies;
mod tokens;

use record::{RunInfo, StageRecord, TrialFindings, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use tokens::{MAX_UNPLANNED_CACHE_SHARE, TokenChecks, unplanned_cache_hits};

use crate::analyzer::stage::StageFold;
use crate::{Figure, Metric, Slo, StageSummary};

/// Every check that needs no server metrics, the gravest first.
const CHECKS: &[fn(&Evidence) -> Option<Warning>] = &[
    client::overloaded,
    client::buffered_stream,
    client::unstreamed,
    tokens::prompt_truncated,
    load::rate_limited,
    load::rate_not_reached,
    load::stopped_early,
    load::model_reloaded,
    tokens::cached_beyond_plan,
    tokens::repeated_prompts,
    tokens::short_outputs,
    tokens::long_outputs,
    replies::thinking_unchanged,
    replies::unusual_finishes,
    replies::unstreamed_tokens,
    replies::several_choices,
    replies::failed_past_eos,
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

impl Evidence<'_> {
    fn trial(&self) -> Option<&TrialFindings> {
        self.info.trials.get(&self.stage.model)
    }

    /// Whether `--slo` has a target for one of `metrics`.
    fn is_gated(&self, metrics: &[Metric]) -> bool {
        let mut figures = self.slo.iter().flat_map(|slo| &slo.targets).map(|target| target.figure);
        figures.any(|figure| matches!(figure, Figure::Latency(metric, _) if metrics.contains(&metric)))
    }
}

pub(crate) fn judge(evidence: &Evidence) -> Vec<Warning> {
    CHECKS.iter().filter_map(|check| check(evidence)).collect()
}

/// What the trial requests showed, which holds for every stage.
pub(crate) fn of_run(info: &RunInfo) -> Vec<Warning> {
    client::delayed_ack_stall(info).into_iter().collect()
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
    pub fn new(code: WarningCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, level: Level::Warning, message: message.into(), remedy: remedy.into() }
    }

    /// A note is shown without its remedy, so its message must stand alone.
    pub fn note(code: WarningCode, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(code, message, remedy).note_unless(false)
    }

    pub(crate) fn note_unless(self, matters: bool) -> Self {
        Self { level: if matters { Level::Warning } else { Level::Note }, ..self }
    }
}
