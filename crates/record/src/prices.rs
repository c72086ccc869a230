//! What the user says that a server costs.

use serde::{Deserialize, Serialize};

/// Prices, in any one currency.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prices {
    pub per_hour: Option<f64>,
    pub per_million_input_tokens: Option<f64>,
    /// Input tokens that the server had cached. Without it they cost as much as the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_million_cached_tokens: Option<f64>,
    pub per_million_output_tokens: Option<f64>,
}
