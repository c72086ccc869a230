//! What is kept of a request as a step of its session.

use record::{Nanos, Phase, RequestRecord, TokenSource};
use serde::{Deserialize, Serialize};

use crate::analyzer::reply_shape::{Delivery, ReplyShape};
use crate::analyzer::row::{OutcomeKind, Row};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Step {
    pub session: u64,
    pub turn: u32,
    pub turns: u32,
    /// The steps of the whole session that were never planned, before its first and after its last.
    pub missing_turns: u32,
    pub agent: u32,
    /// Of the steps that it waited for, the one that ended last. Until its session is put together, any of them.
    pub waited_for: Option<u32>,
    pub extends: Option<u32>,
    pub pause_cut: Nanos,
    pub outcome: OutcomeKind,
    pub due: Nanos,
    pub sent: Option<Nanos>,
    /// Its time in the server's queue, where the reply told it.
    pub queue: Option<Nanos>,
    /// When decoding began. `None` if the reply does not show that, as it was not streamed or was held back.
    pub first_token: Option<Nanos>,
    /// The last token of a successful stream; otherwise the same as `ended`.
    pub last_token: Nanos,
    /// The end of the reply, from which the next step's pause counts.
    pub ended: Nanos,
    pub planned_input: Option<u32>,
    pub planned_shared: Option<u32>,
    /// The server's own counts.
    pub input: Option<u32>,
    pub cached: Option<u32>,
}

impl Step {
    pub fn new(request: &RequestRecord, row: &Row, shape: &ReplyShape) -> Self {
        let plan = &request.plan;
        let phase = |phase| {
            let timing = request.server.as_ref().filter(|timing| timing.broken.is_empty())?;
            Some(Nanos::from_secs_f64(timing.phases_ms.get(&phase)? / 1e3).max(Nanos::ZERO))
        };
        let first_token = match (shape.delivery, row.first_token()) {
            (Delivery::Buffered | Delivery::HeldCalls, _) | (_, None) => {
                phase(Phase::Decode).map(|decode| row.end - decode)
            }
            (_, first_chunk) => first_chunk,
        };
        let first_token = first_token.filter(|&at| row.ok() && request.sent.is_some_and(|sent| sent <= at));
        // Ollama's queue is whatever remains of its total, so only what fits before the prefill counts.
        let queue = phase(Phase::Queue).zip(first_token.zip(request.sent)).map(|(queue, (first, sent))| {
            let room = first - sent - phase(Phase::Prefill).unwrap_or_default();
            (queue + phase(Phase::DecodeQueue).unwrap_or_default()).min(room).max(Nanos::ZERO)
        });
        let input = request.input_tokens.filter(|count| count.source == TokenSource::Usage);
        Self {
            session: plan.conversation,
            turn: plan.turn,
            turns: plan.turns,
            missing_turns: plan.shortening.skipped_turns.saturating_add(plan.shortening.dropped_turns),
            agent: plan.agent,
            waited_for: plan.waits_for.last().copied(),
            extends: plan.extends,
            pause_cut: plan.pause_cut,
            outcome: row.outcome,
            due: request.due,
            sent: request.sent,
            queue,
            first_token,
            last_token: row.end,
            ended: request.ended,
            planned_input: plan.input_tokens,
            planned_shared: plan.shared_tokens,
            input: input.map(|count| count.tokens),
            cached: request.cached_tokens,
        }
    }

    pub fn ok(&self) -> bool {
        self.outcome == OutcomeKind::Ok
    }

    /// From the send to the first token, without any time that is known to be spent in a queue.
    pub fn prefill(&self) -> Option<Nanos> {
        Some(self.first_token? - self.sent? - self.queue.unwrap_or_default())
    }
}
