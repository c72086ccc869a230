//! The statistics of a distribution, by the names that tables and other tools' readers use.

use analysis::Stat;

/// The fields of a `Stat` other than its count, in the order of a table's columns.
pub const STATISTICS: [&str; 8] = ["mean", "min", "p50", "p90", "p95", "p99", "max", "std"];

/// Builds a `Stat` by asking `lookup` for each of `STATISTICS`; `None` if it knows none. An unknown one is NaN, which
/// every output shows as null.
pub fn build_stat(count: u64, lookup: impl Fn(&str) -> Option<f64>) -> Option<Stat> {
    let values = STATISTICS.map(lookup);
    let [mean, min, p50, p90, p95, p99, max, std] = values.map(|value| value.unwrap_or(f64::NAN));
    values.iter().any(Option::is_some).then_some(Stat { count, mean, min, p50, p90, p95, p99, max, std })
}
