//! The `run` command: one stage for each model, length and load level.

use anyhow::anyhow;
use runner::Benchmark;

use super::{benchmark, versus};
use crate::exit::Result;
use crate::flags::bench::BenchFlags;
use crate::flags::load::LoadFlags;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::flags::spec::run_spec;

const EXAMPLES: &str = "\
Examples:
  tokometer run localhost:8000
  tokometer run localhost:8000 --concurrency 1,8,64 --input-tokens 1024 --output-tokens 256
  tokometer run localhost:8000 --sweep
  tokometer run localhost:8000 --rate 20 --duration 2m --slo 'ttft.p99<500ms'
  tokometer run localhost:11434 --model qwen,gemma --prompt 'Why is the sky blue?' --requests 3
  tokometer run localhost:8000 --workload trace.jsonl --speed 2
  tokometer run scenario.toml --tag version=1.2";

/// Benchmark a server
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten, next_help_heading = None)]
    bench: BenchFlags,
    #[command(flatten)]
    shards: ShardFlags,
}

pub fn run(Args { load, bench, shards }: Args, settings: &Settings) -> Result {
    if bench.request.think.len() > 1 {
        if bench.url.len() + bench.url_flag.len() > 1
            || shards.start_at.is_some()
            || settings.0.contains_key("shard")
        {
            return Err(anyhow!(
                "a list for --think takes one URL and no shards; `versus` takes replicas in an [[arm]]"
            )
            .into());
        }
        return versus::run_arms(Default::default(), &bench, settings);
    }
    let spec = run_spec(&bench, load.strategy(bench.pacing.arrival)?, &shards, settings)?;
    benchmark::run("run", || Benchmark::new(spec), &bench, settings)
}
