//! Measures how far a trial is from a target, on one scale for all targets, with a standard error.

use crate::analyzer::row::{OutcomeKind, Row};
use crate::gap_histogram::GapHistogram;
use crate::slo::{judged_itl, judged_latency};
use crate::spool::{Scratch, Sorted, Spool};
use crate::{Figure, Metric, SloTarget, Statistic, stat};

/// The standard error comes from this many consecutive batches of a trial (batch means), as neighbouring requests are
/// correlated.
const BATCHES: usize = 6;
/// The standard error assumed for a trial of a single request.
const SINGLE_REQUEST_ERROR: f64 = 0.15;
/// A margin is significant from this many standard errors.
pub(super) const SIGNIFICANT_ERRORS: f64 = 3.0;

/// How far one trial is from one target.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Margin {
    /// `(limit − figure) / (limit + figure)`: above 0 where the target is met, and −1 for an infinite latency.
    pub value: f64,
    pub standard_error: f64,
    /// The requests that it is computed from.
    pub requests: usize,
    /// Those of them that are over the limit.
    pub late: usize,
}

impl Margin {
    pub fn missed(&self) -> bool {
        self.requests > 0 && self.value < 0.0
    }

    pub fn is_significant(&self) -> bool {
        self.value.abs() > SIGNIFICANT_ERRORS * self.standard_error
    }
}

/// A request in flight, with lower bounds on its time to the first token and to the last.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pending {
    pub first_ms: f64,
    pub last_ms: f64,
    /// The index of its class.
    pub class: u16,
}

/// A trial's requests, in order of due time.
#[derive(Clone, Copy)]
pub(super) struct TrialRequests<'a> {
    pub rows: &'a Spool<Row>,
    pub gaps: &'a GapHistogram,
    pub pending: &'a [Pending],
    pub closed_loop: bool,
    /// The trial was ended early, so its cancelled requests had not finished waiting.
    pub stopped: bool,
    /// Subtracts the client's own send lag from each latency.
    pub subtract_client_lag: bool,
}

impl TrialRequests<'_> {
    pub fn margin(&self, target: &SloTarget) -> Margin {
        let scratch = self.rows.scratch();
        let (values, statistic, metric) = match target.judged_figure(self.closed_loop) {
            Figure::Latency(metric, statistic) => {
                (self.latencies(target, metric, statistic), statistic, Some(metric))
            }
            _ => {
                let ended = self.rows_of(target).filter(|row| row.outcome != OutcomeKind::Cancelled);
                (Spool::of(scratch, ended.map(|row| f64::from(row.failed()))), Statistic::Mean, None)
            }
        };
        if values.is_empty() {
            // As in `run`, a figure that successful requests do not have is a miss.
            let requests = self.rows_of(target).filter(|row| row.ok()).count();
            return Margin { value: -1.0, standard_error: 0.0, requests, late: requests };
        }
        let whole = match metric {
            Some(Metric::Itl) => judged_itl(self.gaps, statistic, &values).unwrap_or(f64::INFINITY),
            _ => statistic_of(values.iter(), statistic, scratch),
        };
        let (count, batches) = (values.len(), values.len().min(BATCHES));
        let margins: Vec<_> = values
            .parts(batches)
            .map(|batch| margin_of(target, statistic_of(batch, statistic, scratch)))
            .collect();
        let standard_error = match stat::moments(margins.into_iter()) {
            Some((_, variance)) if batches > 1 => (variance / (batches - 1) as f64).sqrt(),
            _ => SINGLE_REQUEST_ERROR,
        };
        let late = values.iter().filter(|&value| !target.admits(value)).count();
        Margin { value: margin_of(target, whole), standard_error, requests: count, late }
    }

    fn rows_of(&self, target: &SloTarget) -> impl Iterator<Item = Row> {
        self.rows.iter().filter(|row| target.covers(row.class))
    }

    /// The latencies to judge. A request that was cancelled or is in flight counts only once it is over the limit.
    fn latencies(&self, target: &SloTarget, metric: Metric, statistic: Statistic) -> Spool<f64> {
        let ends_at_first_token = matches!(
            metric.since_due(),
            Metric::TtftFromDue | Metric::TtfoFromDue | Metric::FirstAudioFromDue | Metric::GaplessAudio
        );
        let ends_at_last_token = matches!(metric, Metric::E2e | Metric::E2eFromDue);
        let from_due = matches!(
            metric,
            Metric::TtftFromDue | Metric::TtfoFromDue | Metric::E2eFromDue | Metric::FirstAudioFromDue
        );
        let late = |ms: &f64| (ends_at_first_token || ends_at_last_token) && !target.admits(*ms);
        let cut_off = |row: &Row| {
            let from = if from_due { Some(row.due) } else { row.sent.get() };
            let to = row.first_token().filter(|_| ends_at_first_token).unwrap_or(row.end);
            Some((to - from?).ms())
                .filter(|ms| self.stopped && row.outcome == OutcomeKind::Cancelled && late(ms))
        };
        let ended = self.rows_of(target).filter_map(|row| {
            let client_lag = if self.subtract_client_lag && from_due { row.client_lag_ms() } else { None };
            Some(
                judged_latency(&row, metric, statistic).or_else(|| cut_off(&row))?
                    - client_lag.unwrap_or(0.0),
            )
        });
        let pending = self
            .pending
            .iter()
            .filter(|pending| target.covers(pending.class))
            .map(|pending| if ends_at_first_token { pending.first_ms } else { pending.last_ms });
        Spool::of(self.rows.scratch(), ended.chain(pending.filter(late)))
    }
}

fn statistic_of(values: impl Iterator<Item = f64>, statistic: Statistic, scratch: &Scratch) -> f64 {
    match statistic {
        Statistic::Mean => {
            let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
            sum / count
        }
        Statistic::Percentile(percent) => {
            Sorted::new(Spool::of(scratch, values)).percentile(percent).unwrap_or(f64::INFINITY)
        }
    }
}

/// The margin of `figure`. It is never exactly 0, so its sign always says whether the target is met.
fn margin_of(target: &SloTarget, figure: f64) -> f64 {
    let margin = (target.limit - figure) / (target.limit + figure);
    match target.admits(figure) {
        true if margin.is_finite() => margin.clamp(f64::EPSILON, 1.0),
        true => 1.0,
        false if margin.is_finite() => margin.min(-f64::EPSILON),
        false => -1.0,
    }
}
