//! A stage over time, in equal steps.

use record::Nanos;
use serde::Serialize;

use crate::Metric;
use crate::analyzer::row::Row;
use crate::spool::{Sorted, Spool};

const MIN_STEPS: usize = 20;
const MAX_STEPS: usize = 120;
/// Between those limits, a stage gets one step for this many requests.
const REQUESTS_PER_STEP: usize = 4;

/// The time axis of a stage.
struct Axis {
    started: Nanos,
    step_s: f64,
    steps: usize,
}

impl Axis {
    /// A time as a fractional number of steps from the start.
    fn position(&self, at: Nanos) -> f64 {
        ((at - self.started).secs() / self.step_s).clamp(0.0, self.steps as f64)
    }

    fn step(&self, at: Nanos) -> usize {
        (self.position(at) as usize).min(self.steps - 1)
    }

    /// Divides `amount` among the steps that a span covers.
    fn spread(&self, sums: &mut [f64], amount: f64, begin: Nanos, end: Nanos) {
        let (from, to) = (self.position(begin), self.position(end));
        if to <= from {
            sums[self.step(end)] += amount;
            return;
        }
        for (step, sum) in sums.iter_mut().enumerate().take(self.step(end) + 1).skip(self.step(begin)) {
            *sum += amount * (to.min(step as f64 + 1.0) - from.max(step as f64)) / (to - from);
        }
    }

    /// The median and the 99th percentile of a metric in each step.
    fn percentiles(&self, rows: &Spool<Row>, metric: Metric, at: fn(&Row) -> Option<Nanos>) -> Percentiles {
        let mut steps = Vec::from_iter((0..self.steps).map(|_| Spool::new(rows.scratch())));
        for (value, at) in rows.iter().filter_map(|row| row.value(metric).zip(at(&row))) {
            steps[self.step(at)].extend(value.is_finite().then_some(value));
        }
        steps
            .into_iter()
            .map(Sorted::new)
            .map(|values| (values.percentile(50.0), values.percentile(99.0)))
            .unzip()
    }
}

type Percentiles = (Vec<Option<f64>>, Vec<Option<f64>>);

pub(super) fn series(rows: &Spool<Row>, started: Nanos) -> Series {
    let Some(end) = rows.iter().map(|row| row.end).max().filter(|&end| end > started) else {
        return Series::default();
    };
    let steps = (rows.len() / REQUESTS_PER_STEP).clamp(MIN_STEPS, MAX_STEPS);
    let step_s = (end - started).secs() / steps as f64;
    let axis = Axis { started, step_s, steps };
    let (ttft_p50_ms, ttft_p99_ms) = axis.percentiles(rows, Metric::Ttft, Row::first_token);
    let (tpot_p50_ms, tpot_p99_ms) = axis.percentiles(rows, Metric::Tpot, Row::last_token);
    let (send_lag_p50_ms, _) = axis.percentiles(rows, Metric::SendLag, |row| row.sent.get());
    let mut series = Series {
        send_lag_p50_ms,
        step_s,
        at_s: (0..steps).map(|step| (step as f64 + 0.5) * step_s).collect(),
        requests_per_s: vec![0.0; steps],
        output_tokens_per_s: vec![0.0; steps],
        in_flight: vec![0.0; steps],
        errors: vec![0; steps],
        ttft_p50_ms,
        ttft_p99_ms,
        tpot_p50_ms,
        tpot_p99_ms,
    };
    for row in rows.iter() {
        series.errors[axis.step(row.end)] += u64::from(row.failed());
        series.requests_per_s[axis.step(row.end)] += f64::from(row.ok()) / step_s;
        let Some(sent) = row.sent.get() else { continue };
        axis.spread(&mut series.in_flight, (row.end - sent).secs().max(0.0) / step_s, sent, row.end);
        if let Some(tokens) = row.value(Metric::OutputTokens) {
            axis.spread(
                &mut series.output_tokens_per_s,
                tokens / step_s,
                row.first_token().unwrap_or(sent),
                row.end,
            );
        }
    }
    series
}

/// The stage in at most 120 equal steps. Every list has one value a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Series {
    pub step_s: f64,
    /// The middle of each step.
    pub at_s: Vec<f64>,
    /// Successful requests, counted when they end.
    pub requests_per_s: Vec<f64>,
    /// Each successful request's tokens, spread evenly from its first chunk to its last.
    pub output_tokens_per_s: Vec<f64>,
    /// Of the requests whose first token came in the step.
    pub ttft_p50_ms: Vec<Option<f64>>,
    pub ttft_p99_ms: Vec<Option<f64>>,
    /// Of the requests that ended in the step.
    pub tpot_p50_ms: Vec<Option<f64>>,
    pub tpot_p99_ms: Vec<Option<f64>>,
    /// Of the requests that were sent in the step.
    pub send_lag_p50_ms: Vec<Option<f64>>,
    /// The mean over the step.
    pub in_flight: Vec<f64>,
    /// Requests that failed in the step.
    pub errors: Vec<u64>,
}
