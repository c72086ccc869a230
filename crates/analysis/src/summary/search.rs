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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub by: By,
    pub unit: Option<CapacityUnit>,
    /// Null where no load met the targets.
    pub value: Option<f64>,
    /// With `high`, an interval that allows for noise.
    pub low: Option<f64>,
    /// Null where no load missed them.
    pub high: Option<f64>,
    /// From `--gpus`.
    pub gpus: Option<u32>,
    /// `value` over `gpus`.
    pub per_gpu: Option<f64>,
    /// The target that fails first as the load rises. Null where the queue grows without bound before any does.
    pub binding: Option<String>,
    /// What the server's own figures say of the cause.
    pub evidence: Vec<String>,
    /// The load that a fleet must carry, and how many such servers that takes.
    pub demand: Option<f64>,
    pub replicas: Option<u64>,
    /// What limits the answer, such as a client that gave out before the server.
    pub note: Option<String>,
}

/// The stage of a sweep beyond which more load buys little throughput for much latency.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Knee {
    /// The stage's `index`.
    pub stage: u32,
    pub by: By,
    pub value: f64,
}
