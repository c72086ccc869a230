//! The watcher's settings.

use std::time::Duration;

use crate::timings::CLOCK_TOLERANCE;

/// How often a server is read, and how strictly its timings are checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    /// The time between scrapes during a stage. Timings are polled four times as often.
    pub interval: Duration,
    /// How far the clocks of a server's machines may disagree.
    pub clock_tolerance: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), clock_tolerance: CLOCK_TOLERANCE }
    }
}
