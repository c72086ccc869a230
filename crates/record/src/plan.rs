//! What a run sets out to do: its API, its stages and their load.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{LoadSchedule, Nanos, words};

words! {
    /// A wire protocol for inference requests.
    Api {
        Chat = "chat",
        Completions = "completions",
        Responses = "responses",
        Messages = "messages",
        Embeddings = "embeddings",
        Rerank = "rerank",
        OllamaChat = "ollama-chat",
        OllamaGenerate = "ollama-generate",
        Transcription = "transcription",
        Speech = "speech",
        SglangGenerate = "sglang-generate",
    }
}

/// The arrival process of an open loop: how the gaps between due times are distributed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArrivalProcess {
    Poisson,
    Constant,
    /// Gamma-distributed gaps with this shape. Below 1 is burstier than Poisson, and above 1 is smoother.
    Gamma(f64),
}

impl FromStr for ArrivalProcess {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        match (lower.as_str(), lower.strip_prefix("gamma:").map(str::parse)) {
            ("poisson", _) => Ok(Self::Poisson),
            ("constant", _) => Ok(Self::Constant),
            (_, Some(Ok(shape))) if (0.01..=1e6).contains(&shape) => Ok(Self::Gamma(shape)),
            _ => Err("expected poisson, constant, or gamma:SHAPE with a shape from 0.01 to 1000000".into()),
        }
    }
}

impl fmt::Display for ArrivalProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Poisson => f.write_str("poisson"),
            Self::Constant => f.write_str("constant"),
            Self::Gamma(shape) => write!(f, "gamma:{shape}"),
        }
    }
}

/// What decides when a stage's requests are due. With shards, it is the load of all of them together.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Closed loop: this many conversations at once.
    Concurrency(u32),
    /// Open loop: conversations start at `rate` a second, which moves linearly to `ramp_to` over the stage.
    Rate { rate: f64, arrival: ArrivalProcess, ramp_to: Option<f64> },
    /// Open loop: the workload file's own times.
    Replay,
}

words! {
    /// What a load counts.
    #[derive(Default)]
    LoadUnit {
        #[default]
        Requests = "requests",
        /// Some sessions have several steps.
        Sessions = "sessions",
    }
}

impl LoadUnit {
    pub fn of(has_sessions: bool) -> Self {
        if has_sessions { Self::Sessions } else { Self::Requests }
    }

    /// The unit of a rate.
    pub fn per_second(self) -> &'static str {
        if self == Self::Sessions { "sessions/s" } else { "req/s" }
    }
}

impl Load {
    pub fn is_closed_loop(self) -> bool {
        matches!(self, Self::Concurrency(_))
    }

    /// Like [`in_words`](Self::in_words), for a load that may be the peak of `schedule`.
    pub fn in_words_with(self, schedule: Option<&LoadSchedule>, unit: LoadUnit) -> String {
        let of_schedule =
            |steps: &LoadSchedule| schedule_in_words(&steps.to_string(), self.is_closed_loop(), unit);
        schedule.map_or_else(|| self.in_words(unit), of_schedule)
    }

    /// The load in words, such as `concurrency 8` or `8 sessions at once`.
    pub fn in_words(self, unit: LoadUnit) -> String {
        let (rounded, per_second) = (|rate: f64| (rate * 1000.0).round() / 1000.0, unit.per_second());
        match self {
            Self::Concurrency(streams) if unit == LoadUnit::Requests => format!("concurrency {streams}"),
            Self::Concurrency(1) => "1 session at once".into(),
            Self::Concurrency(sessions) => format!("{sessions} sessions at once"),
            Self::Rate { rate, ramp_to: None, .. } => format!("{} {per_second}", rounded(rate)),
            Self::Rate { rate, ramp_to: Some(to), .. } => {
                format!("{} to {} {per_second}", rounded(rate), rounded(to))
            }
            Self::Replay => "replay".into(),
        }
    }
}

/// A schedule in words, such as `5:30s+40:10s req/s`. `schedule` is as `--rate` spells it.
pub fn schedule_in_words(schedule: &str, is_closed_loop: bool, unit: LoadUnit) -> String {
    match (is_closed_loop, unit) {
        (true, LoadUnit::Requests) => format!("concurrency {schedule}"),
        (true, LoadUnit::Sessions) => format!("{schedule} sessions at once"),
        (false, _) => format!("{schedule} {}", unit.per_second()),
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.in_words(LoadUnit::Requests))
    }
}

/// One machine's share of a plan: the conversations whose ordinal is `index` modulo `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    /// The only shard of a run that is not split.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Whether this shard sends the conversation with this ordinal.
    pub fn owns(self, ordinal: u64) -> bool {
        ordinal % u64::from(self.count.max(1)) == u64::from(self.index)
    }

    /// How many of the first `total` ordinals are this shard's.
    pub fn share(self, total: u64) -> u64 {
        let count = u64::from(self.count.max(1));
        total / count + u64::from(u64::from(self.index) < total % count)
    }
}

/// One model under one load.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StagePlan {
    /// The stage's position in the run, from 0.
    pub index: u32,
    pub model: String,
    pub api: Api,
    pub streamed: bool,
    pub load: Load,
    pub max_in_flight: Option<u32>,
    /// No request comes due after this many.
    pub requests: Option<u64>,
    /// No request comes due after this long.
    pub duration: Option<Nanos>,
    /// The length distributions, in the syntax of their flags; `None` where a file gives the lengths.
    pub input_tokens: Option<String>,
    pub output_tokens: Option<String>,
    /// Which repeat of the same plan this is, from 0.
    pub repeat: u32,
    /// The name of its arm, in a `versus` run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arm: Option<String>,
    /// How the load changes over the stage. `load` is then its peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<LoadSchedule>,
    /// The time over which a closed loop's streams start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp_up: Option<Nanos>,
    /// Its values of `--prefix-tokens` and `--batch-size`, where those are lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<u32>,
    /// The engine's profiler ran during it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub profiled: bool,
}

impl StagePlan {
    /// A streamed stage that nothing ends.
    pub fn new(index: u32, model: impl Into<String>, api: Api, load: Load) -> Self {
        Self {
            index,
            model: model.into(),
            api,
            streamed: true,
            load,
            max_in_flight: None,
            requests: None,
            duration: None,
            input_tokens: None,
            output_tokens: None,
            repeat: 0,
            arm: None,
            schedule: None,
            ramp_up: None,
            prefix_tokens: None,
            batch_size: None,
            profiled: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_the_owned_ordinals() {
        for index in 0..4 {
            let shard = Shard { index, count: 4 };
            assert_eq!(shard.share(10), [3, 3, 2, 2][index as usize]);
            assert_eq!((0..10).filter(|&ordinal| shard.owns(ordinal)).count() as u64, shard.share(10));
        }
    }

    #[test]
    fn a_gamma_shape_must_be_a_positive_number() {
        assert_eq!("Gamma:0.5".parse(), Ok(ArrivalProcess::Gamma(0.5)));
        for bad in ["gamma", "gamma:0", "gamma:-1", "gamma:nan", "gamma:inf", "burst"] {
            assert!(bad.parse::<ArrivalProcess>().is_err(), "{bad}");
        }
    }
}
