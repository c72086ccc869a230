//! The chart of one figure against the date.

use analysis::trend::Trend;
use record::printable;
use serde::Serialize;

#[derive(Serialize)]
pub struct TrendChart {
    experiment: String,
    label: String,
    unit: &'static str,
    /// Each run's position in the report, its start in milliseconds since 1970, and its value.
    points: Vec<(usize, i64, f64)>,
    levels: Vec<Level>,
}

#[derive(Serialize)]
struct Level {
    /// Positions in `points`.
    first: usize,
    last: usize,
    median: f64,
    /// Whether it is worse than the level before it.
    worse: bool,
}

impl TrendChart {
    pub fn of(trend: &Trend) -> Self {
        let worse =
            [false].into_iter().chain(trend.shifts().map(|(_, before, after)| trend.is_worse(before, after)));
        let level = |(level, worse): (&analysis::trend::Level, bool)| Level {
            first: level.points.start,
            last: level.points.end - 1,
            median: level.median,
            worse,
        };
        Self {
            experiment: printable(&trend.experiment),
            label: trend.figure.label(),
            unit: trend.figure.unit(),
            points: trend.points.iter().map(|point| (point.run, point.started_ms, point.value)).collect(),
            levels: trend.levels.iter().zip(worse).map(level).collect(),
        }
    }
}
