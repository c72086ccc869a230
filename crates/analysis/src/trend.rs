//! A figure over many runs of the same experiment, and the runs at which it shifted.

use crate::noise::t_critical;
use crate::{Figure, StageSummary, Statistic, Summary, percentile};

/// Fewer runs than this cannot tell a shift from noise.
pub const MIN_RUNS: usize = 5;
/// A level must hold for this many runs, so that one bad night is no shift.
const MIN_RUNS_AT_LEVEL: usize = 2;
/// The smallest shift that is marked, as in `compare`.
const MIN_SHIFT: f64 = 0.05;
/// Runs are taken to differ by at least this share, however alike a few of them happen to be.
const MIN_NOISE: f64 = 0.01;
/// The chance of a false mark that is aimed for, in each figure.
const ALPHA: f64 = 0.01;
/// The median size of the difference of two normal values, in their standard deviations.
const MEDIAN_DIFFERENCE: f64 = 0.954;

#[derive(Debug, Clone, PartialEq)]
pub struct Trend {
    /// The arm, the model, the load and the lengths.
    pub experiment: String,
    pub figure: Figure,
    /// One for each run, the earliest first.
    pub points: Vec<Point>,
    /// A shift lies between each of these and the next.
    pub levels: Vec<Level>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    /// Its position among the runs that were given.
    pub run: usize,
    pub started_ms: i64,
    pub value: f64,
}

/// Consecutive points between which nothing shifted.
#[derive(Debug, Clone, PartialEq)]
pub struct Level {
    pub points: std::ops::Range<usize>,
    pub median: f64,
}

impl Trend {
    /// Each shift's first point at the new level, with the levels before and after it.
    pub fn shifts(&self) -> impl Iterator<Item = (Point, f64, f64)> {
        self.levels.windows(2).map(|pair| (self.points[pair[1].points.start], pair[0].median, pair[1].median))
    }

    pub fn is_worse(&self, before: f64, after: f64) -> bool {
        (after > before) == self.figure.more_is_worse()
    }
}

/// The trends of the experiments that enough of `runs` have in common. Each run comes with its start, if it has one.
pub fn trends<'a>(runs: impl IntoIterator<Item = (Option<i64>, &'a Summary)>) -> Vec<Trend> {
    let mut trends: Vec<(String, Trend)> = Vec::new();
    for (run, (started_ms, summary)) in runs.into_iter().enumerate() {
        let Some(started_ms) = started_ms else { continue };
        // A search's trials are at other loads each time.
        let stages: Vec<_> = summary.stages.iter().filter(|stage| stage.trial.is_none()).collect();
        for stage in stages.iter().filter(|stage| stage.repeat == 0) {
            let experiment = stage.name();
            let key = format!(
                "{:?}",
                (&experiment, stage.api, &summary.workload, summary.target.engine, summary.predicted)
            );
            let repeats: Vec<_> = stages.iter().filter(|other| other.name() == experiment).collect();
            for figure in figures(stage) {
                let values = repeats.iter().filter_map(|stage| value(stage, figure));
                let Some(value) = median(values.filter(|&value| value > 0.0 && value.is_finite())) else {
                    continue;
                };
                let index = trends.iter().position(|(known, trend)| *known == key && trend.figure == figure);
                let index = index.unwrap_or_else(|| {
                    let trend =
                        Trend { experiment: experiment.clone(), figure, points: vec![], levels: vec![] };
                    trends.push((key.clone(), trend));
                    trends.len() - 1
                });
                trends[index].1.points.push(Point { run, started_ms, value });
            }
        }
    }
    let long_enough =
        trends.into_iter().map(|(_, trend)| trend).filter(|trend| trend.points.len() >= MIN_RUNS);
    let with_levels = |mut trend: Trend| {
        trend.points.sort_by_key(|point| point.started_ms);
        Trend { levels: levels(&trend.points.iter().map(|point| point.value).collect::<Vec<_>>()), ..trend }
    };
    long_enough.map(with_levels).collect()
}

fn figures(stage: &StageSummary) -> Vec<Figure> {
    let [median, tail] = [50.0, 99.0].map(Statistic::Percentile);
    let (wait, e2e) = (stage.first_wait(), crate::Metric::E2e);
    let rate =
        if stage.output_tokens_per_s.is_some() { Figure::OutputTokensPerS } else { Figure::RequestsPerS };
    let latencies = [(wait, median), (wait, tail), (crate::Metric::Tpot, median)];
    let latencies = latencies.into_iter().chain((wait != e2e).then_some((e2e, median)));
    [rate]
        .into_iter()
        .chain(latencies.map(|(metric, statistic)| Figure::Latency(metric, statistic)))
        .collect()
}

