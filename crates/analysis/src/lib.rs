//! Turns a run's records into statistics, warnings, comparisons and searches. It reads no clock, and its only
//! I/O is through the [`Scratch`] that its caller gives it.

mod analyzer;
pub mod compare;
mod cost;
pub mod definitions;
pub mod detail;
mod estimates;
mod figure;
mod gap_histogram;
mod metric;
mod noise;
mod prediction;
pub mod search;
pub mod server;
mod session;
mod slo;
mod spool;
mod stat;
pub mod summary;
mod tail;
mod tolerance;
pub mod trend;
pub mod versus;
mod warning;
mod wording;

pub use analyzer::{Analyzer, measures};
pub use compare::Comparison;
pub use detail::{Detail, StageDetail};
pub use estimates::Estimates;
pub use figure::{Figure, Statistic};
pub use metric::Metric;

pub use slo::{Scope, Slo, SloTarget};
pub use spool::{Scratch, ScratchFile};
pub use stat::{Interval, Stat, percentile};
pub use summary::{Capacity, Knee, StageSummary, Summary};
pub use warning::{Level, Warning, WarningCode};

/// The results of a run: the contents of `summary.json`, and the data behind its charts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Analysis {
    pub summary: Summary,
    pub detail: Detail,
}
