//! Judges a stage against its targets. A failed request counts as an infinite latency, and in an open loop latencies
//! count from the due time.

use super::{Slo, SloTarget};
use crate::analyzer::row::Row;
use crate::gap_histogram::GapHistogram;
use crate::noise::{ALPHA, Proportion, Sample};
use crate::spool::{Sorted, Spool};
use crate::summary::{MissCause, SloSummary, SloVerdict};
use crate::{Figure, Interval, Metric, Statistic};

impl Slo {
    /// Whether a request succeeded within every limit on latency.
    pub(crate) fn is_good(&self, row: &Row, closed_loop: bool) -> bool {
        let in_time = |target: &SloTarget| match target.judged_figure(closed_loop) {
            Figure::Latency(metric, statistic) => {
                judged_latency(row, metric, statistic).is_none_or(|ms| target.admits(ms))
            }
            _ => true,
        };
        row.ok() && self.targets.iter().filter(|target| target.covers(row.class)).all(in_time)
    }

    pub(crate) fn judge(&self, rows: &Spool<Row>, gaps: &GapHistogram, closed_loop: bool) -> SloSummary {
        let targets: Vec<_> =
            self.targets.iter().map(|target| target.judge(rows, gaps, closed_loop)).collect();
        let good = ended(rows.iter()).map(|row| self.is_good(&row, closed_loop));
        SloSummary {
            met: targets.iter().all(|verdict| verdict.met),
            good_share: Proportion::of(good).map(|good| good.share),
            targets,
        }
    }
}

impl SloTarget {
    /// The figure that is compared with the limit: in an open loop, the one from the due time.
    pub(crate) fn judged_figure(&self, closed_loop: bool) -> Figure {
        match self.figure {
            Figure::Latency(metric, statistic) if !closed_loop => {
                Figure::Latency(metric.since_due(), statistic)
            }
            figure => figure,
        }
    }

    fn judge(&self, rows: &Spool<Row>, gaps: &GapHistogram, closed_loop: bool) -> SloVerdict {
        let (figure, scratch) = (self.judged_figure(closed_loop), rows.scratch());
        let rows = rows.iter().filter(|row| self.covers(row.class));
        let mut of_successes = None;
        let (within, (value, interval)) = if let Figure::Latency(metric, statistic) = figure {
            let waits =
                Spool::of(scratch, rows.clone().filter_map(|row| judged_latency(&row, metric, statistic)));
            // Replies that came as one body stand in for first tokens only among streamed ones.
            let is_measured = rows.clone().any(|row| row.value(metric).is_some());
            let measure = |waits: &Spool<f64>| match metric {
                _ if !is_measured => (None, None),
                Metric::Itl => (judged_itl(gaps, statistic, waits), None),
                _ => estimate(waits, statistic),
            };
            if waits.iter().any(f64::is_infinite) {
                of_successes = measure(&Spool::of(scratch, waits.iter().filter(|ms| ms.is_finite()))).0;
            }
            (Proportion::of(waits.iter().map(|ms| self.admits(ms))), measure(&waits))
        } else {
            let failed = Proportion::of(ended(rows.clone()).map(|row| row.failed()));
            let within = failed.map(|failed| Proportion { share: 1.0 - failed.share, ..failed });
            (within, (failed.map(|failed| failed.share), failed.map(|failed| failed.interval(ALPHA))))
        };
        let value = value.filter(|value| value.is_finite());
        let missed_by = match value.or(of_successes) {
            _ if value.is_some_and(|value| self.admits(value)) => None,
            _ if figure == Figure::ErrorRate && value.is_some() => Some(MissCause::Failures),
            Some(_) if of_successes.is_none_or(|ms| !self.admits(ms)) => Some(MissCause::Latency),
            _ if rows.clone().any(|row| row.failed()) => Some(MissCause::Failures),
            _ => Some(MissCause::NotMeasured),
        };
        SloVerdict {
            target: self.to_string(),
            class: self.class().map(str::to_owned),
            figure: figure.to_string(),
            unit: figure.unit().into(),
            limit: self.limit,
            value,
            value_of_successes: of_successes,
            interval: interval.filter(|interval| interval.high.is_finite()),
            within: within.map(|within| within.share),
            within_interval: within.map(|within| within.interval(ALPHA)),
            met: missed_by.is_none(),
            missed_by,
        }
    }
}

/// The requests that were not cancelled.
fn ended(rows: impl Iterator<Item = Row> + Clone) -> impl Iterator<Item = Row> + Clone {
    rows.filter(|row| row.ok() || row.failed())
}

/// The latency by which a request is judged; `None` where the target does not apply to it.
pub(crate) fn judged_latency(row: &Row, metric: Metric, statistic: Statistic) -> Option<f64> {
    let unanswered = matches!(metric, Metric::Ttfo | Metric::TtfoFromDue) && row.ok() && row.chunks > 0;
    let value = match (metric, statistic) {
        (Metric::Itl, Statistic::Percentile(100.0)) => row.value(Metric::LongestStall),
        (Metric::Ttft | Metric::Ttfo, _) if row.is_speech() => row.value(Metric::FirstAudio),
        (Metric::TtftFromDue | Metric::TtfoFromDue, _) if row.is_speech() => {
            row.value(Metric::FirstAudioFromDue)
        }
        // In a reply that came as one body, the first token came with the last.
        (Metric::Ttft | Metric::Ttfo, _) if row.chunks == 0 => row.value(Metric::E2e),
        (Metric::TtftFromDue | Metric::TtfoFromDue, _) if row.chunks == 0 => row.value(Metric::E2eFromDue),
        _ => row.value(metric),
    };
    value.or((row.failed() || unanswered).then_some(f64::INFINITY))
}

fn estimate(waits: &Spool<f64>, statistic: Statistic) -> (Option<f64>, Option<Interval>) {
    let sorted = Sorted::new(Spool::of(waits.scratch(), waits.iter()));
    let sample = Sample::new(waits, &sorted);
    let (value, uncertainty) = match statistic {
        Statistic::Mean => (sorted.mean(), sample.mean()),
        Statistic::Percentile(percent) => (sorted.percentile(percent), sample.percentile(percent)),
    };
    (value, uncertainty.and_then(|uncertainty| uncertainty.interval))
}

/// A statistic of all gaps, in which failed requests take up their share as infinite gaps.
pub(crate) fn judged_itl(gaps: &GapHistogram, statistic: Statistic, waits: &Spool<f64>) -> Option<f64> {
    let success_share = waits.iter().filter(|ms| ms.is_finite()).count() as f64 / waits.len() as f64;
    match statistic {
        Statistic::Mean => gaps.stat().map(|stat| stat.mean).filter(|_| success_share == 1.0),
        Statistic::Percentile(percent) => {
            gaps.percentile(Some(percent / success_share).filter(|&rank| rank <= 100.0)?)
        }
    }
}
