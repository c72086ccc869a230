//! The objects inside a stage of `summary.json`.

use std::collections::BTreeMap;

use record::{ArrivalProcess, Load, LoadUnit, StagePlan, TokenSource, schedule_in_words, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Interval, Stat};

/// What the stage was asked to do. A replayed trace has neither `concurrency` nor `rate`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadSummary {
    pub concurrency: Option<u32>,
    /// Sessions started each second.
    pub rate: Option<f64>,
    pub ramp_to: Option<f64>,
    pub arrival: Option<String>,
    pub max_in_flight: Option<u32>,
    /// The length distributions as flags spell them; null where a file gives the lengths.
    pub input_tokens: Option<String>,
    pub output_tokens: Option<String>,
    /// Its values of `--prefix-tokens` and `--batch-size`, where those are lists.
    #[serde(default)]
    pub prefix_tokens: Option<u32>,
    #[serde(default)]
    pub batch_size: Option<u32>,
    /// As `--rate` spells it. `concurrency` or `rate` is then its peak.
    #[serde(default)]
    pub schedule: Option<String>,
    /// The load in a few words, such as `concurrency 8` or `2.5 req/s`. They are the same for either `unit`.
    pub label: String,
    /// What `concurrency` and `rate` count.
    #[serde(default)]
    pub unit: LoadUnit,
}

impl LoadSummary {
    /// The load as reports show it, which for sessions says that it counts them.
    pub fn in_words(&self) -> String {
        let Self { concurrency, rate, ramp_to, unit, .. } = *self;
        if let Some(schedule) = &self.schedule {
            return schedule_in_words(schedule, concurrency.is_some(), unit);
        }
        let open_loop = rate.map(|rate| Load::Rate { rate, arrival: ArrivalProcess::Poisson, ramp_to });
        let load = concurrency.map(Load::Concurrency).or(open_loop).filter(|_| unit == LoadUnit::Sessions);
        load.map_or_else(|| self.label.clone(), |load| load.in_words(unit))
    }

    /// The sizes of its requests in a few words, such as `512 in 128 out`. Stages that share these form one curve.
    pub fn sizes(&self) -> String {
        let parts = [
            self.input_tokens.as_ref().map(|tokens| format!("{tokens} in")),
            self.output_tokens.as_ref().map(|tokens| format!("{tokens} out")),
            self.prefix_tokens.map(|tokens| format!("{tokens} prefix")),
            self.batch_size.map(|inputs| format!("batch of {inputs}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl From<&StagePlan> for LoadSummary {
    fn from(plan: &StagePlan) -> Self {
        let common = Self {
            max_in_flight: plan.max_in_flight,
            input_tokens: plan.input_tokens.clone(),
            output_tokens: plan.output_tokens.clone(),
            prefix_tokens: plan.prefix_tokens,
            batch_size: plan.batch_size,
            schedule: plan.schedule.as_ref().map(ToString::to_string),
            label: plan.load.in_words_with(plan.schedule.as_ref(), LoadUnit::Requests),
            ..Self::default()
        };
        match plan.load {
            Load::Concurrency(streams) => Self { concurrency: Some(streams), ..common },
            Load::Rate { rate, arrival, ramp_to } => {
                Self { rate: Some(rate), ramp_to, arrival: Some(arrival.to_string()), ..common }
            }
            Load::Replay => common,
        }
    }
}

/// Requests by outcome. `planned` is those that came due: the sum of the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub planned: u64,
    pub ok: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Requests {
    /// Failed requests over those that succeeded or failed.
    pub fn error_rate(&self) -> Option<f64> {
        let ended = self.ok.saturating_add(self.failed);
        (ended > 0).then(|| self.failed as f64 / ended as f64)
    }
}

/// Failures of one kind whose messages differ at most in their numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorGroup {
    pub kind: String,
    /// One of the messages, in the server's own words where it gave any.
    pub message: String,
    pub count: u64,
}

/// How many successful requests took each count from which source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenSources {
    pub input: BTreeMap<TokenSource, u64>,
    pub output: BTreeMap<TokenSource, u64>,
    pub reasoning: BTreeMap<TokenSource, u64>,
}

/// The share of prompt tokens that repeat an earlier prefix, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrefixHitRate {
    /// What the workload meant to share.
    pub planned: Option<f64>,
    /// Cached tokens over input tokens, in the replies that give both. With a server that never gives a cached count
    /// of 0, a reply without one counts as a miss.
    pub reported: Option<f64>,
}

/// The main figures for a part of a stage's requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub requests: Requests,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_ms: Option<Stat>,
    pub ttfo_ms: Option<Stat>,
    pub tpot_ms: Option<Stat>,
    pub e2e_ms: Option<Stat>,
    pub input_tokens: Option<Stat>,
    pub output_tokens: Option<Stat>,
    pub cached_tokens: Option<Stat>,
    pub first_audio_ms: Option<Stat>,
    pub underrun_ms: Option<Stat>,
}

