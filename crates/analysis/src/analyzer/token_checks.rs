//! Compares each request's planned token counts with those that the server reported.

use record::{Outcome, RequestRecord, TokenSource};

use super::tally::Share;

/// Two counts of one prompt may differ by this much, however short it is.
const SLACK_TOKENS: u32 = 16;

/// The size assumed for a chat template, where it cannot be measured.
const USUAL_TEMPLATE_TOKENS: u32 = 48;

/// A prompt was truncated if the server counts less than this share of its planned size.
const MIN_KEPT_SHARE: f64 = 0.85;

/// The same where the planned size is only a guess from the user's text.
const MIN_KEPT_SHARE_OF_GUESS: f64 = 0.55;

/// The same where the server's count is also at its context length.
const MIN_KEPT_SHARE_AT_LIMIT: f64 = 0.98;

/// The share of prompt tokens that may come from a cache unplanned without a warning.
pub(crate) const MAX_UNPLANNED_CACHE_SHARE: f64 = 0.05;
/// The guessed size of a shorter prompt is too rough to check.
const MIN_GUESSED_TOKENS: u32 = 256;
/// A reply is short if even one more token would leave it below this share of the requested length.
const SHORT_OUTPUT_SHARE: f64 = 0.9;
/// A reply is long if it exceeds this many times the requested length, plus `LONG_OUTPUT_SLACK_TOKENS`.
const LONG_OUTPUT_FACTOR: f64 = 1.1;
const LONG_OUTPUT_SLACK_TOKENS: f64 = 2.0;

/// The prompts that the server counted as much smaller than planned.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TruncatedPrompts {
    pub count: u64,
    pub worst: Truncation,
}

/// The token counts of one truncated prompt. They are ordered by the tokens lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Truncation {
    lost: u32,
    pub planned: u32,
    pub reported: u32,
}

impl TruncatedPrompts {
    fn add(&mut self, planned: u32, reported: u32, share: f64) {
        if f64::from(reported) + f64::from(SLACK_TOKENS) < f64::from(planned) * share {
            self.count += 1;
            self.worst = self.worst.max(Truncation { lost: planned - reported, planned, reported });
        }
    }
}

/// Differences between planned and reported token counts, summed over a stage's requests.
#[derive(Debug, Default)]
pub(crate) struct TokenChecks {
    /// Replies that were shorter than requested, of all that had a requested length.
    pub short: Share,
    /// The tokens of those replies, of the tokens requested for them.
    pub short_tokens: Share,
    /// The same two for replies that were longer than requested.
    pub long: Share,
    pub long_tokens: Share,
    /// Prompts that had been sent before.
    pub repeated: u64,
    /// Truncations if the planned sizes are exact, and if they are guesses. The warning knows which applies.
    pub truncated_if_exact: TruncatedPrompts,
    pub truncated_if_guessed: TruncatedPrompts,
    /// Among the prompts of the largest size that the server reported.
    pub truncated_largest: TruncatedPrompts,
    pub largest_input: u32,
    /// Cached tokens that neither the planned shared prefix nor the chat template explains, of all input tokens.
    pub unplanned: Share,
    pub unplanned_requests: u64,
    /// The most that the plan lets a cache supply, of all input tokens.
    cacheable: Share,
}

impl TokenChecks {
    pub fn add(&mut self, request: &RequestRecord) {
        self.repeated += u64::from(request.plan.repeated);
        if request.outcome == Outcome::Ok {
            self.add_output(request);
            self.add_input(request);
            self.add_cache(request);
        }
    }

    fn add_output(&mut self, request: &RequestRecord) {
        let (Some(asked), Some(got)) = (request.plan.output_tokens, request.output_tokens) else { return };
        // A reply that hit its cap is whole, even if our own count of it is lower.
        let capped =
            matches!(request.finish_reason.as_deref(), Some("length" | "max_tokens" | "max_output_tokens"));
        let whole = capped && got.source != TokenSource::Usage;
        let short = !whole && f64::from(got.tokens) + 1.0 < f64::from(asked) * SHORT_OUTPUT_SHARE;
        self.short.add(short, 1u8);
        if short {
            self.short_tokens.add(got.tokens, asked);
        }
        let asked = asked.saturating_mul(request.choices.unwrap_or(1));
        let long = f64::from(got.tokens) > f64::from(asked) * LONG_OUTPUT_FACTOR + LONG_OUTPUT_SLACK_TOKENS;
        self.long.add(long, 1u8);
        if long {
            self.long_tokens.add(got.tokens, asked);
        }
    }

    fn add_input(&mut self, request: &RequestRecord) {
        let reported =
            request.input_tokens.filter(|count| count.source == TokenSource::Usage && count.tokens > 0);
        let (Some(planned), Some(reported)) = (request.plan.input_tokens, reported) else { return };
        if reported.tokens > self.largest_input {
            (self.largest_input, self.truncated_largest) = (reported.tokens, TruncatedPrompts::default());
        }
        if reported.tokens == self.largest_input {
            self.truncated_largest.add(planned, reported.tokens, MIN_KEPT_SHARE_AT_LIMIT);
        }
        // A later turn's plan counts earlier answers, whose reasoning a template may drop.
        if request.plan.turn == 0 {
            self.truncated_if_exact.add(planned, reported.tokens, MIN_KEPT_SHARE);
        }
        if planned >= MIN_GUESSED_TOKENS {
            self.truncated_if_guessed.add(planned, reported.tokens, MIN_KEPT_SHARE_OF_GUESS);
        }
    }

    fn add_cache(&mut self, request: &RequestRecord) {
        let (plan, Some(input)) = (&request.plan, request.input_tokens) else { return };
        let Some(shared) = plan.shared_tokens.filter(|_| !plan.repeated && plan.turn == 0) else {
            return self.cacheable.add(input.tokens, input.tokens);
        };
        let template =
            plan.input_tokens.map_or(USUAL_TEMPLATE_TOKENS, |own| input.tokens.saturating_sub(own));
        // Sizes estimated without a tokenizer can be 10% off, and so then is the template's size, which comes from
        // them.
        let margin = plan.input_tokens.map_or(0, |own| (own / 10).min(USUAL_TEMPLATE_TOKENS)) + shared / 10;
        let expected = [shared, template, margin, SLACK_TOKENS].into_iter().fold(0, u32::saturating_add);
        self.cacheable.add(expected.min(input.tokens), input.tokens);
        let Some(cached) = request.cached_tokens else { return };
        let beyond = if cached > expected { cached - shared - template } else { 0 };
        self.unplanned.add(beyond, input.tokens);
        self.unplanned_requests += u64::from(beyond > 0);
    }

    /// The most of the prompt tokens that may come from a cache, unless the replies themselves have shown more.
    pub fn expected_cache_share(&self) -> Option<f64> {
        self.cacheable.get().filter(|_| !self.unplanned.exceeds(MAX_UNPLANNED_CACHE_SHARE))
    }
}
