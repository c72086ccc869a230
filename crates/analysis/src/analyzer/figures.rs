//! Figures for a part of a stage: a turn, a class, or the steady state.

use itertools::Itertools;
use record::{Nanos, StageRecord};

use super::row::{OutcomeKind, Row};
use crate::Metric;
use crate::spool::{Scratch, Sorted, Spool};
use crate::summary::{Figures, Requests, Steady};

/// With fewer successful requests in its window, a stage reports no steady state.
const MIN_STEADY_REQUESTS: u64 = 10;
/// Each group holds a block of each of its metrics in memory, so one pass over the rows takes only this many.
const GROUPS_PER_PASS: usize = 16;
/// The metrics of [`Figures`], in the order of its fields.
const METRICS: [Metric; 9] = [
    Metric::Ttft,
    Metric::Ttfo,
    Metric::Tpot,
    Metric::E2e,
    Metric::InputTokens,
    Metric::OutputTokens,
    Metric::CachedTokens,
    Metric::FirstAudio,
    Metric::Underrun,
];

/// Requests by outcome, and the tokens of those that have a count.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    pub requests: Requests,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

impl Totals {
    pub fn add(&mut self, row: &Row) {
        self.requests.planned += 1;
        match row.outcome {
            OutcomeKind::Ok => self.requests.ok += 1,
            OutcomeKind::Failed(_) => self.requests.failed += 1,
            OutcomeKind::Cancelled => self.requests.cancelled += 1,
        }
        for (total, metric) in
            [(&mut self.input_tokens, Metric::InputTokens), (&mut self.output_tokens, Metric::OutputTokens)]
        {
            if let Some(tokens) = row.value(metric) {
                *total = Some(total.unwrap_or(0).saturating_add(tokens as u64));
            }
        }
    }
}

pub(crate) fn per_second(amount: Option<u64>, seconds: Option<f64>) -> Option<f64> {
    Some(amount? as f64 / seconds?)
}

/// The requests of one part of a stage.
struct Group {
    totals: Totals,
    values: [Spool<f64>; METRICS.len()],
}

impl Group {
    fn new(scratch: &Scratch) -> Self {
        Self { totals: Totals::default(), values: METRICS.map(|_| Spool::new(scratch)) }
    }

    fn add(&mut self, row: &Row) {
        self.totals.add(row);
        for (values, metric) in self.values.iter_mut().zip(METRICS) {
            values.extend(row.value(metric).filter(|value| value.is_finite()));
        }
    }

    /// Its figures, with their rates over `seconds`.
    fn figures(self, seconds: Option<f64>) -> Figures {
        let [
            ttft_ms,
            ttfo_ms,
            tpot_ms,
            e2e_ms,
            input_tokens,
            output_tokens,
            cached_tokens,
            first_audio_ms,
            underrun_ms,
        ] = self.values.map(|values| Sorted::new(values).stat());
        Figures {
            requests: self.totals.requests,
            requests_per_s: per_second(Some(self.totals.requests.ok), seconds),
            output_tokens_per_s: per_second(self.totals.output_tokens, seconds),
            ttft_ms,
            ttfo_ms,
            tpot_ms,
            e2e_ms,
            input_tokens,
            output_tokens,
            cached_tokens,
            first_audio_ms,
            underrun_ms,
        }
    }
}

/// The figures of each group from 0 to `count`, with their rates over `seconds`.
pub(super) fn by_group(
    rows: &Spool<Row>,
    count: usize,
    group_of: impl Fn(&Row) -> usize,
    seconds: Option<f64>,
) -> Vec<Figures> {
    let mut figures = Vec::new();
    for first in (0..count).step_by(GROUPS_PER_PASS) {
        let mut groups: Vec<_> =
            (first..count).take(GROUPS_PER_PASS).map(|_| Group::new(rows.scratch())).collect();
        rows.iter().for_each(|row| {
            if let Some(group) = group_of(&row).checked_sub(first).and_then(|index| groups.get_mut(index)) {
                group.add(&row);
            }
        });
        figures.extend(groups.into_iter().map(|group| group.figures(seconds)));
    }
    figures
}

/// The figures without ramp-up and drain. The window opens one typical request latency after the first send, when the
/// server is fully loaded, and closes when the last session starts.
///
/// A closed loop of long sessions may start them all at once, and stay `full_until` long after. That is then the end.
pub(super) fn steady(
    rows: &Spool<Row>,
    record: &StageRecord,
    typical_e2e: Nanos,
    full_until: Option<Nanos>,
) -> Option<Steady> {
    let session_starts = rows.iter().filter(|row| row.turn == 0).filter_map(|row| row.sent.get());
    let (first_start, last_start) = session_starts.minmax().into_option()?;
    let to = full_until.filter(|&until| until - last_start > last_start - first_start).unwrap_or(last_start);
    let (started, from) =
        (record.started, first_start + record.plan.ramp_up.unwrap_or_default() + typical_e2e);
    // Choosing by send time, not by end, keeps slow requests in.
    let inside =
        rows.iter().filter(|row| row.sent.get().is_some_and(|sent| from <= sent && sent <= to - typical_e2e));
    let figures = of_window(inside, rows.iter(), (from, to), rows.scratch());
    (figures.requests.ok >= MIN_STEADY_REQUESTS && to > from).then(|| Steady {
        from_s: (from - started).secs(),
        to_s: (to - started).secs(),
        figures,
    })
}

/// The latencies of the requests `inside` a window, and the rates of the work that `all` did in it.
pub(super) fn of_window(
    inside: impl Iterator<Item = Row>,
    all: impl Iterator<Item = Row>,
    (from, to): (Nanos, Nanos),
    scratch: &Scratch,
) -> Figures {
    let (mut group, mut requests, mut tokens) = (Group::new(scratch), None, None);
    inside.for_each(|row| group.add(&row));
    for row in all.filter(Row::ok) {
        // A request that crosses an edge of the window counts in proportion. Otherwise requests that all end together
        // would skew the rates.
        let add = |sum: &mut Option<f64>, amount: Option<f64>, begin: Option<Nanos>| {
            if let Some((amount, begin)) = amount.zip(begin) {
                *sum.get_or_insert(0.0) += amount * share_within((begin, row.end), (from, to));
            }
        };
        add(&mut requests, Some(1.0), row.sent.get());
        add(&mut tokens, row.output_tokens.float(), row.first_token().or(row.sent.get()));
    }
    let [requests_per_s, output_tokens_per_s] = [requests, tokens].map(|sum| Some(sum? / (to - from).secs()));
    Figures { requests_per_s, output_tokens_per_s, ..group.figures(None) }
}

/// The share of a span that lies in a window. A span of no length counts whole where it falls.
pub(super) fn share_within((begin, end): (Nanos, Nanos), (from, to): (Nanos, Nanos)) -> f64 {
    if end <= begin {
        return f64::from(from < end && end <= to);
    }
    (end.min(to) - begin.max(from)).secs().max(0.0) / (end - begin).secs()
}
