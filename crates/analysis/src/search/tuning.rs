//! The constants by which a capacity search chooses its trials.
//!
//! A name that ends in `LATENCIES` is a multiple of the mean end-to-end time of a request. One that ends in `PARTS` is a
//! divisor: with 20 `BUDGET_PARTS`, something gets a twentieth of the budget.

use record::Nanos;

// When the search ends. A precision is the interval's half-width, as a share of the answer.

pub const TARGET_PRECISION: f64 = 0.015;
/// Once the search has sent `REQUEST_BUDGET` requests, this precision is enough.
pub const FALLBACK_PRECISION: f64 = 0.15;
pub const REQUEST_BUDGET: usize = 24_000;
/// The client's own limit is only worth finding roughly.
pub const CLIENT_LIMIT_PRECISION: f64 = 0.15;
/// This many trials must lie within `NEAR_SHARE` of the final interval, and twice as many if they are short.
pub const MIN_NEAR_TRIALS: usize = 4;
pub const NEAR_SHARE: f64 = 0.05;
pub const MAX_TRIALS: usize = 100;
/// The rate is raised no further once a trial was planned at this many times the rate that it had.
pub const MAX_SHORTFALL: f64 = 3.0;

// The baseline and health checks.

/// The baseline sends this many requests, unless its part of the budget runs out first.
pub const BASELINE_REQUESTS: u64 = 20;
/// If this many sessions have more steps, it sends those.
pub const BASELINE_SESSIONS: f64 = 3.0;
pub const BASELINE_BUDGET_PARTS: f64 = 30.0;
pub const MIN_BASELINE_DURATION: Nanos = Nanos::from_millis(50);
/// A baseline that misses a target is repeated at this many times the length.
pub const BASELINE_RETRY_SCALE: f64 = 3.0;
/// A health check sends this many requests, or only one if the budget is at most `SHORT_BUDGET_LATENCIES`.
pub const HEALTH_CHECK_REQUESTS: u64 = 2;
pub const SHORT_BUDGET_LATENCIES: f64 = 50.0;
/// The pause before a repeated health check is this, doubled for each failure up to `MAX_BACKOFF_DOUBLINGS`.
pub const BACKOFF_MS: i64 = 500;
pub const MAX_BACKOFF_DOUBLINGS: usize = 6;
/// A health check may take this long, or `HEALTH_CHECK_TIMEOUT_LATENCIES` if that is longer.
pub const HEALTH_CHECK_TIMEOUT_S: f64 = 60.0;
pub const HEALTH_CHECK_TIMEOUT_LATENCIES: f64 = 30.0;

// The size of a trial.

/// A bracketing trial sends about this many requests, unless its part of the budget runs out first.
pub const BRACKET_REQUESTS: f64 = 60.0;
pub const BRACKET_BUDGET_PARTS: f64 = 20.0;
/// A narrowing trial sends half as many requests as all earlier trials together, within these limits.
pub const MIN_NARROWING_REQUESTS: f64 = 250.0;
pub const MAX_NARROWING_REQUESTS: f64 = 3500.0;
/// The time that is left is divided as if narrowing took this many trials.
pub const PLANNED_NARROWINGS: u32 = 6;
pub const MIN_REQUESTS_PER_STREAM: f64 = 10.0;
/// No trial is planned shorter than this, however fast the server is.
pub const MIN_TRIAL_S: f64 = 0.4;
/// A trial should last this long, so that the server reaches its steady state. Each narrowing trial adds one
/// latency, up to `MAX_EXTRA_LATENCIES`.
pub const STEADY_LATENCIES: f64 = 3.0;
pub const MAX_EXTRA_LATENCIES: u32 = 7;
/// However little time there is, a trial lasts this long.
pub const MIN_TRIAL_LATENCIES: f64 = 2.0;
pub const MIN_NARROWING_LATENCIES: f64 = 2.5;
/// The time that is kept free for a trial's last requests to finish, plus `DRAIN_SLACK_S`.
pub const DRAIN_LATENCIES: f64 = 1.5;
pub const DRAIN_SLACK_S: f64 = 0.1;
/// A trial of sessions is planned this many times as long as it must be, since sessions slow down under load. It gets
/// no more than its part of the budget for that.
pub const SESSION_TRIAL_MARGIN: f64 = 1.5;
pub const SESSION_BUDGET_PARTS: f64 = 10.0;
/// A narrowing trial may end as passed after one of this many parts of its duration.
pub const EARLY_PASS_PARTS: f64 = 3.0;

// The waits around a trial. Each scales with both the latency and the budget, to suit fast and slow servers alike.

/// The pause before a trial is the shorter of one such part of a latency and one such part of the budget.
pub const PAUSE_LATENCY_PARTS: f64 = 10.0;
pub const PAUSE_BUDGET_PARTS: f64 = 600.0;
/// A trial is cancelled once it has overrun its duration by the longer of these.
pub const OVERRUN_LATENCIES: f64 = 20.0;
pub const OVERRUN_BUDGET_PARTS: f64 = 5.0;
/// A trial that has missed a target waits for its requests for the longer of these.
pub const GRACE_LATENCIES: f64 = 2.0;
pub const GRACE_BUDGET_PARTS: f64 = 60.0;

// The load of a trial.

/// The first rate would keep this many requests in flight on the idle server.
pub const FIRST_IN_FLIGHT: f64 = 2.0;
/// The same where the budget is below `TINY_BUDGET_LATENCIES`, and leaves no time to recover from an overload.
pub const CAUTIOUS_FIRST_IN_FLIGHT: f64 = 0.5;
pub const TINY_BUDGET_LATENCIES: f64 = 20.0;
/// While no trial has failed, the load is multiplied by one of these; a concurrency by one more. The less the latency
/// has grown over the idle server's, the further away the limit is.
pub const LARGE_STEP: f64 = 6.0;
pub const LARGE_STEP_BELOW_SLOWDOWN: f64 = 1.3;
pub const MEDIUM_STEP: f64 = 3.0;
pub const MEDIUM_STEP_BELOW_SLOWDOWN: f64 = 2.0;
pub const SMALL_STEP: f64 = 2.0;
/// A narrowing trial stays between these shares of the interval, so that either verdict shrinks it.
pub const MIN_INTERVAL_POSITION: f64 = 0.3;
pub const MAX_INTERVAL_POSITION: f64 = 0.7;
/// In an interval of at most this many streams, the levels beside the estimate are tried directly.
pub const NARROW_INTERVAL_STREAMS: f64 = 3.0;
/// Where the queue is the limit, trials alternate between this many standard errors above the estimate, as only a
/// clear overload measures the rate that the server can sustain, and `BELOW_SATURATION_SHARE` of it.
pub const OVERLOAD_STANDARD_ERRORS: f64 = 6.0;
pub const BELOW_SATURATION_SHARE: f64 = 0.95;
/// While no trial has passed, the rate is divided by this, down to `MIN_UTILISATION`.
pub const STEP_DOWN: f64 = 2.5;
/// At a rate that keeps the server busy for less than this share of the time, requests hardly ever overlap.
pub const MIN_UTILISATION: f64 = 0.02;
/// A search by concurrency gives up if one stream has failed this many times.
pub const MAX_ONE_STREAM_TRIALS: usize = 4;
