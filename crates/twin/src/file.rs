//! `twin.json`: a fitted model, with the evidence for it.

use record::{Engine, words};
use serde::{Deserialize, Serialize};

use crate::model::{LimitName, Limits, Model, Prefill, StepTimes, UNLIMITED};
use crate::peaks::Peaks;

/// The version of the file's layout.
pub const FORMAT: u32 = 1;
/// The model does not describe a server on which the median load that was left out is off by more than these.
const MAX_TPOT_ERROR: f64 = 0.15;
const MAX_TTFT_ERROR: f64 = 0.35;
/// A step takes at least a microsecond, so that time passes, and no time is above an hour.
const MIN_BASE_MS: f64 = 1e-3;
const MAX_MS: f64 = 3.6e6;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    pub format: u32,
    #[serde(default)]
    pub model: String,
    #[serde(default)]
    pub engine: Engine,
    /// It was fitted to the simulator.
    #[serde(default)]
    pub simulated: bool,
    pub context_tokens: Option<u32>,
    /// What the chat template adds to a prompt.
    #[serde(default)]
    pub template_tokens: u32,
    pub step: StepTimes,
    pub prefill: Prefill,
    pub prefix_cache: bool,
    pub limits: Limits<Limit>,
    pub seen: Peaks,
    /// One for each load, from a fit that left it out.
    pub validation: Vec<Validation>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub value: u64,
    pub known: Known,
}

words! {
    /// How a limit is known.
    #[derive(Default)]
    Known {
        /// The server or the user gave it.
        Stated = "stated",
        /// Requests waited at it.
        Seen = "seen",
        /// It was never reached, and the value is the most that was used.
        #[default]
        AtLeast = "at_least",
    }
}

/// The figures by which a twin is judged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub ttft_p50_ms: f64,
    pub ttft_p90_ms: f64,
    /// Null where no reply had two tokens.
    pub tpot_mean_ms: Option<f64>,
    pub e2e_mean_ms: f64,
}

/// Each is an estimate divided by the measured figure, less 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    pub ttft_p50: f64,
    pub ttft_p90: f64,
    pub tpot_mean: Option<f64>,
    pub e2e_mean: f64,
}

impl Figures {
    pub(crate) fn errors_against(&self, measured: &Self) -> Errors {
        Errors {
            ttft_p50: self.ttft_p50_ms / measured.ttft_p50_ms - 1.0,
            ttft_p90: self.ttft_p90_ms / measured.ttft_p90_ms - 1.0,
            tpot_mean: self
                .tpot_mean_ms
                .zip(measured.tpot_mean_ms)
                .map(|(own, measured)| own / measured - 1.0),
            e2e_mean: self.e2e_mean_ms / measured.e2e_mean_ms - 1.0,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub load: String,
    pub requests: u64,
    pub measured: Figures,
    pub error: Errors,
    /// That of a straight line between the neighbouring loads.
    pub interpolation_error: Option<Errors>,
}

impl Twin {
    /// A limit that was never reached does not limit it.
    pub fn as_model(&self) -> Model {
        let limit = |name| Some(self.limits[name]).filter(|limit: &Limit| limit.known != Known::AtLeast);
        let limits = Limits::from_fn(|name| limit(name).map_or(UNLIMITED, |limit| limit.value));
        Model { step: self.step, prefill: self.prefill, limits, prefix_cache: self.prefix_cache }
    }

    /// Refuses the values that an edit may have made impossible.
    pub fn check(&self) -> Result<(), String> {
        if self.step.base_ms < MIN_BASE_MS || !self.step.each().iter().all(|ms| (0.0..=MAX_MS).contains(ms)) {
            return Err(format!(
                "each time in `step` is from 0 to {MAX_MS} ms, and `base_ms` is at least {MIN_BASE_MS}"
            ));
        }
        match LimitName::ALL.iter().find(|&&name| self.as_model().limits[name] == 0) {
            Some(name) => Err(format!("`{name}` is at least 1")),
            None => Ok(()),
        }
    }

    /// The sizes of one of the errors over the loads that were left out, in ascending order.
    fn error_sizes(&self, error: impl Fn(&Validation) -> Option<f64>) -> Vec<f64> {
        let mut sizes: Vec<_> = self.validation.iter().filter_map(error).map(f64::abs).collect();
        sizes.sort_by(f64::total_cmp);
        sizes
    }

    pub fn median_error(&self, error: impl Fn(&Validation) -> Option<f64>) -> Option<f64> {
        let sizes = self.error_sizes(error);
        Some(sizes.get(sizes.len() / 2)?.midpoint(sizes[(sizes.len() - 1) / 2]))
    }

    pub fn largest_error(&self, error: impl Fn(&Validation) -> Option<f64>) -> Option<f64> {
        self.error_sizes(error).pop()
    }

    /// Whether it predicted the loads that were left out well enough to be used.
    pub fn describes_server(&self) -> bool {
        self.median_error(|it| it.error.tpot_mean).is_none_or(|error| error <= MAX_TPOT_ERROR)
            && self.median_error(|it| Some(it.error.ttft_p50)).is_some_and(|error| error <= MAX_TTFT_ERROR)
    }
}
