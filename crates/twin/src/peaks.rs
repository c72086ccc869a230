//! The most that an engine was asked to do. A twin has no evidence of what lies beyond that.

use serde::{Deserialize, Serialize};

/// A load is beyond the evidence if one of its peaks is this many times the one that was seen.
const MAX_FACTOR: f64 = 1.25;
/// A shared prefix up to this length may be only the chat template.
const MAX_TEMPLATE_TOKENS: u64 = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peaks {
    /// Requests that ran at once.
    pub batch: u64,
    pub step_tokens: u64,
    /// Tokens that the KV cache had to hold: for running requests, or for a prefix to last until it was used again.
    pub kv_tokens: u64,
    /// The prompt and reply of one request.
    pub request_tokens: u64,
    /// The prefix that one request shared with an earlier one.
    pub shared_tokens: u64,
}

impl Peaks {
    pub fn max(self, other: Self) -> Self {
        Self {
            batch: self.batch.max(other.batch),
            step_tokens: self.step_tokens.max(other.step_tokens),
            kv_tokens: self.kv_tokens.max(other.kv_tokens),
            request_tokens: self.request_tokens.max(other.request_tokens),
            shared_tokens: self.shared_tokens.max(other.shared_tokens),
        }
    }

    /// A phrase for each way in which these go beyond `seen`.
    pub fn beyond(&self, seen: &Self) -> Vec<String> {
        let sizes = [
            ("requests at once", self.batch, seen.batch),
            ("tokens in one step", self.step_tokens, seen.step_tokens),
            ("tokens in the KV cache", self.kv_tokens, seen.kv_tokens),
            ("tokens in one request", self.request_tokens, seen.request_tokens),
        ];
        let larger = sizes.into_iter().filter(|&(_, own, seen)| own as f64 > seen as f64 * MAX_FACTOR);
        let larger = larger.map(|(what, own, seen)| format!("up to {own} {what}, where the fit saw {seen}"));
        let shares = (self.shared_tokens > MAX_TEMPLATE_TOKENS && seen.shared_tokens <= MAX_TEMPLATE_TOKENS)
            .then(|| "prompts that share a prefix, where the fit saw none".to_owned());
        larger.chain(shares).collect()
    }
}
