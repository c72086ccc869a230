//! The `server` object of a stage in `summary.json`, and the series behind its chart.

use std::collections::BTreeMap;

use record::{Phase, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Stat;

/// What the server reported of one stage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerSummary {
    /// What limits the server, by the evidence. Empty for a healthy one.
    pub diagnosis: Vec<Finding>,
    /// The change of the server's counters over the stage.
    pub counters: Counters,
    /// How many times a counter fell during the stage, as it does when a server restarts.
    pub counter_resets: u64,
    /// The server's gauges, over the scrapes during the stage.
    pub gauges: Gauges,
    /// The share of prompt tokens or blocks that the prefix cache served, from 0 to 1.
    pub prefix_hit_rate: Option<f64>,
    /// The share of draft tokens that were accepted, from 0 to 1.
    pub speculative_acceptance: Option<f64>,
    /// The server's own latency histograms, by their change over the stage.
    pub latencies_ms: Latencies,
    /// The times come from a front end that cannot see its workers' queues, as Dynamo's. Prefill and KV transfer
    /// then include the waits before them.
    pub phases_include_waits: bool,
    /// Where the time of each request went, by the server's per-request timings.
    #[serde(flatten)]
    pub timings: Breakdown,
    /// How those timings were matched to the client's requests.
    pub timings_matched: Option<Matching>,
    /// The server's counts, TTFT and TPOT beside the client's.
    pub cross_check: CrossCheck,
    /// What the GPUs drew, from NVIDIA's or AMD's exporter.
    pub energy: Option<Energy>,
}

words! {
    /// A kind of bottleneck.
    Diagnosis {
        QueueBound = "queue_bound",
        PrefillBound = "prefill_bound",
        KvCacheFull = "kv_cache_full",
        TransferBound = "transfer_bound",
        OutsideServer = "outside_server",
    }
}

/// One bottleneck.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Its stable name.
    pub kind: Diagnosis,
    /// A sentence that quotes the evidence.
    pub message: String,
}

/// Changes of counters, summed over labels and pages. Null unless read both before and after the stage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counters {
    /// Requests.
    pub requests: Option<u64>,
    /// Prompt tokens. Older llama.cpp leaves out cached ones.
    pub input_tokens: Option<u64>,
    /// Generated tokens.
    pub output_tokens: Option<u64>,
    /// Times that a running request was set aside to free the KV cache.
    pub preemptions: Option<u64>,
    /// Tokens that speculative decoding proposed.
    pub draft_tokens: Option<u64>,
    /// Proposed tokens that were kept.
    pub accepted_tokens: Option<u64>,
}

/// Gauges, with one value for each scrape.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gauges {
    /// Requests being worked on.
    pub running: Option<Stat>,
    /// Requests waiting to be scheduled.
    pub queued: Option<Stat>,
    /// Requests without a first token, as a Dynamo front end counts them.
    pub queued_or_prefilling: Option<Stat>,
    /// The use of the fullest KV cache, from 0 to 1.
    pub kv_cache_use: Option<Stat>,
    /// The mean utilisation of the GPUs, from 0 to 1.
    pub gpu_use: Option<Stat>,
    /// The memory in use on all GPUs, in bytes.
    pub gpu_memory_bytes: Option<Stat>,
}

/// Latencies in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Latencies {
    /// From arrival to the first token.
    pub ttft: Option<BucketStat>,
    /// Between tokens.
    pub itl: Option<BucketStat>,
    /// A request's mean time for each output token.
    pub tpot: Option<BucketStat>,
    /// From arrival to the last token.
    pub e2e: Option<BucketStat>,
    /// Waiting to be scheduled.
    pub queue: Option<BucketStat>,
    /// From scheduling to the first token.
    pub prefill: Option<BucketStat>,
    /// From the first token to the last.
    pub decode: Option<BucketStat>,
    /// Moving the KV cache from the prefill worker to the decode worker.
    pub kv_transfer: Option<BucketStat>,
}

/// A histogram's change. The mean is exact; percentiles are as fine as the server's buckets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BucketStat {
    /// Observations.
    pub count: u64,
    /// The mean, in milliseconds.
    pub mean: Option<f64>,
    /// The median, in milliseconds.
    pub p50: Option<f64>,
    /// The 90th percentile, in milliseconds.
    pub p90: Option<f64>,
    /// The 95th percentile, in milliseconds.
    pub p95: Option<f64>,
    /// The 99th percentile, in milliseconds.
    pub p99: Option<f64>,
}

