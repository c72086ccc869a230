//! What the engine counts about itself.

use std::time::Duration;

/// The histograms' upper bounds, in seconds. They range from one decoding step to a long wait in the queue.
pub const BUCKET_BOUNDS: [f64; 30] = [
    0.001,
    0.0025,
    0.005,
    0.0075,
    0.01,
    0.015,
    0.02,
    0.03,
    0.04,
    0.06,
    0.08,
    0.1,
    0.15,
    0.25,
    0.35,
    0.5,
    0.75,
    1.0,
    1.5,
    2.5,
    3.5,
    5.0,
    7.5,
    10.0,
    20.0,
    40.0,
    80.0,
    160.0,
    640.0,
    f64::INFINITY,
];

#[derive(Default)]
pub struct Histogram {
    /// The count in each bucket. Unlike Prometheus's buckets, these are not cumulative.
    pub buckets: [u64; BUCKET_BOUNDS.len()],
    pub sum: f64,
}

impl Histogram {
    pub fn observe(&mut self, value: Duration) {
        let seconds = value.as_secs_f64();
        self.buckets[BUCKET_BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        self.sum += seconds;
    }
}

/// The counters and histograms behind `/metrics`.
#[derive(Default)]
pub struct Stats {
    pub prompt_tokens: u64,
    pub output_tokens: u64,
    pub cache_queries: u64,
    pub cache_hits: u64,
    pub preemptions: u64,
    /// Requests that ended because the model stopped.
    pub stopped: u64,
    /// Requests that ended at a length limit.
    pub capped: u64,
    /// Requests that were cancelled.
    pub aborted: u64,
    pub ttft: Histogram,
    pub itl: Histogram,
    pub tpot: Histogram,
    pub e2e: Histogram,
    pub queue: Histogram,
    pub prefill: Histogram,
    pub decode: Histogram,
}
