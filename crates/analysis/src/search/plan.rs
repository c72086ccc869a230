//! What a capacity search is allowed to do, and what it asks of each trial.

use record::{ArrivalProcess, By, Load, Nanos};

/// The settings of a capacity search.
#[derive(Debug, Clone, Copy)]
pub struct SearchSettings {
    /// Whether it varies the rate or the concurrency.
    pub by: By,
    pub arrival: ArrivalProcess,
    /// The time for the whole search.
    pub budget: Nanos,
    /// The highest load to send.
    pub max_load: f64,
    /// The mean number of steps that the workload plans for a session.
    pub session_steps: f64,
}

/// The load and the length of one trial.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TrialPlan {
    pub load: Load,
    /// It sends until it reaches either of these, unless its verdict is clear before.
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// How long to leave the server idle before the trial.
    pub pause: Nanos,
    /// The time from its start after which it may end early as passed.
    pub(super) earliest: Nanos,
    /// The time from its start at which requests still in flight are cancelled.
    pub(super) cancel_after: Nanos,
    /// How long a trial that has missed a target waits for its requests before it cancels them.
    pub(super) grace: Nanos,
}
