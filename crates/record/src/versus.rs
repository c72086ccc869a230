//! What `run.json` saves of a run that compares several arms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{PreflightFindings, Prices, Target, words};

/// The arms of a `versus` run, and how they are to be judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VersusInfo {
    /// In the order given.
    pub arms: Vec<ArmInfo>,
    /// How many loads each arm was to get.
    pub loads: u32,
    pub order: ArmOrder,
    /// The figures that decide a verdict and fail the run, in the syntax of `--gate`. Empty means the default figures,
    /// and that no verdict fails the run.
    pub gates: Vec<String>,
    /// In the syntax of `--threshold`.
    pub thresholds: String,
    /// The run looked at its verdict as it went, and could stop once that was clear.
    pub sequential: bool,
}

words! {
    /// How arms share the time.
    #[derive(Default)]
    ArmOrder {
        /// They take turns in short blocks.
        #[default]
        Interleaved = "interleaved",
        /// Each block goes to all of them at once.
        Together = "together",
        /// Each one's server is started for its turn, and stopped after it.
        Restarted = "restarted",
    }
}

/// One server with one model and its settings. A field named like one of `RunInfo` replaces that one for its stages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArmInfo {
    pub name: String,
    pub urls: Vec<String>,
    pub target: Target,
    pub preflight: BTreeMap<String, PreflightFindings>,
    pub prices: Prices,
    pub gpus: Option<u32>,
    /// Arms with the same number were sent the same text at temperature 0, so their replies can be compared.
    pub prompt_set: Option<u32>,
    /// Why it was left out, although nothing went wrong.
    pub skipped: Option<String>,
}
