//! What the engine counts about itself.

use std::ops::Range;
use std::time::Duration;

use super::request::{EngineOutput, EngineRequest, Timeline};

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

impl Stats {
    /// Counts the `tokens` of a request that came due `at`, notes them in its timeline, and makes their output.
    pub fn count_tokens(
        &mut self,
        request: &EngineRequest,
        timeline: &mut Timeline,
        tokens: Range<u32>,
        at: Duration,
    ) -> EngineOutput {
        if tokens.start == 0 {
            timeline.first_token = at;
            self.prompt_tokens += u64::from(request.prompt_tokens);
            self.ttft.observe(at - timeline.arrival);
        } else {
            self.itl.observe(at.saturating_sub(timeline.last_token));
        }
        timeline.last_token = at;
        self.output_tokens += tokens.len() as u64;
        let done = tokens.end == request.output_tokens;
        if done {
            self.count_finished(request, timeline);
        }
        EngineOutput {
            id: request.id,
            connection_index: request.connection_index,
            tokens,
            done,
            timeline: *timeline,
        }
    }

    fn count_finished(&mut self, request: &EngineRequest, timeline: &Timeline) {
        *(if request.capped { &mut self.capped } else { &mut self.stopped }) += 1;
        let decode = timeline.last_token - timeline.first_token;
        self.e2e.observe(timeline.last_token - timeline.arrival);
        self.queue.observe(timeline.scheduled - timeline.arrival);
        self.prefill.observe(timeline.first_token - timeline.scheduled);
        self.decode.observe(decode);
        if request.output_tokens > 1 {
            self.tpot.observe(decode / (request.output_tokens - 1));
        }
    }
}
