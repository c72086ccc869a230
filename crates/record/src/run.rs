//! A run's description, saved as `run.json`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Nanos, Prediction, PreflightFindings, Prices, Shard, StagePlan, Target, VersusInfo, words};

/// Everything about a run except its records. It holds no secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    pub format: u32,
    /// Unique to one execution; each shard has its own.
    pub id: String,
    /// The version of Tokometer that made it.
    pub version: String,
    /// The wall-clock time of the run's origin, in nanoseconds since 1970.
    pub origin_unix_ns: i64,
    pub urls: Vec<String>,
    /// Determines lengths, arrival times and shared prefixes.
    pub seed: u64,
    /// Changes the text of synthetic prompts, so that a run does not hit an earlier run's cache.
    pub salt: String,
    pub shard: Option<Shard>,
    /// The agreed start of a sharded run, from the run's origin.
    pub start_at: Option<Nanos>,
    pub tags: BTreeMap<String, String>,
    /// The requested settings, with the keys of a scenario file.
    pub settings: Map<String, Value>,
    /// A shell command that repeats the run.
    pub command: String,
    /// The workload in one line. Two runs with the same line ask for the same work.
    pub workload: String,
    pub tokenizer: Option<String>,
    pub target: Target,
    /// What the preflight requests found, by model.
    #[serde(rename = "trials")]
    pub preflight: BTreeMap<String, PreflightFindings>,
    pub client: ClientInfo,
    /// The latency targets, in the syntax of `--slo`.
    pub slo: Option<String>,
    /// The targets of the classes that have their own, which replace `slo` for their requests.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub class_slos: BTreeMap<String, String>,
    /// The share of requests that may fail, from 0 to 1.
    pub max_error_rate: Option<f64>,
    pub prices: Prices,
    /// How many GPUs serve the URLs, by the user's word.
    pub gpus: Option<u32>,
    /// The search that chose the stages, if one did.
    pub search: Option<Search>,
    /// The arms of a `versus` run. The server that the other fields describe is then the first arm's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versus: Option<VersusInfo>,
    /// Only where a twin stood in for the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
    pub stages: Vec<StageRecord>,
}

impl RunInfo {
    /// The run as it is for one stage: with the server and the prices of that stage's arm.
    pub fn for_stage(&self, plan: &StagePlan) -> Cow<'_, Self> {
        let mut arms = self.versus.iter().flat_map(|versus| &versus.arms);
        let Some(arm) = arms.find(|arm| Some(&arm.name) == plan.arm.as_ref()).cloned() else {
            return Cow::Borrowed(self);
        };
        let (urls, target, preflight) = (arm.urls, arm.target, arm.preflight);
        Cow::Owned(Self { urls, target, preflight, prices: arm.prices, gpus: arm.gpus, ..self.clone() })
    }

    /// Whether the first session on each stream of a closed loop starts at a drawn step.
    pub fn starts_mid_session(&self) -> bool {
        self.settings.get("mid-session").is_some_and(|value| *value == true)
    }
}

/// The machine that sent the load.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientInfo {
    pub os: String,
    pub cores: u32,
    pub open_files_limit: Option<u64>,
    /// The proxy that requests went through, without its credentials.
    pub proxy: Option<String>,
}

words! {
    /// The kind of load that a search varies.
    #[derive(Default)]
    By {
        #[default]
        Rate = "rate",
        Concurrency = "concurrency",
    }
}

/// A way of choosing each stage's load from the results so far.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Search {
    /// Finds the highest load that meets the targets.
    Capacity {
        by: By,
        /// A load to size a fleet for: in the unit of `by`, or in requests a second if `demand_in_requests`.
        demand: Option<f64>,
        #[serde(default)]
        demand_in_requests: bool,
        /// The mean number of steps that the workload plans for a session.
        #[serde(default)]
        session_steps: Option<f64>,
    },
    /// Measures a range of loads, up to saturation.
    Sweep,
}

words! {
    /// Why a stage stopped issuing requests.
    Stop {
        /// It reached its count, its duration or the end of its file.
        Done = "done",
        Interrupted = "interrupted",
        /// A search had seen enough.
        Decided = "decided",
        TokenBudget = "token_budget",
        /// Records could no longer be saved.
        StorageFailed = "storage_failed",
        /// Requests ended faster than the client could record them.
        ClientBehind = "client_behind",
    }
}

/// A stage's plan, and how it went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StageRecord {
    pub plan: StagePlan,
    /// When its clock started, from the run's origin.
    pub started: Nanos,
    /// `None` while it runs, and after a crash.
    pub end: Option<StageEnd>,
    /// Why the stage could not run at all, such as a model that refused the preflight requests.
    pub error: Option<String>,
}

/// When and why a stage ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StageEnd {
    /// When its last request had an outcome.
    pub at: Nanos,
    pub stop: Stop,
    pub client: ClientHealth,
}

/// How hard the timing threads worked during a stage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientHealth {
    pub workers: u32,
    /// The share of the stage that the busiest worker spent working rather than waiting, from 0 to 1.
    pub busy: f64,
}
