//! A server's own timings of each request: read from replies, polls and saved dumps, and checked.

mod dump;
mod headers;
mod perf_metrics;
mod phases;
mod reply;
mod rules;
mod segments;
mod stamps;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use dump::{DumpError, read_dump};
pub use reply::from_reply;

/// How far the clocks of two machines may disagree before timestamps that are out of order break a rule.
pub const CLOCK_TOLERANCE: Duration = Duration::from_millis(5);
