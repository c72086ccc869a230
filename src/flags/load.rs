//! The flags that say how hard to push, and for how long.

use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use record::{ArrivalProcess, Load, LoadSchedule};
use runner::{FixedSpec, MAX_STREAMS, StageLength, StrategySpec};

use super::level::{self, Level, Ramp};
use super::values;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// Closed loop: requests in flight, or sessions at once if they have several steps. A comma list runs one stage
    /// for each. A schedule such as 4:30s+4..64:2m is one stage
    #[arg(long, short, value_name = "N", value_delimiter = ',', conflicts_with = "rate")]
    #[arg(value_parser = level::concurrency, allow_negative_numbers = true)]
    #[arg(aliases = ["max-concurrency", "parallel", "num-concurrency", "num-concurrent-requests"])]
    pub concurrency: Vec<Level<u32>>,

    /// Open loop: requests a second (sessions, if they have several steps), or a ramp such as 1..50. A comma list
    /// runs one stage for each. A schedule such as 5:30s+5..40:2m+40:1m is one stage, which never drains
    #[arg(long, short, value_name = "RATE", value_delimiter = ',', value_parser = level::rate)]
    #[arg(aliases = ["request-rate", "rates", "target-qps"], allow_negative_numbers = true)]
    pub rate: Vec<Level<Ramp>>,

    /// Choose the levels: double the concurrency until past saturation, and mark the knee of the curve
    #[arg(long, conflicts_with_all = ["concurrency", "rate", "max_in_flight", "repeat"])]
    pub sweep: bool,

    /// The most requests in flight in an open loop. Waiting for a slot shows in the from_due figures
    #[arg(long, value_name = "N", conflicts_with = "concurrency")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_STREAMS)))]
    pub max_in_flight: Option<u32>,

    /// Requests in each stage
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    #[arg(aliases = ["request-count", "num-requests", "max-requests", "number"], allow_negative_numbers = true)]
    pub requests: Option<u64>,

    /// How long each stage sends [default: 30s, unless --requests or a file ends it]
    #[arg(long, short, value_name = "DURATION", value_parser = values::positive_duration)]
    pub duration: Option<Duration>,

    /// Run every stage this many times, to show the noise between runs
    #[arg(long, value_name = "N", alias = "num-runs", value_parser = value_parser!(u32).range(1..=1000))]
    pub repeat: Option<u32>,
}

impl LoadFlags {
    pub fn strategy(&self, arrival: Option<ArrivalProcess>) -> anyhow::Result<StrategySpec> {
        ensure!(arrival.is_none() || !self.rate.is_empty(), "--arrival needs --rate");
        let arrival = arrival.unwrap_or(ArrivalProcess::Poisson);
        let mut schedule = None;
        let mut peak_of = |steps: &LoadSchedule| schedule.insert(steps.clone()).peak();
        let mut loads = Vec::from_iter(self.concurrency.iter().map(|level| match level {
            Level::Plain(streams) => Load::Concurrency(*streams),
            Level::Schedule(steps) => Load::Concurrency(peak_of(steps) as u32),
        }));
        loads.extend(self.rate.iter().map(|level| match *level {
            Level::Plain((rate, ramp_to)) => Load::Rate { rate, arrival, ramp_to },
            Level::Schedule(ref steps) => Load::Rate { rate: peak_of(steps), arrival, ramp_to: None },
        }));
        let length = StageLength { requests: self.requests, duration: self.duration };
        let fixed =
            FixedSpec { loads, schedule, max_in_flight: self.max_in_flight, length, repeats: self.repeat };
        Ok(if self.sweep { StrategySpec::Sweep(length) } else { StrategySpec::Fixed(fixed) })
    }
}
