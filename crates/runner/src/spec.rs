//! What a benchmark is asked to do. Whatever is left at its default is found out or chosen by the run.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use analysis::Slo;
use protocol::Think;
use record::{Api, ArrivalProcess, By, Load, LoadSchedule, Prices, Shard};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use twin::{Routing, Twin};
use workload::Class;

/// The most requests in flight that a load may ask for.
pub const MAX_STREAMS: u32 = 1_000_000;
/// The rates that a load may ask for, in sessions a second.
pub const RATES: RangeInclusive<f64> = 1e-4..=1e7;

/// A whole benchmark. It may hold keys, so a run never saves it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunSpec {
    pub arms: ArmsSpec,
    pub workload: WorkloadSpec,
    pub load: LoadSpec,
    pub gates: GateSpec,
    pub output: OutputSpec,
}

/// A benchmark that sends the same sessions to several arms, and compares them. It may hold keys too.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VersusSpec {
    /// Two or more. The first is the baseline, and its gates and output are those of the whole run.
    pub arms: Vec<VersusArm>,
    /// Load all arms at the same time, rather than in turns.
    pub together: bool,
    /// The time for all of the load. Unless a count or a duration is given too, a load ends once its verdict is clear.
    pub budget: Option<Duration>,
    /// The figures that decide a verdict, in the syntax of `--gate`. With any, a worse arm fails the run.
    pub gates: Vec<String>,
    /// In the syntax of `--threshold`.
    pub thresholds: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VersusArm {
    pub name: String,
    /// What a plain run of this arm would be. It has one model, and as many stages as every other arm.
    pub run: RunSpec,
    /// The program that starts its server, and its arguments. Empty if the server runs already.
    pub serve: Vec<String>,
}

/// What stands in for the server in a prediction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TwinSpec {
    pub twin: Twin,
    pub replicas: u32,
    pub routing: Routing,
}

/// What is measured: one arm for each chosen model of a server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ArmsSpec {
    pub server: ServerSpec,
    /// Names, parts of names or globs. Empty means the server's only model.
    pub models: Vec<String>,
    pub request: RequestSpec,
    pub metrics: MetricsSpec,
    pub control: ControlSpec,
    pub prices: Prices,
    /// How many GPUs serve all of the URLs together.
    pub gpus: Option<u32>,
}

/// How to reach a server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSpec {
    /// One for each replica. Empty means `OLLAMA_HOST`, or Ollama's default address.
    pub urls: Vec<String>,
    /// `None` takes the key from the environment.
    pub api_key: Option<String>,
    /// The environment variable that holds the key, in place of the usual ones.
    pub api_key_env: Option<String>,
    /// The run has other servers too. No key of the environment is then assumed to be this one's, except a hosted API's
    /// own.
    pub is_one_of_several: bool,
    /// Extra request headers, as names and values.
    pub headers: Vec<(String, String)>,
    /// Certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Accept any certificate.
    pub insecure: bool,
    /// Where the server keeps `/info`, if that is on another port.
    pub management_url: Option<String>,
    /// Stay with HTTP/1.1 where the server offers HTTP/2.
    pub http1: bool,
    /// How long to wait for a server that is still starting.
    pub wait: Duration,
}

/// What every request says, beside its prompt and length.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestSpec {
    pub api: Option<Api>,
    pub no_stream: bool,
    pub think: Option<Think>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub no_ignore_eos: bool,
    /// The voice for speech. `None` means the first that the server lists.
    pub voice: Option<String>,
    /// Asks for speech without a header, as 16-bit mono samples at this rate.
    pub sample_rate: Option<u32>,
    /// The header that carries each session's id, or `none`. `None` means `X-Session-ID`.
    pub session_header: Option<String>,
    /// Merged into every body. A null removes a field.
    pub extra_body: Map<String, Value>,
}

/// How to read the server's own metrics.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsSpec {
    pub disabled: bool,
    /// Pages to read beside the server's own.
    pub urls: Vec<String>,
    pub scrape_interval: Option<Duration>,
    /// How far the clocks of a disaggregated server's machines may differ.
    pub clock_tolerance: Option<Duration>,
}

/// What a run may change in its server. By default that is nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ControlSpec {
    /// Empty the prefix cache before each stage and its warm-up.
    pub reset_cache: bool,
    /// The index of the stage during which the engine's profiler runs.
    pub profiled_stage: Option<u32>,
}

