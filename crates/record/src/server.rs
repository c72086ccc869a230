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
    pub context_server: Option<String>,
    pub generation_server: Option<String>,
    /// The consistency rules that this record breaks.
    pub broken: Vec<BrokenRule>,
}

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
    }
}

/// One line of a metrics page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The name as scraped, with any `_bucket`, `_sum` or `_count`.
    pub name: Arc<str>,
    /// The labels but `le`, sorted by name, as a JSON object.
    pub labels: Arc<str>,
    /// A histogram bucket's upper bound.
    pub le: Option<f64>,
    /// As scraped, except that a known quantity is in that quantity's unit.
    pub value: f64,
    /// `None` for a series that is kept raw.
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
    /// The page, or why it could not be read.
    pub samples: Result<Vec<Sample>, String>,
}
