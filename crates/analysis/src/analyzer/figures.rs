//! Figures for a part of a stage: a turn, a class, or the steady state.

use record::Nanos;

use super::row::{OutcomeKind, Row};
use crate::summary::{Figures, Requests, Steady};
use crate::{Metric, Stat};

/// With fewer successful requests in its window, a stage reports no steady state.
const MIN_STEADY_REQUESTS: u64 = 10;

/// Counts requests by outcome.
pub(super) fn count<'a>(rows: impl Iterator<Item = &'a Row>) -> Requests {
    let mut requests = Requests::default();
    for row in rows {
        requests.planned += 1;
        match row.outcome {
            OutcomeKind::Ok => requests.ok += 1,
            OutcomeKind::Failed(_) => requests.failed += 1,
            OutcomeKind::Cancelled => requests.cancelled += 1,
        }
    }
    requests
}

/// The sum of a count over the requests that have it.
pub(super) fn total<'a>(rows: impl Iterator<Item = &'a Row>, metric: Metric) -> Option<u64> {
    rows.filter_map(|row| row.value(metric)).map(|tokens| tokens as u64).reduce(u64::saturating_add)
}

pub(super) fn per_second(amount: Option<u64>, seconds: Option<f64>) -> Option<f64> {
    Some(amount? as f64 / seconds?)
}

/// The figures of `rows`, with their rates over `seconds`.
pub(super) fn figures<'a>(rows: impl Iterator<Item = &'a Row> + Clone, seconds: Option<f64>) -> Figures {
    let stat = |metric| Stat::of(rows.clone().filter_map(|row| row.value(metric)));
    let requests = count(rows.clone());
    Figures {
        requests,
        requests_per_s: per_second(Some(requests.ok), seconds),
        output_tokens_per_s: per_second(total(rows.clone(), Metric::OutputTokens), seconds),
        ttft_ms: stat(Metric::Ttft),
        ttfo_ms: stat(Metric::Ttfo),
        tpot_ms: stat(Metric::Tpot),
        e2e_ms: stat(Metric::E2e),
        input_tokens: stat(Metric::InputTokens),
        output_tokens: stat(Metric::OutputTokens),
        cached_tokens: stat(Metric::CachedTokens),
    }
}

/// The figures without ramp-up and drain. The window opens one typical request latency after the first send, when the
/// server is fully loaded, and closes when the last session starts.
pub(super) fn steady(rows: &[Row], started: Nanos, typical_e2e: Nanos) -> Option<Steady> {
    let session_starts = || rows.iter().filter(|row| row.turn == 0).filter_map(|row| row.sent.get());
    let (from, to) = (session_starts().min()? + typical_e2e, session_starts().max()?);
    // Choosing by send time, not by end, keeps slow requests in.
    let inside = |row: &&Row| row.sent.get().is_some_and(|sent| from <= sent && sent <= to - typical_e2e);
    let mut figures = figures(rows.iter().filter(inside), None);
    if figures.requests.ok < MIN_STEADY_REQUESTS || to <= from {
        return None;
    }
    // A request that crosses an edge of the window counts in proportion. Otherwise requests that all end together would
    // skew the rates.
    let rate = |amount: &dyn Fn(&Row) -> Option<(f64, Nanos)>| {
        let parts = rows.iter().filter(|row| row.ok()).filter_map(|row| {
            amount(row).map(|(amount, begin)| amount * share_within((begin, row.end), (from, to)))
        });
        parts.reduce(|sum, part| sum + part).map(|sum| sum / (to - from).secs())
    };
    figures.requests_per_s = rate(&|row| Some((1.0, row.sent.get()?)));
    figures.output_tokens_per_s =
        rate(&|row| Some((row.output_tokens.float()?, row.first_token().or(row.sent.get())?)));
    Some(Steady { from_s: (from - started).secs(), to_s: (to - started).secs(), figures })
}

/// The share of a span that lies in a window. A span of no length counts whole where it falls.
fn share_within((begin, end): (Nanos, Nanos), (from, to): (Nanos, Nanos)) -> f64 {
    if end <= begin {
        return f64::from(from < end && end <= to);
    }
    (end.min(to) - begin.max(from)).secs().max(0.0) / (end - begin).secs()
}
