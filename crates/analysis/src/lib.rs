//! Records → statistics, warnings, comparisons and searches. Pure: no I/O and no clock.

pub mod compare;
pub mod detail;
mod metric;
pub mod search;
pub mod server;
mod stat;
pub mod summary;
mod warning;

pub use compare::Comparison;
pub use detail::{Detail, StageDetail};
pub use metric::Metric;
pub use search::{Capacity, Knee};
pub use stat::{Interval, Stat, percentile};
pub use summary::{StageSummary, Summary};
pub use warning::{Warning, WarningCode};

/// Everything that is shown of a run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Analysis {
    pub summary: Summary,
    pub detail: Detail,
}
