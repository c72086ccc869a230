//! The `capacity` command: trials at loads that a search chooses, within a budget of time.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use record::By;
use runner::{Benchmark, CapacitySpec, StrategySpec};

use super::benchmark;
use crate::exit::Result;
use crate::flags::bench::BenchFlags;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::flags::spec::run_spec;
use crate::flags::values;

const EXAMPLES: &str = "\
Examples:
  tokometer capacity localhost:8000 --slo 'ttft.p99<500ms'
  tokometer capacity localhost:8000 --slo 'ttft.p99<1s,tpot.p50<30ms' --preset chat --demand 200req/s
  tokometer capacity localhost:8000 --slo 'tpot.p90<25ms' --by concurrency --budget 3m
  tokometer capacity localhost:8000 --slo 'ttft.p90<5s' --by concurrency --preset agent --gpus 8";

/// Find the highest load that meets latency targets
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten, next_help_heading = None)]
    bench: BenchFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
struct SearchFlags {
    /// What to vary: requests a second, or requests in flight. Both count sessions if they have several steps
    /// [default: rate]
    #[arg(long, value_name = "LOAD", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(By::WORDS).try_map(|word| word.to_lowercase().parse::<By>()))]
    by: Option<By>,

    /// The longest that the search may take. It ends sooner once the answer is precise [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    budget: Option<Duration>,

    /// A load that a fleet must carry: says how many replicas that takes. 200req/s counts requests, and a bare number
    /// is in the unit of --by, which counts sessions if they have several steps
    #[arg(long, value_name = "RATE", value_parser = demand, allow_negative_numbers = true)]
    demand: Option<(f64, bool)>,

    /// Never send more than this load, in the unit of --by
    #[arg(long, value_name = "LOAD", value_parser = values::positive, allow_negative_numbers = true)]
    max_load: Option<f64>,
}

pub fn run(Args { search, bench }: Args, settings: &Settings) -> Result {
    let SearchFlags { by, budget, demand, max_load } = search;
    let (demand, demand_in_requests) = (demand.map(|demand| demand.0), demand.is_some_and(|demand| demand.1));
    let arrival = bench.pacing.arrival;
    let strategy =
        StrategySpec::Capacity(CapacitySpec { by, arrival, budget, demand, demand_in_requests, max_load });
    let spec = run_spec(&bench, strategy, &ShardFlags::default(), settings)?;
    benchmark::run("capacity", || Benchmark::new(spec), &bench, settings)
}

/// The number, and whether it is in requests a second.
fn demand(text: &str) -> std::result::Result<(f64, bool), &'static str> {
    let text = text.trim().to_lowercase();
    let in_requests = ["req/s", "requests/s", "rps"].iter().find_map(|unit| text.strip_suffix(unit));
    let number = values::positive(in_requests.unwrap_or(&text));
    Ok((
        number.map_err(|_| "expected a number above zero, or a rate such as 200req/s")?,
        in_requests.is_some(),
    ))
}
