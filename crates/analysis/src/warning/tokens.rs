//! Warnings that the server did other work than was planned: less of it, or some from its cache.

use record::{Api, TokenSource};

use super::{Evidence, Warning, WarningCode};
use crate::analyzer::token_checks::{MAX_UNPLANNED_CACHE_SHARE, TokenChecks, Truncation};
use crate::wording::{number, percent};

/// A cause is a warning once it affects more than one request in this many.
const AFFECTED_ONE_IN: u64 = 10;
const MAX_AFFECTED_SHARE: f64 = 1.0 / AFFECTED_ONE_IN as f64;
/// A prompt within this many tokens of the context length may have been cut to fit it.
const CONTEXT_LIMIT_SLACK_TOKENS: u64 = 8;

pub(super) fn short_outputs(Evidence { accumulator, .. }: &Evidence) -> Option<Warning> {
    let TokenChecks { short, short_tokens, .. } = accumulator.token_checks;
    short.exceeds(MAX_AFFECTED_SHARE).then(|| {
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

pub(super) fn long_outputs(Evidence { accumulator, .. }: &Evidence) -> Option<Warning> {
    let TokenChecks { long, long_tokens, .. } = accumulator.token_checks;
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
        .note_unless(long.exceeds(MAX_AFFECTED_SHARE))
    })
}

pub(super) fn tools_not_in_prompt(evidence: &Evidence) -> Option<Warning> {
    let findings = evidence.preflight().filter(|findings| findings.tools_not_in_prompt)?;
    Some(Warning::new(
        WarningCode::ToolsNotInPrompt,
        format!(
            "The tool definitions added only {} tokens to a preflight request, so the model does not see them, and \
             prompts were shorter than planned.",
            findings.tool_tokens?
        ),
        if findings.tool_calls_forbidden {
            "Start the server with a tool parser, and with a chat template that has tools."
        } else {
            "Give the server a chat template that has tools. Some servers also leave them out if tool_choice is none."
        },
    ))
}

pub(super) fn prompt_truncated(Evidence { stage, accumulator, info, .. }: &Evidence) -> Option<Warning> {
    let checks = &accumulator.token_checks;
    let model = info.target.models.iter().find(|model| model.id == stage.model);
    let largest = u64::from(checks.largest_input);
    let at_limit = model
        .and_then(|model| model.context_tokens)
        .is_some_and(|limit| largest.abs_diff(limit) <= CONTEXT_LIMIT_SLACK_TOKENS);
    let sized = stage.load.input_tokens.is_some() || info.tokenizer.is_some();
    let candidates = [
        sized.then_some(checks.truncated_if_exact),
        Some(checks.truncated_if_guessed),
        at_limit.then_some(checks.truncated_largest),
    ];
    let truncated = candidates.into_iter().flatten().max_by_key(|truncated| truncated.count)?;
    let Truncation { planned, reported, .. } = truncated.worst;
    (truncated.count > 0).then(|| {
        Warning::new(
            WarningCode::PromptTruncated,
            format!(
                "The server counted fewer tokens than were sent in {} of {} prompts, at worst {reported} of about \
                 {planned}. It seems to have cut them.",
                truncated.count, stage.requests.ok
            ),
            "Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx), or send shorter prompts.",
        )
    })
}

pub(super) fn cached_beyond_plan(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let share =
        accumulator.token_checks.unplanned.get().filter(|&share| share > MAX_UNPLANNED_CACHE_SHARE)?;
    Some(unplanned_cache_hits(format!(
        "The server took {} more of the prompt tokens from its cache than the workload shares, in {} of {} requests.",
        percent(share),
        accumulator.token_checks.unplanned_requests,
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

pub(super) fn repeated_prompts(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let repeated = Some(accumulator.token_checks.repeated).filter(|&count| count > 0)?;
    let may_be_cached = stage.prefix_hit_rate.reported.is_none_or(|share| share > MAX_UNPLANNED_CACHE_SHARE);
    let (what, effect) = match stage.api {
        Some(Api::Transcription) => ("recording", "a cache may have lowered their latency"),
        _ => ("prompt", "a prefix cache may have lowered their TTFT"),
    };
    Some(
        Warning::new(
            WarningCode::RepeatedPrompts,
            format!("{repeated} of {} {what}s had been sent before, so {effect}.", stage.requests.planned),
            format!("Add --cold to make each {what} new, or use a workload with more {what}s."),
        )
        .note_unless(repeated * AFFECTED_ONE_IN > stage.requests.planned && may_be_cached),
    )
}

pub(super) fn estimated_tokens(Evidence { stage, info, .. }: &Evidence) -> Option<Warning> {
    let count = stage.token_sources.output.get(&TokenSource::Chunks)?;
    Some(Warning::new(
        WarningCode::EstimatedTokens,
        format!(
            "{count} of {} replies came without a token count, so each chunk counts as one token. If chunks hold \
             more, throughput is too low and TPOT too high.",
            stage.requests.ok
        ),
        match info.tokenizer {
            None => "Pass --tokenizer with the model's tokenizer, or have the server report usage.",
            Some(_) => {
                "The tokenizer did not count these, as when it falls behind or the run is cut short. Have the server \
                 report usage, or lower the load."
            }
        },
    )
    .note_unless(count * AFFECTED_ONE_IN > stage.requests.ok))
}
