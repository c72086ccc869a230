//! The results of a capacity search and of a sweep in `summary.json`.

use record::{By, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

words! {
    /// What a capacity counts: a second if `by` is the rate, and at once if it is the concurrency.
    CapacityUnit {
        Requests = "requests",
        Sessions = "sessions",
        /// Single requests in flight.
        Streams = "streams",
    }
}

/// The highest load that meets the targets, in the unit of `by`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub by: By,
    pub unit: Option<CapacityUnit>,
    /// Null where no load met the targets.
    pub value: Option<f64>,
    /// With `high`, an interval that allows for noise.
    pub low: Option<f64>,
    /// Null where no load missed them.
    pub high: Option<f64>,
    /// The rate of requests at `value`.
    #[serde(default)]
    pub requests_per_s: Option<f64>,
    /// From `--gpus`.
    pub gpus: Option<u32>,
    /// `value` over `gpus`.
    pub per_gpu: Option<f64>,
    /// The target that fails first as the load rises. Null where the queue grows without bound before any does.
    pub binding: Option<String>,
    /// What sets the limit. Null where none was found.
    #[serde(default)]
    pub limited_by: Option<CapacityLimit>,
    /// What the server's own figures say of the cause.
    pub evidence: Vec<String>,
    /// The load that a fleet must carry, and how many such servers that takes.
    pub demand: Option<f64>,
    /// The demand is in requests a second, and not in `unit`.
    #[serde(default)]
    pub demand_in_requests: bool,
    /// The demand as a rate of requests.
    #[serde(default)]
    pub demand_requests_per_s: Option<f64>,
    pub replicas: Option<u64>,
    /// Of the fleet under its demand, or without one of a single server at `low`. Null without prices.
    #[serde(default)]
    pub cost: Option<FleetCost>,
    /// What limits the answer, such as a client that gave out before the server.
    pub note: Option<String>,
}

words! {
    /// What keeps a server from carrying more.
    CapacityLimit {
        /// Requests become too slow for the binding target.
        Latency = "latency",
        /// The server answers 429.
        RateLimit = "rate_limit",
        /// Requests fail in other ways.
        Failures = "failures",
        /// Its queue grows without bound before any target fails.
        Queue = "queue",
        Client = "client",
    }
}

/// In the currency of the prices given. Each cost of tokens holds the whole cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetCost {
    pub per_hour: f64,
    /// For 730 hours.
    pub per_month: f64,
    pub per_million_output_tokens: Option<f64>,
    pub per_million_tokens: Option<f64>,
}

/// A stage's part in a capacity search.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrialSummary {
    pub kind: TrialKind,
    /// The load that it really had: its streams, or the rate at which its sessions came due.
    pub offered: f64,
    pub queue_grew: bool,
    pub client_bound: bool,
    /// Its verdict is that of a load on the other side of the answer's interval, and other trials outweigh it.
    pub outweighed: bool,
}

words! {
    /// What a stage of a search is for.
    TrialKind {
        /// One request at a time, in a search by rate.
        Baseline = "baseline",
        Load = "load",
        /// It only waits for the server to answer again.
        RecoveryCheck = "recovery_check",
    }
}

/// The stage of a sweep beyond which more load buys little throughput for much latency.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Knee {
    /// The stage's `index`.
    pub stage: u32,
    pub by: By,
    pub value: f64,
}