/// The part of a stage in which the server carried the whole load.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steady {
    /// The window, from the stage's start.
    pub from_s: f64,
    pub to_s: f64,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The requests that were at one turn of their conversations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnSummary {
    /// From 1. The 32nd entry holds all later turns too.
    pub turn: u32,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The requests that were in a range of turns of their sessions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnRangeSummary {
    /// From 1.
    pub first_turn: u32,
    pub last_turn: u32,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The requests of one class of a mixed workload.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClassSummary {
    pub class: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// One step of a schedule. Its latencies are those of the requests that came due in it, and its rates those of the work
/// that was done in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepSummary {
    /// Such as `5` or `5..40`, in the unit of the stage's load.
    pub level: String,
    /// From the stage's start.
    pub from_s: f64,
    pub to_s: f64,
    #[serde(flatten)]
    pub figures: Figures,
    pub slo: Option<SloSummary>,
    /// Only for a step that ends a spike.
    pub recovery: Option<Recovery>,
}

/// How long the server took to be as quick as before a spike.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recovery {
    /// From the end of the spike. Null if it had not recovered when the load rose again or ended.
    pub after_s: Option<f64>,
    /// The wait for a reply's start that counts as recovered.
    pub limit_ms: f64,
}

/// How a stage did against `--slo`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SloSummary {
    /// Every target was met.
    pub met: bool,
    /// Requests that succeeded within every limit, over those that succeeded or failed; from 0 to 1.
    pub good_share: Option<f64>,
    pub targets: Vec<SloVerdict>,
}

/// How a stage did against one target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SloVerdict {
    /// As `--slo` spells it, such as `ttft.p99<500ms`.
    pub target: String,
    /// The class whose own target it is. `target` then ends with `for` and that name.
    #[serde(default)]
    pub class: Option<String>,
    /// The figure that was judged, such as `ttft_from_due_ms.p99`.
    pub figure: String,
    /// `ms`, or `share` for a value from 0 to 1.
    pub unit: String,
    pub limit: f64,
    /// Failed requests count as infinitely slow. Null where that makes it infinite, or where nothing was measured.
    pub value: Option<f64>,
    /// The same figure without the failed requests; null where none failed.
    #[serde(default)]
    pub value_of_successes: Option<f64>,
    /// The 95% interval of `value`, where the stage can bound it.
    pub interval: Option<Interval>,
    /// The share of requests within the limit, from 0 to 1.
    pub within: Option<f64>,
    /// The 95% interval of `within`.
    pub within_interval: Option<Interval>,
    pub met: bool,
    /// Null if it was met.
    #[serde(default)]
    pub missed_by: Option<MissCause>,
}

words! {
    /// Why a target was missed.
    MissCause {
        /// The requests that succeeded were too slow.
        Latency = "latency",
        /// Too many failed. Those that succeeded were in time.
        Failures = "failures",
        /// A search cancelled requests that were late already.
        Unfinished = "unfinished",
        NotMeasured = "not_measured",
    }
}

/// What the stage cost, in the currency of the prices given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub total: f64,
    pub per_thousand_requests: Option<f64>,
    /// The whole cost over the output tokens.
    pub per_million_output_tokens: Option<f64>,
    /// The whole cost over input and output tokens together.
    pub per_million_tokens: Option<f64>,
}

words! {
    /// Where chunks' arrival times came from.
    Timestamps {
        /// The kernel's receive stamps.
        Kernel = "kernel",
        /// The clock after the read.
        Clock = "clock",
        Mixed = "mixed",
    }
}

/// The state of the client during the stage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientSummary {
    pub timestamps: Option<Timestamps>,
    pub workers: Option<u32>,
    /// The share of the stage that the busiest worker spent working, from 0 to 1.
    pub busy: Option<f64>,
    /// The share of token chunks that were read together with a later one, from 0 to 1.
    pub shared_reads: Option<f64>,
}
