//! Chooses the latency by which a stage's requests count as slow, and puts the slow ones into its results.

use record::StageRecord;

use super::traits::Split;
use crate::analyzer::accumulator::StageAccumulator;
use crate::detail::ScatterPoint;
use crate::summary::{MissCause, Tail};
use crate::{Figure, Metric, StageDetail, StageSummary, Stat};

/// A latency has a tail if its p99 is this many times its median, and `MIN_TAIL_MS` above it.
const MIN_TAIL_FACTOR: f64 = 1.5;
const MIN_TAIL_MS: f64 = 5.0;
/// A steep tail of the wait for the first token counts only if it is this share of the end-to-end time's.
const MIN_STEEPER_SHARE: f64 = 0.1;
/// The chart of latency against length has at most this many slow requests, and this many others.
const MAX_SLOW_POINTS: usize = 100;
const MAX_OTHER_POINTS: usize = 300;

/// The rows are in order of due time, and `stage` has its latencies and verdicts.
pub(crate) fn add(
    accumulator: &StageAccumulator,
    record: &StageRecord,
    stage: &mut StageSummary,
    detail: &mut StageDetail,
) {
    let Some((metric, stat)) = choose_metric(stage).and_then(|metric| Some((metric, stage.stat(metric)?)))
    else {
        return;
    };
    let above_ms = has_tail(stat).then(|| stat.p50.midpoint(stat.p99));
    let split = Split { accumulator, record, metric, above_ms: above_ms.unwrap_or(f64::INFINITY) };
    stage.slowest = accumulator.slowest.by(metric, record.started);
    let (requests, shared) = (split.slow().count() as u64, split.shared_traits());
    stage.tail = Some(Tail { figure: metric.to_string(), above_ms, requests, shared });

    for (is_slow, limit) in [(false, MAX_OTHER_POINTS), (true, MAX_SLOW_POINTS)] {
        let rows = split.timed().filter(|row| split.is_slow(row) == is_slow);
        let stride = rows.clone().count().div_ceil(limit).max(1);
        detail.scatter.extend(rows.step_by(stride).map(|row| ScatterPoint {
            index: row.index,
            input_tokens: row.input_tokens.get(),
            output_tokens: row.output_tokens.get(),
            ttft_ms: row.value(Metric::Ttft),
            e2e_ms: row.value(Metric::E2e),
            is_slow,
        }));
    }
}

fn has_tail(stat: Stat) -> bool {
    stat.p99 >= MIN_TAIL_FACTOR * stat.p50 && stat.p99 - stat.p50 >= MIN_TAIL_MS
}

/// The latency of a target that was missed. Without one it is the wait for the first token, if that has a tail which is
/// the steeper one, or which makes up most of the end-to-end time's.
fn choose_metric(stage: &StageSummary) -> Option<Metric> {
    let missed =
        stage.slo.iter().flat_map(|slo| &slo.targets).filter(|it| it.missed_by == Some(MissCause::Latency));
    let of_target = missed.filter_map(|verdict| match verdict.figure.parse().ok()? {
        Figure::Latency(Metric::Ttft | Metric::TtftFromDue, _) => Some(Metric::Ttft),
        Figure::Latency(Metric::Tpot | Metric::Itl | Metric::LongestStall, _) => Some(Metric::Tpot),
        _ => Some(Metric::E2e),
    });
    let by_first_token = stage.ttft_ms.zip(stage.e2e_ms).filter(|&(ttft, e2e)| {
        let share_of_tail = (ttft.p99 - ttft.p50) / (e2e.p99 - e2e.p50);
        let is_steeper = ttft.p99 / ttft.p50 > e2e.p99 / e2e.p50 && share_of_tail >= MIN_STEEPER_SHARE;
        has_tail(ttft) && (share_of_tail >= 0.5 || is_steeper)
    });
    let mut choices = of_target.chain(by_first_token.map(|_| Metric::Ttft)).chain([Metric::E2e]);
    choices.find(|&metric| stage.stat(metric).is_some())
}