/// What to send.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadSpec {
    /// One class, or a weighted mix. Empty means synthetic prompts of the default lengths.
    pub classes: Vec<Class>,
    /// What some of the classes have in place of the run's model, API or targets, by their names.
    pub class_settings: BTreeMap<String, ClassSettings>,
    /// A `tokenizer.json`, its folder, or a Hugging Face name.
    pub tokenizer: Option<String>,
    /// Fixes lengths, arrivals and sharing.
    pub seed: u64,
    /// Fixes the text too. `None` gives new text, so that the server's cache is cold.
    pub salt: Option<String>,
    /// The user is trying out one prompt. If nothing is said of the load, it is sent a few times, one after another.
    pub is_own_prompt: bool,
    /// No length is planned for the replies: the model answers as it would in use.
    pub answers_freely: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassSettings {
    /// A name, a part of one or a glob, which means one of the server's models.
    pub model: Option<String>,
    pub api: Option<Api>,
    pub slo: Option<Slo>,
}

/// How hard to push, and for how long.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadSpec {
    pub strategy: StrategySpec,
    pub warmup: Option<Warmup>,
    /// In a closed loop, each stream's first session starts at a drawn step, with its context in the cache.
    pub mid_session: bool,
    /// The time over which a closed loop's streams start.
    pub ramp_up: Option<Duration>,
    /// A provider's quota, over all shards.
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    /// The longest that a request may take.
    pub timeout: Option<Duration>,
    /// The longest wait for the first or the next token.
    pub idle_timeout: Option<Duration>,
    /// How long a stage waits for its requests after the last one came due.
    pub drain: Option<Duration>,
    /// The number of timing threads.
    pub workers: Option<usize>,
    /// This process's share, if several send the load together.
    pub shard: Option<Shard>,
    /// When the load starts.
    pub start_at: Option<SystemTime>,
}

/// How the stages are chosen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StrategySpec {
    /// Given levels. If neither they nor the workload say anything of the load, the run is a quick look.
    Fixed(FixedSpec),
    /// Doubles the concurrency until past saturation.
    Sweep(StageLength),
    /// Searches for the highest load that meets the gates' targets.
    Capacity(CapacitySpec),
    /// The loads that a twin is fitted to, within this time. They have lengths of their own.
    Fit { budget: Option<Duration> },
}

impl Default for StrategySpec {
    fn default() -> Self {
        Self::Fixed(FixedSpec::default())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FixedSpec {
    /// Each gets one stage for each pair of lengths. Empty replays a workload that has times.
    pub loads: Vec<Load>,
    /// The steps of the only load in `loads`, whose level is their peak.
    pub schedule: Option<LoadSchedule>,
    /// Limits an open loop.
    pub max_in_flight: Option<u32>,
    pub length: StageLength,
    /// How many times to run every stage.
    pub repeats: Option<u32>,
}

/// A stage stops sending at whichever of these comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StageLength {
    pub requests: Option<u64>,
    pub duration: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CapacitySpec {
    /// What to vary; the rate by default.
    pub by: Option<By>,
    pub arrival: Option<ArrivalProcess>,
    /// The longest that the search may take.
    pub budget: Option<Duration>,
    /// A load that a fleet must carry, in the unit of `by`.
    pub demand: Option<f64>,
    /// The demand is in requests a second instead, whatever the sessions' length.
    pub demand_in_requests: bool,
    /// The highest load to send, in the unit of `by`.
    pub max_load: Option<f64>,
}

/// Unmeasured load before each stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Warmup {
    Requests(u64),
    Duration(Duration),
}

/// What makes a run fail or stop.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSpec {
    pub slo: Option<Slo>,
    /// From 0 to 1.
    pub max_error_rate: Option<f64>,
    /// The run stops before its input and output tokens together pass this.
    pub token_budget: Option<u64>,
}

/// Where the results go.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutputSpec {
    /// A new or empty folder, or `s3://BUCKET/PATH`. `None` makes one under `runs/`.
    pub folder: Option<PathBuf>,
    /// The folder need not be empty. If it is not, the run gets a new one inside it.
    pub may_hold_runs: bool,
    /// Labels to save with the run.
    pub tags: BTreeMap<String, String>,
    /// Keep prompts and replies, in `texts.parquet`.
    pub save_text: bool,
}
