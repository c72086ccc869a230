//! The figures that one frame of the display shows.

use record::ErrorKind;

use super::charts::Charts;
use super::trend::Points;

/// Everything that one frame shows.
#[derive(Debug, Default)]
pub struct Status {
    /// Such as `stage 2/5`; `None` for a run's only stage.
    pub position: Option<String>,
    pub model: String,
    pub load: String,
    pub elapsed_s: f64,
    pub warming_up: bool,
    /// Its duration is over, and requests are still in flight.
    pub draining: bool,
    pub ended: bool,
    /// How much of the stage is done, from 0 to 1.
    pub fraction: Option<f64>,
    pub left_s: Option<f64>,
    pub done: u64,
    pub expected: Option<u64>,
    pub failed: u64,
    /// Each kind's count and latest message, the commonest first.
    pub errors: Vec<(ErrorKind, u64, String)>,
    pub in_flight: usize,
    /// The age of the oldest request in flight.
    pub oldest_ms: Option<f64>,
    /// What the rate and the two latencies below are.
    pub charts: Charts,
    pub work_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub wait_ms: Option<f64>,
    pub pace_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub server: Gauges,
    /// The 99th percentiles of the latest requests' send lag, read lag and stall.
    pub client_ms: [Option<f64>; 3],
    /// The lines of the charts.
    pub throughput: Points,
    pub wait: Points,
    pub pace: Points,
    pub in_flight_trend: Points,
    pub queue: Points,
}

/// The server's own gauges.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Gauges {
    pub running: Option<f64>,
    pub queued: Option<f64>,
    pub kv_use: Option<f64>,
}