fn value(stage: &StageSummary, figure: Figure) -> Option<f64> {
    match figure {
        Figure::Latency(metric, Statistic::Percentile(50.0)) => Some(stage.stat(metric)?.p50),
        Figure::Latency(metric, _) => Some(stage.stat(metric)?.p99),
        Figure::OutputTokensPerS => stage.output_tokens_per_s,
        _ => stage.requests_per_s,
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    percentile(&values, 50.0)
}

/// Splits positive `values` where their level shifts by more than their noise explains.
fn levels(values: &[f64]) -> Vec<Level> {
    let logs: Vec<_> = values.iter().map(|&value| libm::log(value)).collect();
    let count = logs.len();
    // The median step between neighbours shows the noise, whatever shifts there are.
    let steps = logs.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let noise = (median(steps).unwrap_or(0.0) / MEDIAN_DIFFERENCE).max(MIN_NOISE);
    // A running median of three removes single outliers, and keeps a step where it is.
    let around = |index: usize| logs[index.clamp(1, count - 2) - 1..][..3].iter().copied();
    let smooth: Vec<_> = (0..count).filter_map(|index| median(around(index))).collect();
    let penalty = (noise * t_critical(count as f64, ALPHA / count as f64)).powi(2);

    let mut levels: Vec<Level> = Vec::new();
    let level = |points: std::ops::Range<usize>| Level {
        median: median(values[points.clone()].iter().copied()).unwrap_or_default(),
        points,
    };
    for points in partition(&smooth, penalty) {
        let mut next = level(points);
        if let Some(last) = levels.pop_if(|last| (next.median / last.median - 1.0).abs() <= MIN_SHIFT) {
            next = level(last.points.start..next.points.end);
        }
        levels.push(next);
    }
    levels
}

/// The ranges with the least sum of squares about their means, where each costs `penalty` more.
fn partition(values: &[f64], penalty: f64) -> Vec<std::ops::Range<usize>> {
    // For each length, the least cost of that many values, and where its last range starts.
    let mut best = vec![(0.0, 0)];
    for end in 1..=values.len() {
        let (mut sum, mut squares, mut least) = (0.0, 0.0, (f64::INFINITY, 0));
        for start in (0..end).rev() {
            (sum, squares) = (sum + values[start], squares + values[start].powi(2));
            let cost = best[start].0 + penalty + squares - sum * sum / (end - start) as f64;
            if end - start >= MIN_RUNS_AT_LEVEL && cost < least.0 {
                least = (cost, start);
            }
        }
        best.push(least);
    }
    let ends = std::iter::successors(Some(values.len()), |&end| Some(best[end].1).filter(|&start| start > 0));
    let mut ranges: Vec<_> = ends.map(|end| best[end].1..end).collect();
    ranges.reverse();
    ranges
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_distr::{Distribution, LogNormal};

    use super::*;

    fn shifts(values: &[f64]) -> Vec<usize> {
        levels(values).iter().skip(1).map(|level| level.points.start).collect()
    }

    #[test]
    fn a_step_is_marked_where_it_begins_and_where_it_is_undone() {
        assert_eq!(shifts(&[100.0, 101.0, 99.0, 130.0, 131.0, 129.0]), [3]);
        assert_eq!(shifts(&[100.0, 101.0, 99.0, 100.0, 130.0, 131.0, 129.0, 100.0, 99.0, 101.0]), [4, 7]);
    }

    #[test]
    fn neither_one_bad_run_nor_a_small_step_is_a_shift() {
        for bad in 0..8 {
            let values: Vec<_> = (0..8).map(|run| if run == bad { 300.0 } else { 100.0 }).collect();
            assert_eq!(shifts(&values), [0; 0], "{bad}");
        }
        assert_eq!(shifts(&[[100.0; 20], [104.0; 20]].concat()), [0; 0]);
    }

    #[test]
    fn noise_is_seldom_marked_and_a_step_of_five_deviations_nearly_always() {
        let (mut random, noise) =
            (rand_chacha::ChaCha8Rng::seed_from_u64(1), LogNormal::new(0.0, 0.05).unwrap());
        let mut draw = |count| noise.sample_iter(&mut random).take(count).collect::<Vec<f64>>();
        for count in [6, 14, 60] {
            let marked = (0..1000).filter(|_| !shifts(&draw(count)).is_empty()).count();
            assert!(marked <= 30, "{marked} of 1000 series of {count} runs");
        }
        let is_found = |_: &usize| {
            let mut values = draw(20);
            values[15..].iter_mut().for_each(|value| *value *= 1.28);
            shifts(&values).iter().any(|at| at.abs_diff(15) <= 1)
        };
        let found = (0..1000).filter(is_found).count();
        assert!(found >= 950, "{found}");
    }
}
