//! Warnings that the replies were of another kind than was asked for, or than the figures assume.

use record::ErrorKind;

use super::{Evidence, Warning, WarningCode};
use crate::Metric;
use crate::analyzer::row::OutcomeKind;

/// The finish reasons of a reply that ended normally, as the APIs spell them.
const USUAL_FINISHES: [&str; 17] = [
    "complete",
    "completed",
    "end_turn",
    "eos",
    "eos_token",
    "function_call",
    "incomplete",
    "length",
    "max_output_tokens",
    "max_tokens",
    "model_length",
    "normal",
    "stop",
    "stop_sequence",
    "tool_call",
    "tool_calls",
    "tool_use",
];
/// Up to this share of unusual replies barely moves a median, and is only a note.
const MAX_NOTE_SHARE: f64 = 0.1;
/// A model that is told not to think may still open and close its tags, with a blank line after each.
const EMPTY_THINK_BLOCK_TOKENS: u32 = 4;

fn matters(count: u64, of: u64) -> bool {
    count as f64 > MAX_NOTE_SHARE * of as f64
}

pub(super) fn unusual_finishes(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let is_usual = |reason: &str| USUAL_FINISHES.iter().any(|usual| usual.eq_ignore_ascii_case(reason));
    let unusual: Vec<_> = stage.finish_reasons.iter().filter(|(reason, _)| !is_usual(reason)).collect();
    let count: u64 = unusual.iter().map(|(_, count)| **count).sum();
    let listed: Vec<_> = unusual.iter().map(|(reason, count)| format!("{reason} ({count})")).collect();
    (count > 0).then(|| {
        Warning::new(
            WarningCode::UnusualFinishes,
            format!(
                "{count} of {} replies count as successes but ended with {}.",
                stage.requests.ok,
                listed.join(", ")
            ),
            "A filter or a refusal cuts a reply short. Random text often trips one, so try real prompts with \
             --workload.",
        )
        .note_unless(matters(count, stage.requests.ok))
    })
}

pub(super) fn thinking_unchanged(
    evidence @ Evidence { stage, accumulator, .. }: &Evidence,
) -> Option<Warning> {
    let (wanted, ok) = (evidence.preflight()?.thinking?, stage.requests.ok);
    let has_reasoning = |tokens: f64| tokens > f64::from(EMPTY_THINK_BLOCK_TOKENS);
    let reasoned = accumulator.rows.iter().filter_map(|row| row.value(Metric::ReasoningTokens));
    let (any, reasoned) =
        (reasoned.clone().count(), reasoned.filter(|&tokens| has_reasoning(tokens)).count() as u64);
    let message = match wanted {
        false if matters(reasoned, ok) => {
            format!("{reasoned} of {ok} replies held reasoning in spite of --think off.")
        }
        true if any == 0 && ok > 0 => {
            format!("None of the {ok} replies showed any reasoning in spite of --think.")
        }
        _ => return None,
    };
    let remedy =
        "The model or its chat template ignores the setting. Pass the model's own switch with --extra-body.";
    Some(Warning::new(WarningCode::ThinkingUnchanged, message, remedy))
}

pub(super) fn unstreamed_tokens(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let count = Some(accumulator.tally.with_unstreamed_tokens).filter(|&count| count > 0)?;
    let warning = Warning::new(
        WarningCode::UnstreamedTokens,
        format!(
            "{count} of {} replies have no TPOT, as the server counted more tokens than their text can hold.",
            stage.requests.ok
        ),
        "It may hide reasoning without counting it apart, or make special tokens after the model has finished. \
         Try --think off, or --no-ignore-eos.",
    );
    Some(warning.note_unless(matters(count, stage.requests.ok)))
}

pub(super) fn several_choices(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let count = Some(accumulator.tally.with_several_choices).filter(|&count| count > 0)?;
    Some(Warning::note(
        WarningCode::SeveralChoices,
        format!(
            "{count} of {} replies held several choices. Their tokens all count, but they have no TPOT or ITL.",
            stage.requests.ok
        ),
        "Leave `n` out of --extra-body to measure the pace of one answer.",
    ))
}

/// With `ignore_eos` a model goes on past its natural end, and may write text that breaks the server's parsers.
pub(super) fn failed_past_eos(evidence: &Evidence) -> Option<Warning> {
    evidence.preflight()?.fields.iter().find(|field| *field == "ignore_eos")?;
    let broke = |kind| matches!(kind, ErrorKind::StreamError | ErrorKind::Incomplete | ErrorKind::Malformed);
    let in_mid_stream = evidence.accumulator.rows.iter().filter(|row| row.chunks > 0);
    let count =
        in_mid_stream.filter(|row| matches!(row.outcome, OutcomeKind::Failed(kind) if broke(kind))).count();
    let remedy = "Try --no-ignore-eos: some servers fail when a model is made to go on past its own end.";
    let message =
        format!("{count} of {} replies failed in mid-stream. {remedy}", evidence.stage.requests.planned);
    (count > 0).then(|| Warning::note(WarningCode::FailedPastEos, message, remedy))
}
