//! Records → statistics, warnings, comparisons and searches. Pure: no I/O and no clock.

mod analyzer;
pub mod compare;
pub mod definitions;
pub mod detail;
mod estimates;
mod figure;
mod gaps;
mod metric;
mod noise;
pub mod search;
pub mod server;
mod slo;
mod stat;
pub mod summary;
mod warning;
mod wording;

pub use analyzer::{Analyzer, measures};
pub use compare::Comparison;
pub use detail::{Detail, StageDetail};
pub use estimates::Estimates;
pub use figure::{Figure, Statistic};
pub use metric::Metric;
pub use search::{Capacity, Knee};
pub use slo::{Slo, SloTarget};
pub use stat::{Interval, Stat, percentile};
pub use summary::{StageSummary, Summary};
pub use warning::{Level, Warning, WarningCode};

/// Everything that is shown of a run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Analysis {
    pub summary: Summary,
    pub detail: Detail,
}
