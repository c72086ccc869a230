//! What a strategy decides about one stage.

use record::{Load, LoadSchedule, Nanos};
use workload::{StageLengths, Workload};

const MIN_SESSIONS_PER_STREAM: f64 = 3.0;

/// One load, and how long it lasts.
#[derive(Debug, Clone)]
pub(crate) struct Level {
    pub load: Load,
    /// How the load changes over the stage. `load` is then its peak.
    pub schedule: Option<LoadSchedule>,
    pub max_in_flight: Option<u32>,
    pub requests: Option<u64>,
    pub duration: Option<Nanos>,
    /// The lengths that override the workload's.
    pub lengths: StageLengths,
    /// The input and output length for what the user left open, if they are not the usual ones.
    pub default_lengths: Option<(u32, u32)>,
    /// Which repeat of the same level this is, from 0.
    pub repeat: u32,
    /// How long to leave the server alone before it.
    pub pause: Nanos,
    /// How long after the agreed start of a sharded run it starts.
    pub offset: Nanos,
    /// Its number in a capacity search. A later trial draws its own arrivals and lengths, and needs no warm-up.
    pub trial: u64,
}

impl Level {
    /// A level that nothing ends yet.
    pub fn new(load: Load) -> Self {
        let (max_in_flight, requests, duration, lengths, default_lengths, repeat, pause, offset, trial) =
            Default::default();
        Self {
            load,
            schedule: None,
            max_in_flight,
            requests,
            duration,
            lengths,
            default_lengths,
            repeat,
            pause,
            offset,
            trial,
        }
    }

    pub fn one_stream() -> Self {
        Self::new(Load::Concurrency(1))
    }
}

/// How many requests a closed loop sends for each stream: `usual`, or those of a few whole sessions if that is more.
/// Otherwise the first sessions would use them all up, and leave the other streams idle.
pub(crate) fn requests_per_stream(usual: u64, workload: &Workload) -> u64 {
    usual.max((MIN_SESSIONS_PER_STREAM * workload.mean_turns()) as u64)
}
