//! Single requests: the sampled timeline, and the rows of a small stage.

use record::{Nanos, Outcome, RequestRecord, excerpt};

use super::{PhaseRow, RequestRow, TimelineRow};
use crate::Metric;
use crate::analyzer::row::Row;

pub(crate) const MOST_REQUEST_ROWS: usize = 20;
const MOST_TIMELINE_ROWS: usize = 200;

pub(super) fn timeline(rows: &[Row], started: Nanos) -> Vec<TimelineRow> {
    let shown = rows.len().min(MOST_TIMELINE_ROWS);
    let seconds = |at: Nanos| (at - started).secs();
    let sampled = (0..shown).map(|place| &rows[place * rows.len() / shown]);
    sampled
        .map(|row| TimelineRow {
            index: row.index,
            due_s: seconds(row.due),
            sent_s: row.sent.get().map(seconds),
            first_s: row.first_token().map(seconds),
            first_answer_s: row.answer.first.get().map(seconds),
            last_s: seconds(row.end),
            outcome: row.fate.word(),
        })
        .collect()
}

pub(crate) fn request_row(row: &Row, request: &RequestRecord) -> RequestRow {
    let phase = |[first, time, tokens, rate]: [Metric; 4], chars| PhaseRow {
        first_token_ms: row.value(first),
        duration_ms: row.value(time),
        tokens: row.value(tokens).map(|tokens| tokens as u32),
        tokens_per_s: row.value(rate),
        chars,
    };
    let reasoning =
        [Metric::ReasoningTtft, Metric::ReasoningTime, Metric::ReasoningTokens, Metric::ReasoningRate];
    let answer = [Metric::Ttfo, Metric::AnswerTime, Metric::AnswerTokens, Metric::AnswerRate];
    RequestRow {
        index: row.index,
        turn: request.plan.turn.saturating_add(1),
        outcome: row.fate.word(),
        error: match &request.outcome {
            Outcome::Failed(failure) => Some(excerpt(&failure.message, 500)),
            Outcome::Ok | Outcome::Cancelled => None,
        },
        ttft_ms: row.value(Metric::Ttft),
        tpot_ms: row.value(Metric::Tpot),
        e2e_ms: row.value(Metric::E2e),
        model_load_ms: row.model_load.ms(),
        input_tokens: row.input_tokens.get(),
        cached_tokens: row.cached_tokens.get(),
        output_tokens: row.output_tokens.get(),
        overall_tokens_per_s: row.value(Metric::OverallRate),
        reasoning: phase(reasoning, request.reasoning_chars),
        answer: phase(answer, request.answer_chars),
        finish_reason: request.finish_reason.as_deref().map(|reason| excerpt(reason, 64)),
    }
}