impl BucketStat {
    /// Whether the buckets are fine enough to give percentiles. Interpolation spreads values far below the first bound
    /// over that whole bucket. This shows as a median above twice the mean, which real values cannot have (Markov's
    /// inequality).
    pub fn is_resolved(&self) -> bool {
        self.p50.zip(self.mean).is_none_or(|(median, mean)| median <= 2.0 * mean)
    }
}

/// Every phase, in order, in milliseconds for each request. Null where the server does not report it.
pub type Phases = BTreeMap<Phase, Option<Stat>>;

/// A set of per-request timings, checked and broken down.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Breakdown {
    /// The time in each phase, in milliseconds.
    pub phases_ms: Phases,
    /// Records that were read.
    pub timings_checked: u64,
    /// Records that break at least one rule.
    pub timings_inconsistent: u64,
    /// Each rule that was broken, the most frequent first.
    pub broken_rules: Vec<RuleCount>,
    /// The size of each request's KV transfer, in bytes.
    pub kv_transfer_bytes: Option<Stat>,
    /// The bandwidth of each request's KV transfer, in 10⁹ bytes a second.
    pub kv_transfer_gb_per_s: Option<Stat>,
    /// The phases in milliseconds, by the server that did the prefill.
    pub by_context_server: BTreeMap<String, ServerShare>,
    /// The phases in milliseconds, by the server that did the decoding.
    pub by_generation_server: BTreeMap<String, ServerShare>,
}

impl Breakdown {
    /// The times of one phase, if the server reports it.
    pub fn phase(&self, phase: Phase) -> Option<Stat> {
        self.phases_ms.get(&phase).copied().flatten()
    }

    /// The sum of the means of those of `phases` that were reported.
    pub(super) fn mean_of(&self, phases: impl IntoIterator<Item = Phase>) -> Option<f64> {
        phases.into_iter().filter_map(|phase| Some(self.phase(phase)?.mean)).reduce(|a, b| a + b)
    }

    /// The phases that were reported, in order.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Stat)> {
        self.phases_ms.iter().filter_map(|(phase, stat)| Some((*phase, (*stat)?)))
    }
}

/// The requests that went through one worker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerShare {
    /// How many there were.
    pub requests: u64,
    /// The time in each phase, in milliseconds.
    pub phases_ms: Phases,
}

/// A consistency rule that some records break.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleCount {
    /// The rule's stable name.
    pub rule: String,
    /// Records that break it.
    pub count: u64,
    /// The values of the first. It may quote the server.
    pub example: String,
}

words! {
    /// How the server's timings were matched to the client's requests.
    Matching {
        /// Each came with its reply.
        InReply = "in_reply",
        /// They were fetched apart, and joined by the id of the reply.
        ById = "by_id",
        /// No id joins them: the phases are distributions, and `unexplained` is unknown.
        Unmatched = "unmatched",
    }
}

/// Figures that both sides measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CrossCheck {
    /// Requests counted by the server, and sent by the client.
    pub requests: Option<Pair>,
    /// Prompt tokens.
    pub input_tokens: Option<Pair>,
    /// Generated tokens.
    pub output_tokens: Option<Pair>,
    /// The mean time to first token, in milliseconds.
    pub ttft_mean_ms: Option<Pair>,
    /// The mean time for each output token, in milliseconds. If the server gives only the gaps between tokens, both
    /// sides weight each request by its tokens.
    pub tpot_mean_ms: Option<Pair>,
}

/// One figure from both sides, in the unit of the key that holds it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    /// As the server reports it.
    pub server: f64,
    /// As the client measured it.
    pub client: f64,
}

/// The draw of all GPUs that the exporters report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Energy {
    /// The mean power, in watts.
    pub watts: f64,
    /// The energy over the stage, in joules.
    pub joules: f64,
    /// Joules for each output token that the client received.
    pub joules_per_output_token: Option<f64>,
    /// How many times the slowest exporter's reading changed during the stage.
    pub updates: u64,
    /// The readings changed too seldom for these figures to be trusted.
    pub coarse: bool,
}

/// The server's state over a stage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerSeries {
    /// In order of time, at most 600. Where scrapes are merged, a point holds their highest values.
    pub points: Vec<ServerPoint>,
}

/// The server's gauges at one time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerPoint {
    /// Seconds from the stage's first scrape; in a stage's detail, from its start.
    pub at_s: f64,
    pub queued: Option<f64>,
    pub running: Option<f64>,
    /// From 0 to 1.
    pub kv_cache_use: Option<f64>,
}
