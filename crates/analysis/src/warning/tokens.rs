//! Warnings that the server did other work than was planned: less of it, or some from its cache.

use record::{Outcome, RequestRecord, TokenSource};

use super::{Evidence, Warning, WarningCode};
use crate::analyzer::tally::Share;
use crate::wording::{number, percent};

/// What two counts of one prompt may differ by, however short it is.
const SLACK_TOKENS: u32 = 16;
/// The most that is put down to a chat template of unknown size.
const USUAL_TEMPLATE_TOKENS: u32 = 48;
/// A prompt has shrunk if the server counts less than this share of it: where its size was set, where it was
/// guessed from a user's text, and where it also ends at the context limit.
const SHRUNK_SIZED: f64 = 0.85;
const SHRUNK_GUESSED: f64 = 0.55;
const SHRUNK_AT_LIMIT: f64 = 0.98;

/// More of the prompt tokens than this may not come from a cache unplanned.
pub(crate) const MAX_UNPLANNED_CACHE_SHARE: f64 = 0.05;

/// Prompts that came back smaller than planned, and the worst as `(tokens lost, planned, reported)`.
#[derive(Debug, Clone, Copy, Default)]
struct Shrunk {
    count: u64,
    worst: (u32, u32, u32),
}

impl Shrunk {
    fn add(&mut self, planned: u32, reported: u32, share: f64) {
        if f64::from(reported) + f64::from(SLACK_TOKENS) < f64::from(planned) * share {
            self.count += 1;
            self.worst = self.worst.max((planned - reported, planned, reported));
        }
    }
}

