//! The `predict` command: a run or a capacity search on a twin, without its server.

use std::path::PathBuf;

use anyhow::anyhow;
use runner::{Benchmark, StrategySpec, TwinSpec};
use twin::{Known, Limit, LimitName, Routing};

use super::benchmark;
use crate::exit::{Exit, OrExit, Result};
use crate::flags::bench::{BenchFlags, GateFlags, OutputFlags, PacingFlags, Progress, PromptFlags};
use crate::flags::load::LoadFlags;
use crate::flags::search::SearchFlags;
use crate::flags::settings::Settings;
use crate::flags::shard::ShardFlags;
use crate::flags::spec::run_spec;
use crate::flags::workload::{WorkloadFlags, one_of};

const EXAMPLES: &str = "\
Examples:
  tokometer predict twin.json --rate 5,10,20 --preset rag
  tokometer predict twin.json --slo 'ttft.p99<500ms' --preset chat --demand 200req/s
  tokometer predict twin.json --workload trace.jsonl --replicas 8 --routing session
  tokometer predict twin.json --concurrency 64 --set slots=32";

/// Predict a run from a twin, without the server. With --slo and no load, predict its capacity
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("budget", |arg| arg.help("The most of the twin's own time that a search may take [default: 24h]")))]
pub struct Args {
    /// What `tokometer fit` wrote
    #[arg(value_name = "TWIN")]
    twin: PathBuf,

    /// A TOML file of these flags. Flags override it
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,

    /// Put this many copies of the server behind a router
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "What if")]
    replicas: u32,

    /// How that router chooses [default: round-robin]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = one_of::<Routing>(Routing::WORDS))]
    #[arg(help_heading = "What if")]
    routing: Option<Routing>,

    /// Change a limit: slots, step_tokens or kv_tokens; may be repeated
    #[arg(long, value_name = "LIMIT=VALUE", value_delimiter = ',', value_parser = limit, help_heading = "What if")]
    set: Vec<(LimitName, u64)>,

    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    pacing: PacingFlags,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    prompts: PromptFlags,
    #[command(flatten)]
    gates: GateFlags,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn run(args: Args, settings: &Settings) -> Result {
    let Args {
        twin,
        scenario,
        replicas,
        routing,
        set,
        load,
        pacing,
        search,
        workload,
        prompts,
        gates,
        output,
    } = args;
    let mut twin = store::read_twin(&twin).or_exit(Exit::BadInput)?;
    set.into_iter().for_each(|(name, value)| twin.limits[name] = Limit { value, known: Known::Stated });

    let capacity = search.spec(pacing.arrival);
    let strategy = load.strategy(pacing.arrival.filter(|_| gates.slo.is_none() || !load.rate.is_empty()))?;
    let strategy = match (search.is_given(), strategy == StrategySpec::default()) {
        (true, true) => StrategySpec::Capacity(capacity),
        (true, false) => {
            return Err(anyhow!(
                "--by, --budget, --demand and --max-load are for a search, which takes no load"
            )
            .into());
        }
        (false, _) => strategy,
    };
    if output.metrics_port.is_some() {
        return Err(
            anyhow!("--metrics-port: a prediction takes no real time, so it has no live metrics").into()
        );
    }
    // The twin's time is not the terminal's, so a live view would show nothing true.
    let output = OutputFlags { progress: Some(Progress::None), ..output };
    let (url, url_flag, dry_run, request, access, server) = Default::default();
    let bench = BenchFlags {
        url,
        url_flag,
        scenario,
        dry_run,
        request,
        pacing,
        workload,
        prompts,
        gates,
        output,
        access,
        server,
    };
    let spec = run_spec(&bench, strategy, &ShardFlags::default(), settings)?;
    let twin = TwinSpec { twin, replicas, routing: routing.unwrap_or_default() };
    benchmark::run("predict", || Benchmark::predict(spec, twin, capacity), &bench, settings)
}

fn limit(text: &str) -> std::result::Result<(LimitName, u64), String> {
    let (name, value) = text.split_once('=').ok_or("expected LIMIT=VALUE, such as slots=64")?;
    let name =
        name.trim().replace('-', "_").parse().map_err(|error: record::UnknownWord| error.to_string())?;
    let value = crate::flags::bench::tokens(value.trim()).ok().filter(|&value| value > 0);
    Ok((name, value.ok_or("expected a whole number above zero, such as 64 or 400k")?))
}
