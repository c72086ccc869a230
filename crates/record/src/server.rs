//! What a server says of its own work: metric scrapes and per-request timings.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Nanos, words};

words! {
    /// A part of a request's time inside the server.
    Phase {
        Load = "load",
        Routing = "routing",
        Preprocessing = "preprocessing",
        Queue = "queue",
        Prefill = "prefill",
        Relay = "relay",
        DecodeQueue = "decode_queue",
        KvTransfer = "kv_transfer",
        Postprocessing = "postprocessing",
        Decode = "decode",
        /// Prefill and decode together, from a server that does not tell them apart.
        Inference = "inference",
        /// What the client measured beyond the server's own phases.
        Unexplained = "unexplained",
    }
}

/// One request as the server timed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerTiming {
    /// The engine's id for the request, where a reply's id can be matched to it.
    pub id: Option<String>,
    /// Only the phases that the server reported.
    pub phases_ms: BTreeMap<Phase, f64>,
    pub kv_transfer_bytes: Option<u64>,
    /// In disaggregated serving, the server that did the prefill.
    pub context_server: Option<String>,
    /// In disaggregated serving, the server that did the decoding.
    pub generation_server: Option<String>,
    /// The consistency rules that this record breaks.
    pub broken: Vec<BrokenRule>,
}

/// A consistency rule that a server's timing record violates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokenRule {
    pub rule: String,
    /// The values that break it.
    pub example: String,
}

words! {
    /// A quantity in the one vocabulary that covers every engine's metric names.
    Quantity {
        Running = "running",
        Queued = "queued",
        /// From 0 to 1.
        KvCacheUse = "kv_cache_use",
        PrefixHits = "prefix_hits",
        PrefixQueries = "prefix_queries",
        Preemptions = "preemptions",
        DraftTokens = "draft_tokens",
        AcceptedTokens = "accepted_tokens",
        InputTokens = "input_tokens",
        OutputTokens = "output_tokens",
        Requests = "requests",
        TtftSeconds = "ttft_seconds",
        ItlSeconds = "itl_seconds",
        E2eSeconds = "e2e_seconds",
        QueueSeconds = "queue_seconds",
        PowerWatts = "power_watts",
        EnergyJoules = "energy_joules",
        /// Requests that have no first token yet, from a front end that cannot see the engine's queue.
        QueuedOrPrefilling = "queued_or_prefilling",
        PrefixMisses = "prefix_misses",
        CachedTokens = "cached_tokens",
        /// The server's own running figure, from 0 to 1.
        PrefixHitRate = "prefix_hit_rate",
        /// The server's own running figure, from 0 to 1.
        SpeculativeAcceptance = "speculative_acceptance",
        TpotSeconds = "tpot_seconds",
        PrefillSeconds = "prefill_seconds",
        DecodeSeconds = "decode_seconds",
        /// From 0 to 1.
        GpuUse = "gpu_use",
        GpuMemoryBytes = "gpu_memory_bytes",
        /// Requests that a front end has taken and not finished, whether or not an engine works on them.
        InFlight = "in_flight",
        /// Cached prompt tokens that the server leaves out of its input tokens.
        UncountedCachedTokens = "uncounted_cached_tokens",
        KvCapacityTokens = "kv_capacity_tokens",
        KvTransferSeconds = "kv_transfer_seconds",
        /// When the process started, in seconds since 1970. It tells one server's page from another's.
        StartTime = "start_time",
    }
}

/// How a quantity's samples are to be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricKind {
    Gauge,
    Counter,
    Histogram,
}

impl Quantity {
    pub fn kind(self) -> MetricKind {
        use Quantity::*;
        match self {
            Running
            | Queued
            | QueuedOrPrefilling
            | InFlight
            | KvCacheUse
            | KvCapacityTokens
            | StartTime
            | PrefixHitRate
            | SpeculativeAcceptance
            | PowerWatts
            | GpuUse
            | GpuMemoryBytes => MetricKind::Gauge,
            PrefixHits
            | PrefixQueries
            | PrefixMisses
            | CachedTokens
            | UncountedCachedTokens
            | Preemptions
            | DraftTokens
            | AcceptedTokens
            | InputTokens
            | OutputTokens
            | Requests
            | EnergyJoules => MetricKind::Counter,
            TtftSeconds | ItlSeconds | TpotSeconds | E2eSeconds | QueueSeconds | PrefillSeconds
            | DecodeSeconds | KvTransferSeconds => MetricKind::Histogram,
        }
    }
}

/// One line of a metrics page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The name as scraped, with any `_bucket`, `_sum` or `_count`.
    pub name: Arc<str>,
    /// All labels except `le`, sorted by name, as a JSON object.
    pub labels: Arc<str>,
    /// A histogram bucket's upper bound.
    pub le: Option<f64>,
    /// As scraped, except that a known quantity is in that quantity's unit.
    pub value: f64,
    /// What it measures; `None` for a series that we do not recognise.
    pub quantity: Option<Quantity>,
}

words! {
    /// Where a scrape stands in its stage.
    Moment {
        Before = "before",
        During = "during",
        After = "after",
    }
}

/// One reading of one metrics page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scrape {
    pub stage: u32,
    pub moment: Moment,
    /// From the run's origin.
    pub at: Nanos,
    /// The page's URL, without secrets.
    pub source: Arc<str>,
    /// The page's samples, or why it could not be read. A scrape during a stage may omit histogram buckets
    /// and unchanged series, but never a gauge that has a [`Quantity`].
    pub samples: Result<Vec<Sample>, String>,
}