/// Plans set against the server's counts, summed as requests come.
#[derive(Debug, Default)]
pub(crate) struct TokenChecks {
    short: Share,
    short_tokens: Share,
    long: Share,
    long_tokens: Share,
    repeated: u64,
    shrunk_sized: Shrunk,
    shrunk_guessed: Shrunk,
    /// Among the prompts of the largest size that the server reported.
    shrunk_largest: Shrunk,
    largest_input: u32,
    /// Cached tokens beyond the plan and the part of the prompt that we did not write, of all input tokens.
    unplanned: Share,
    unplanned_requests: u64,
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
        let short = !whole && f64::from(got.tokens) + 1.0 < f64::from(asked) * 0.9;
        self.short.add(short, 1u8);
        if short {
            self.short_tokens.add(got.tokens, asked);
        }
        let asked = asked.saturating_mul(request.choices.unwrap_or(1));
        let long = f64::from(got.tokens) > f64::from(asked) * 1.1 + 2.0;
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
            (self.largest_input, self.shrunk_largest) = (reported.tokens, Shrunk::default());
        }
        if reported.tokens == self.largest_input {
            self.shrunk_largest.add(planned, reported.tokens, SHRUNK_AT_LIMIT);
        }
        // A later turn's plan counts earlier answers, whose reasoning a template may drop.
        if request.plan.turn == 0 {
            self.shrunk_sized.add(planned, reported.tokens, SHRUNK_SIZED);
        }
        if planned >= 256 {
            self.shrunk_guessed.add(planned, reported.tokens, SHRUNK_GUESSED);
        }
    }

    fn add_cache(&mut self, request: &RequestRecord) {
        let (plan, Some(input)) = (&request.plan, request.input_tokens) else { return };
        let Some(shared) = plan.shared_tokens.filter(|_| !plan.repeated && plan.turn == 0) else {
            return self.cacheable.add(input.tokens, input.tokens);
        };
        let template =
            plan.input_tokens.map_or(USUAL_TEMPLATE_TOKENS, |own| input.tokens.saturating_sub(own));
        // Sizes without a tokenizer are good to a tenth, and that error passes into the template's.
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

pub(super) fn short_outputs(Evidence { fold, .. }: &Evidence) -> Option<Warning> {
    let TokenChecks { short, short_tokens, .. } = fold.token_checks;
    short.exceeds(0.1).then(|| {
        let [got, asked] = [short_tokens.part, short_tokens.whole].map(|sum| number(sum as f64 / short.part as f64));
        Warning::new(
            WarningCode::ShortOutputs,
            format!(
                "{} of {} replies ended early, with {got} of {asked} tokens on average, so the load was lighter \
                 than planned.",
                short.part, short.whole
            ),
            "The server ends a reply where the model does. Ask for fewer --output-tokens, use prompts that call \
             for long answers, or compare only runs with like output lengths.",
        )
    })
}

pub(super) fn long_outputs(Evidence { fold, .. }: &Evidence) -> Option<Warning> {
    let TokenChecks { long, long_tokens, .. } = fold.token_checks;
    let [got, asked] = [long_tokens.part, long_tokens.whole].map(|sum| number(sum as f64 / long.part as f64));
    (long.part > 0).then(|| {
        Warning::new(
            WarningCode::LongOutputs,
            format!(
                "{} of {} replies went past their cap, with {got} tokens for {asked} on average, so the load was \
                 heavier than planned.",
                long.part, long.whole
            ),
            "The server ignores the cap, or leaves reasoning out of it. Give the cap under the name that it takes \
             with --extra-body, such as max_completion_tokens, or add --think off.",
        )
        .note_unless(long.exceeds(0.1))
    })
}

pub(super) fn prompt_truncated(Evidence { stage, fold, info, .. }: &Evidence) -> Option<Warning> {
    let checks = &fold.token_checks;
    let model = info.target.models.iter().find(|model| model.id == stage.model);
    let largest = u64::from(checks.largest_input);
    let at_limit =
        model.and_then(|model| model.context_tokens).is_some_and(|limit| largest.abs_diff(limit) <= 8);
    let sized = stage.load.input_tokens.is_some() || info.tokenizer.is_some();
    let candidates = [
        sized.then_some(checks.shrunk_sized),
        Some(checks.shrunk_guessed),
        at_limit.then_some(checks.shrunk_largest),
    ];
    let shrunk = candidates.into_iter().flatten().max_by_key(|shrunk| shrunk.count)?;
    let (_, planned, reported) = shrunk.worst;
    (shrunk.count > 0).then(|| {
        Warning::new(
            WarningCode::PromptTruncated,
            format!(
                "The server counted fewer tokens than were sent in {} of {} prompts, at worst {reported} of about \
                 {planned}. It seems to have cut them.",
                shrunk.count, stage.requests.ok
            ),
            "Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx), or send shorter prompts.",
        )
    })
}

pub(super) fn cached_beyond_plan(Evidence { stage, fold, .. }: &Evidence) -> Option<Warning> {
    let share = fold.token_checks.unplanned.get().filter(|&share| share > MAX_UNPLANNED_CACHE_SHARE)?;
    Some(unplanned_cache_hits(format!(
        "The server took {} more of the prompt tokens from its cache than the workload shares, in {} of {} requests.",
        percent(share),
        fold.token_checks.unplanned_requests,
        stage.requests.ok
    )))
}

pub(crate) fn unplanned_cache_hits(evidence: String) -> Warning {
    Warning::new(
        WarningCode::UnplannedCacheHits,
        evidence + " TTFT is lower than for new prompts.",
        "Leave out --salt so that each run sends new prompts, add --cold to a dataset, or clear the server's cache.",
    )
}

pub(super) fn repeated_prompts(Evidence { stage, fold, .. }: &Evidence) -> Option<Warning> {
    let repeated = Some(fold.token_checks.repeated).filter(|&count| count > 0)?;
    let may_be_cached = stage.prefix_hit_rate.reported.is_none_or(|share| share > MAX_UNPLANNED_CACHE_SHARE);
    Some(Warning::new(
        WarningCode::RepeatedPrompts,
        format!(
            "{repeated} of {} prompts had been sent before, so a prefix cache may have lowered their TTFT.",
            stage.requests.planned
        ),
        "Add --cold to make each prompt new, or use a workload with more prompts.",
    )
    .note_unless(repeated * 10 > stage.requests.planned && may_be_cached))
}

pub(super) fn estimated(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let count = stage.token_sources.output.get(&TokenSource::Chunks)?;
    Some(Warning::new(
        WarningCode::EstimatedTokens,
        format!(
            "{count} of {} replies came without a token count, so each chunk counts as one token. If chunks hold \
             more, throughput is too low and TPOT too high.",
            stage.requests.ok
        ),
        "Pass --tokenizer with the model's tokenizer, or have the server report usage.",
    )
    .note_unless(count * 10 > stage.requests.ok))
}
