//! What some work cost, from the prices that the user gave.

use record::Prices;

use crate::StageSummary;
use crate::summary::Cost;

/// Successful requests, their tokens, and the time that they took. `None` is what was not measured.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    pub requests: u64,
    pub input_tokens: Option<u64>,
    /// The part of the input that the server had cached.
    pub cached_tokens: u64,
    pub output_tokens: Option<u64>,
    pub seconds: Option<f64>,
}

impl Work {
    pub fn of(stage: &StageSummary) -> Self {
        let cached_tokens = stage.cached_tokens.map_or(0.0, |cached| cached.mean * cached.count as f64);
        Self {
            requests: stage.requests.ok,
            input_tokens: stage.total_input_tokens,
            cached_tokens: (cached_tokens.round() as u64).min(stage.total_input_tokens.unwrap_or(0)),
            output_tokens: stage.total_output_tokens,
            seconds: stage.duration_s,
        }
    }

    /// `None` without a price, or where something that has a price was not measured.
    pub fn cost(self, prices: Prices) -> Option<Cost> {
        let millions = |tokens: Option<u64>| tokens.map(|tokens| tokens as f64 / 1e6);
        let (input, output) = (millions(self.input_tokens), millions(self.output_tokens));
        let cached = prices.per_million_cached_tokens.and(millions(Some(self.cached_tokens))).unwrap_or(0.0);
        let priced = [
            (prices.per_hour, self.seconds.map(|seconds| seconds / 3600.0)),
            (prices.per_million_input_tokens, input.map(|input| input - cached)),
            (prices.per_million_cached_tokens, Some(cached)),
            (prices.per_million_output_tokens, output),
        ];
        let mut total = None;
        for (price, amount) in priced {
            if let Some(price) = price {
                *total.get_or_insert(0.0) += price * amount?;
            }
        }
        let total = total?;
        let per = |amount: Option<f64>| amount.filter(|&amount| amount > 0.0).map(|amount| total / amount);
        Some(Cost {
            total,
            per_thousand_requests: per(Some(self.requests as f64 / 1e3)),
            per_million_output_tokens: per(output),
            per_million_tokens: per(input.map(|input| input + output.unwrap_or(0.0))),
        })
    }
}
