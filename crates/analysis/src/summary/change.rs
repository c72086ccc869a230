//! The change in one figure between two sides, as `compare` and `versus` give it.

use record::words;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Interval;

/// One figure on both sides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Its key, such as `ttft_ms.p50`.
    pub figure: String,
    /// The name shown in reports, such as `TTFT p50`.
    pub label: String,
    /// `ms`, `tokens/s`, `req/s`, `cost`, or `share` for a value from 0 to 1.
    pub unit: String,
    pub base: Option<f64>,
    pub new: Option<f64>,
    /// `new / base − 1`; for a `share`, `new − base`. `versus` estimates it from pairs of requests.
    pub change: Option<f64>,
    /// The interval of `change`, widened for the number of figures tested.
    pub interval: Option<Interval>,
    /// `new − base`, for a goodput so near zero that a ratio says little. The verdict then comes from this.
    pub difference: Option<f64>,
    pub difference_interval: Option<Interval>,
    pub verdict: Verdict,
    /// The smallest relative change that counts, from 0 to 1.
    pub threshold: f64,
    /// Whether this figure can fail the comparison.
    pub gated: bool,
    /// It is gated, and worse beyond both the noise and the threshold.
    pub regression: bool,
    /// It is gated, and a regression is neither shown nor ruled out.
    pub inconclusive: bool,
}

words! {
    /// What the interval of a change shows.
    Verdict {
        Better = "better",
        Worse = "worse",
        NoClearChange = "no clear change",
        /// A side lacks the figure, or has too few requests to show its noise.
        Unknown = "unknown",
    }
}
