//! Adds up the requests and tokens of a stage, without generating its text.

use record::Nanos;

use super::{Plan, PlannedSession};
use crate::{StageSettings, Workload};

/// The totals of a longer stage are extrapolated from this many sessions, or from one pass over a longer file.
/// Fewer are summed if they reach [`Plan::max_sampled_prompts`].
const MAX_SUMMED_SESSIONS: u64 = 1_000_000;

/// What a stage asks for, over all shards, if every reply reaches its cap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub conversations: u64,
    pub requests: u64,
    /// With the history that later turns carry, and without the chat template.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The input tokens that are planned to have been sent before.
    pub shared_tokens: u64,
    /// When the last conversation is due; `None` in a closed loop.
    pub span: Option<Nanos>,
}

impl Totals {
    pub(crate) fn add(&mut self, planned: &PlannedSession) {
        self.conversations += 1;
        self.span = planned.due;
        for turn in planned.sent_turns() {
            self.requests += 1;
            self.input_tokens += u64::from(turn.history) + u64::from(turn.tokens());
            self.output_tokens += u64::from(turn.output.unwrap_or(0));
            self.shared_tokens += u64::from(turn.shared.unwrap_or(0));
        }
    }

    /// Multiplies the counts, but not the span.
    fn scaled(self, factor: f64) -> Self {
        let scale = |count: u64| (count as f64 * factor).round() as u64;
        Self {
            conversations: scale(self.conversations),
            requests: scale(self.requests),
            input_tokens: scale(self.input_tokens),
            output_tokens: scale(self.output_tokens),
            shared_tokens: scale(self.shared_tokens),
            span: self.span,
        }
    }
}

impl Workload {
    /// The totals of a stage; `None` for a closed loop that only a deadline ends, or a stage with no end.
    pub fn totals(&self, settings: &StageSettings) -> Option<Totals> {
        Some(Plan::new(self, settings.clone())).filter(Plan::is_finite).map(Plan::totals)
    }
}

impl Plan {
    fn totals(mut self) -> Totals {
        // `max_skips` is above the files' row count, so one whole pass over them is always summed.
        let limit = MAX_SUMMED_SESSIONS.max(self.max_skips as u64);
        let (mut totals, mut prompts) = (Totals::default(), 0);
        while self.single_pass || (totals.conversations <= limit && prompts <= self.max_sampled_prompts) {
            let Some(planned) = self.next() else { return totals };
            totals.add(&planned);
            prompts += planned.prompt_count();
        }
        let by_count = self.settings.requests.map(|requests| requests as f64 / totals.requests as f64);
        let summed = totals.conversations as f64;
        let wanted = by_count.map_or(limit, |factor| limit.min((factor * summed).round() as u64));
        let (arrived, span, has_ended) = self.follow_arrivals(&totals, wanted);
        let by_time = self.settings.duration.zip(span).map(|(whole, span)| {
            arrived as f64 / summed * if has_ended { 1.0 } else { whole.secs() / span.secs() }
        });
        let factor = by_count.into_iter().chain(by_time).reduce(f64::min).unwrap_or(1.0);
        let span = span.map(|span| Nanos::from_secs_f64(span.secs() * factor * summed / arrived as f64));
        Totals { span, ..totals.scaled(factor) }
    }

    /// Draws the arrivals after those in `totals`, up to `wanted` in all. A few long sessions say little about the
    /// rate, and an arrival costs far less than a session.
    ///
    /// Returns how many sessions arrive, when the last one does, and whether the stage's duration ended them.
    fn follow_arrivals(&mut self, totals: &Totals, wanted: u64) -> (u64, Option<Nanos>, bool) {
        let (mut arrived, mut span) = (totals.conversations, totals.span);
        while let Some(arrivals) = self.arrivals.as_mut().filter(|_| arrived < wanted) {
            let due = arrivals.next_due();
            if self.settings.duration.is_some_and(|duration| due >= duration) {
                return (arrived, span, true);
            }
            (arrived, span) = (arrived + 1, Some(due));
        }
        (arrived, span, false)
    }
}
