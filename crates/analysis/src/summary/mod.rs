//! The contents of `summary.json`. Doc comments here become the descriptions in its JSON Schema.

mod change;
mod parts;
mod search;
mod sessions;
mod stage;
mod tail;
mod versus;

use std::collections::BTreeMap;

pub use change::{Change, Verdict};
pub use parts::*;
use record::{Target, words};
use schemars::JsonSchema;
pub use search::*;
use serde::{Deserialize, Serialize};
pub use sessions::*;
pub use stage::StageSummary;
pub use tail::*;
pub use versus::*;

use crate::Warning;

/// The results of one run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The version of this file's layout.
    pub format: u32,
    pub run_id: String,
    /// The version of Tokometer that made the run.
    pub version: String,
    /// The server was Tokometer's simulator or a twin, so no figure was measured on real hardware.
    pub simulated: bool,
    /// The figures are a twin's prediction.
    #[serde(default)]
    pub predicted: bool,
    pub tags: BTreeMap<String, String>,
    /// The workload in one line.
    pub workload: String,
    pub target: Target,
    /// Only from `capacity`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// Only from `run --sweep`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub knee: Option<Knee>,
    /// Where a sweep has a curve for each of several models or lengths, the knees after the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_knees: Vec<Knee>,
    /// Only from `versus`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versus: Option<Versus>,
    /// The gates that did not hold. With any, the exit code is 1.
    pub failures: Vec<GateFailure>,
    /// Warnings about the run as a whole. Each stage has its own too.
    pub warnings: Vec<Warning>,
    pub stages: Vec<StageSummary>,
}

impl Summary {
    /// Whether every gate held.
    pub fn passed(&self) -> bool {
        self.failures.is_empty()
    }

    /// The knee of each curve of a sweep.
    pub fn knees(&self) -> impl Iterator<Item = &Knee> {
        self.knee.iter().chain(&self.further_knees)
    }

    /// Why it did not pass, a sentence for each gate that failed.
    pub fn reasons(&self) -> impl Iterator<Item = &str> {
        self.failures.iter().map(|failure| failure.message.as_str())
    }

    /// Fails a gate that the records alone cannot show, such as a missing shard.
    pub fn fail(&mut self, gate: Gate, message: impl Into<String>) {
        self.failures.push(GateFailure { gate, stage: None, message: message.into() });
    }
}

words! {
    /// A condition that a run must meet to exit with 0.
    Gate {
        NoSuccess = "no_success",
        ErrorRate = "error_rate",
        Slo = "slo",
        ModelFailed = "model_failed",
        MissingShard = "missing_shard",
        Capacity = "capacity",
        WorseArm = "worse_arm",
    }
}

/// A gate that the run failed, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateFailure {
    pub gate: Gate,
    /// The `index` of the stage that failed it; null for the run as a whole.
    pub stage: Option<u32>,
    pub message: String,
}
