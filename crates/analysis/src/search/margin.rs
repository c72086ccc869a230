//! How far a trial is from a target, on one scale for all targets, and how sure that is.

use crate::analyzer::row::{Fate, Row};
use crate::gaps::Gaps;
use crate::slo::{pooled, wait};
use crate::{Figure, Metric, SloTarget, Statistic, percentile, stat};

/// Noise is judged from this many consecutive parts of a trial, as neighbours in a queue are alike.
const PARTS: usize = 6;
const NOISE_OF_ONE: f64 = 0.15;
/// A margin of this many standard errors leaves no doubt.
pub(super) const SURE: f64 = 3.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Margin {
    /// `(limit − figure) / (limit + figure)`: above 0 where the target is met, and −1 for an endless wait.
    pub value: f64,
    /// Its standard error.
    pub noise: f64,
    /// The requests that it rests on, and those of them that are past the limit.
    pub requests: usize,
    pub late: usize,
}

impl Margin {
    pub fn missed(&self) -> bool {
        self.requests > 0 && self.value < 0.0
    }

    pub fn is_sure(&self) -> bool {
        self.value.abs() > SURE * self.noise
    }
}

/// A request in flight: the least that it has waited for its first token, and for its last.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pending {
    pub first_ms: f64,
    pub last_ms: f64,
}

/// A trial's requests, in order of due time.
#[derive(Clone, Copy)]
pub(super) struct Requests<'a> {
    pub rows: &'a [Row],
    pub gaps: &'a Gaps,
    pub pending: &'a [Pending],
    pub closed_loop: bool,
    /// The trial was ended early, so its cancelled requests had not finished waiting.
    pub stopped: bool,
    /// Takes the client's own lag out of each wait.
    pub excuse_client: bool,
}

impl Requests<'_> {
    pub fn margin(&self, target: &SloTarget) -> Margin {
        let (values, statistic, metric) = match target.judged(self.closed_loop) {
            Figure::Latency(metric, statistic) => {
                (self.waits(target, metric, statistic), statistic, Some(metric))
            }
            _ => {
                let ended = self.rows.iter().filter(|row| row.fate != Fate::Cancelled);
                (ended.map(|row| f64::from(row.failed())).collect(), Statistic::Mean, None)
            }
        };
        if values.is_empty() {
            // As in `run`, a figure that successful requests do not have is a miss.
            let requests = self.rows.iter().filter(|row| row.ok()).count();
            return Margin { value: -1.0, noise: 0.0, requests, late: requests };
        }
        let whole = match metric {
            Some(Metric::Itl) => pooled(self.gaps, statistic, &values).unwrap_or(f64::INFINITY),
            _ => figure(&values, statistic),
        };
        let (count, parts) = (values.len(), values.len().min(PARTS));
        let part = |part| {
            scaled(target, figure(&values[part * count / parts..(part + 1) * count / parts], statistic))
        };
        let noise = match stat::moments(&(0..parts).map(part).collect::<Vec<_>>()) {
            Some((_, variance)) if parts > 1 => (variance / (parts - 1) as f64).sqrt(),
            _ => NOISE_OF_ONE,
        };
        let late = values.iter().filter(|&&value| !target.admits(value)).count();
        Margin { value: scaled(target, whole), noise, requests: count, late }
    }

    /// A request that was cut off, or is in flight, counts once it is known to be late.
    fn waits(&self, target: &SloTarget, metric: Metric, statistic: Statistic) -> Vec<f64> {
        let first = matches!(metric, Metric::Ttft | Metric::TtftFromDue | Metric::Ttfo | Metric::TtfoFromDue);
        let last = matches!(metric, Metric::E2e | Metric::E2eFromDue);
        let from_due = matches!(metric, Metric::TtftFromDue | Metric::TtfoFromDue | Metric::E2eFromDue);
        let late = |ms: &f64| (first || last) && !target.admits(*ms);
        let cut_off = |row: &Row| {
            let from = if from_due { Some(row.due) } else { row.sent.get() };
            let to = row.first_token().filter(|_| first).unwrap_or(row.end);
            Some((to - from?).ms()).filter(|ms| self.stopped && row.fate == Fate::Cancelled && late(ms))
        };
        let ended = self.rows.iter().filter_map(|row| {
            let excused = if self.excuse_client && from_due { row.own_lag_ms() } else { None };
            Some(wait(row, metric, statistic).or_else(|| cut_off(row))? - excused.unwrap_or(0.0))
        });
        let pending =
            self.pending.iter().map(|pending| if first { pending.first_ms } else { pending.last_ms });
        ended.chain(pending.filter(late)).collect()
    }
}

fn figure(values: &[f64], statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Mean => values.iter().sum::<f64>() / values.len() as f64,
        Statistic::Percentile(percent) => select(values.to_vec(), percent),
    }
}

/// A percentile without a full sort, as it is asked for again and again while a trial runs.
pub(super) fn select(mut values: Vec<f64>, percent: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::INFINITY };
    let rank = percent / 100.0 * last as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by((rank as usize).min(last), f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
    percentile(&[below, above], rank.fract() * 100.0).unwrap_or(below)
}

fn scaled(target: &SloTarget, figure: f64) -> f64 {
    let margin = (target.limit - figure) / (target.limit + figure);
    match target.admits(figure) {
        true if margin.is_finite() => margin.clamp(f64::EPSILON, 1.0),
        true => 1.0,
        false if margin.is_finite() => margin.min(-f64::EPSILON),
        false => -1.0,
    }
}
