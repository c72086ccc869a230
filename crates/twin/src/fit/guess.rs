//! Rough figures, read straight from the records, from which the search starts.

use record::TimedRequest;

use super::parts::{Part, quantile};
use crate::model::StepTimes;

/// A time that the records say little about starts at this share of a step.
const MINOR_SHARE: f64 = 0.2;
/// The quickest requests waited least for others.
const QUICK_SHARE: f64 = 0.05;

/// The most that was decoding at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Ceilings {
    pub batch: u64,
    /// A prefix that several share counts once.
    pub kv_tokens: u64,
}

pub(super) fn ceilings(parts: &[&Part]) -> Ceilings {
    let mut most = Ceilings::default();
    for part in parts {
        for at_ms in part.requests().flat_map(|request| [request.first_ms, request.last_ms - 1.0]) {
            let (mut batch, mut own_tokens, mut prefix) = (0, 0.0, 0);
            for other in part.load.iter().filter(|other| (other.first_ms..other.last_ms).contains(&at_ms)) {
                let shared = if other.continues { 0 } else { other.shared_tokens.min(other.input_tokens) };
                let generated = f64::from(other.output_tokens) * (at_ms - other.first_ms)
                    / (other.last_ms - other.first_ms);
                (batch, prefix) = (batch + 1, prefix.max(shared));
                own_tokens += f64::from(other.input_tokens - shared) + generated;
            }
            most.batch = most.batch.max(batch);
            most.kv_tokens = most.kv_tokens.max(own_tokens as u64 + u64::from(prefix));
        }
    }
    most
}

pub(super) fn step_times(parts: &[&Part], overlap: bool) -> StepTimes {
    let (requests, most) = (|| parts.iter().flat_map(|part| part.requests()), ceilings(parts));
    let wait_ms = |request: &TimedRequest| request.first_ms - request.sent_ms;
    let tpots = requests()
        .filter(|it| it.output_tokens > 1)
        .map(|it| (it.last_ms - it.first_ms) / f64::from(it.output_tokens - 1));
    let base_ms =
        quantile(tpots, QUICK_SHARE).or(quantile(requests().map(wait_ms), 0.0)).unwrap_or(0.0).max(0.01);
    let uncached = |it: &TimedRequest| {
        it.input_tokens.saturating_sub(it.cached_tokens.unwrap_or(it.shared_tokens)).max(1)
    };
    let per_token =
        requests().map(|it| (wait_ms(it) - base_ms).max(wait_ms(it) / 2.0) / f64::from(uncached(it)));
    let token_ms = quantile(per_token, QUICK_SHARE / 2.0).unwrap_or(0.0).max(1e-6);
    let longest = requests().map(|it| it.input_tokens).max().unwrap_or(1).max(1);
    StepTimes {
        base_ms,
        token_ms,
        overlap,
        decode_ms: MINOR_SHARE * base_ms / most.batch.max(16) as f64,
        context_token_ms: MINOR_SHARE * base_ms / most.kv_tokens.max(10_000) as f64,
        attention_pair_ms: MINOR_SHARE * token_ms / f64::from(longest.max(2000)),
        overhead_ms: MINOR_SHARE * base_ms,
        intake_ms: MINOR_SHARE * MINOR_SHARE * base_ms,
    }
}
