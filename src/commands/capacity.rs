//! The `capacity` command: trials at loads that a search chooses, within a budget of time.

use runner::{Benchmark, StrategySpec};

use super::benchmark;
use crate::exit::Result;
use crate::flags::bench::BenchFlags;
use crate::flags::search::SearchFlags;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::flags::spec::run_spec;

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

pub fn run(Args { search, bench }: Args, settings: &Settings) -> Result {
    let strategy = StrategySpec::Capacity(search.spec(bench.pacing.arrival));
    let spec = run_spec(&bench, strategy, &ShardFlags::default(), settings)?;
    benchmark::run("capacity", || Benchmark::new(spec), &bench, settings)
}
