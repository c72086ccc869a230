//! What `run.json` says of a run that a twin predicted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prediction {
    pub replicas: u32,
    pub routing: String,
    /// The twin's largest errors on the loads that its fit left out, as shares.
    pub ttft_error: f64,
    pub tpot_error: f64,
    pub e2e_error: f64,
    /// The ways in which a stage went beyond what the fit had seen, by its index.
    pub beyond_evidence: BTreeMap<u32, Vec<String>>,
}
