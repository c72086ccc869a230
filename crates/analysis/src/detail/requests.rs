//! Single requests: the sampled timeline, and the rows of a small stage.

use record::{Nanos, Outcome, RequestRecord, excerpt};
use serde::Serialize;

use crate::Metric;
use crate::analyzer::row::Row;
use crate::analyzer::tally::{MAX_FINISH_REASON_CHARS, MAX_MESSAGE_CHARS};
use crate::spool::Spool;

/// A stage with more requests than this does not list them.
pub(crate) const MAX_REQUEST_ROWS: usize = 20;
const MAX_TIMELINE_ROWS: usize = 200;

pub(super) fn timeline(rows: &Spool<Row>, started: Nanos) -> Vec<TimelineRow> {
    let shown = rows.len().min(MAX_TIMELINE_ROWS);
    let seconds = |at: Nanos| (at - started).secs();
    let sampled = (0..shown).filter_map(|nth| rows.get(nth * rows.len() / shown));
    sampled
        .map(|row| TimelineRow {
            index: row.index,
            due_s: seconds(row.due),
            sent_s: row.sent.get().map(seconds),
            first_s: row.first_token().map(seconds),
            first_answer_s: row.answer.first.get().map(seconds),
            last_s: seconds(row.end),
            outcome: row.outcome.word(),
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
        outcome: row.outcome.word(),
        error: match &request.outcome {
            Outcome::Failed(failure) => Some(excerpt(&failure.message, MAX_MESSAGE_CHARS)),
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
        finish_reason: request
            .finish_reason
            .as_deref()
            .map(|reason| excerpt(reason, MAX_FINISH_REASON_CHARS)),
    }
}

/// One request's bar in the timeline. Times are seconds from the stage's start.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TimelineRow {
    pub index: u64,
    pub due_s: f64,
    pub sent_s: Option<f64>,
    pub first_s: Option<f64>,
    pub first_answer_s: Option<f64>,
    /// Its last token, or the moment that it failed or was cancelled.
    pub last_s: f64,
    /// `ok`, `cancelled` or an error kind.
    pub outcome: String,
}

/// One request in the chart of latency against length.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ScatterPoint {
    pub index: u64,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub ttft_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub is_slow: bool,
}

/// One request of a stage that is small enough to list them all.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct RequestRow {
    pub index: u64,
    /// From 1.
    pub turn: u32,
    /// `ok`, `cancelled` or an error kind.
    pub outcome: String,
    /// The server's words, for a request that failed.
    pub error: Option<String>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    /// Time that the server spent loading the model, which the other times leave out.
    pub model_load_ms: Option<f64>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub overall_tokens_per_s: Option<f64>,
    pub reasoning: PhaseRow,
    pub answer: PhaseRow,
    pub finish_reason: Option<String>,
}

/// The reasoning or the answer of one request.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PhaseRow {
    /// From the send to the phase's first token.
    pub first_token_ms: Option<f64>,
    pub duration_ms: Option<f64>,
    pub tokens: Option<u32>,
    pub tokens_per_s: Option<f64>,
    pub chars: u32,
}
