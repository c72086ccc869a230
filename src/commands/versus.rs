//! The `versus` command: which of several servers or settings is better.

use std::time::Duration;

use analysis::Figure;
use analysis::compare::{Thresholds, parse_gate};
use runner::{Benchmark, VersusSpec};

use super::benchmark;
use crate::exit::Result;
use crate::flags::arms::arms;
use crate::flags::bench::BenchFlags;
use crate::flags::load::LoadFlags;
use crate::flags::settings::Settings;
use crate::flags::values;
use crate::flags::vary::{self, Vary};

const EXAMPLES: &str = "\
Each URL, [[arm]] table or value of --vary is an arm. Every arm gets the same sessions, in turns, and --requests
and --duration count for each. Without a load it is concurrency 4, for at most a minute on each arm.

Examples:
  tokometer versus old:8000 new:8000
  tokometer versus old:8000 new:8000 --concurrency 32 --budget 5m --gate ttft.p90,throughput
  tokometer versus localhost:8000 --vary api=chat,responses --think on,off
  tokometer versus localhost:8080 --serve 'llama-server -m model.gguf -np {slots}' --vary slots=1,4,16 -c 16
  tokometer versus providers.toml --slo 'ttft.p90<1s'";

/// Say which of several servers or settings is better
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("url", |arg| arg.help("One server for each arm, or a scenario file with [[arm]] tables")))]
pub struct Args {
    #[command(flatten)]
    versus: VersusFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten, next_help_heading = None)]
    bench: BenchFlags,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Arms and verdict")]
pub struct VersusFlags {
    /// An arm for each value of a flag of `run`, or of a {NAME} in --serve. Several give every combination
    #[arg(long, value_name = "NAME=A,B", value_parser = vary::parse)]
    vary: Vec<Vary>,

    /// Start each arm's server with this command, wait for it, and stop it afterwards. No shell reads it
    #[arg(long, value_name = "COMMAND", conflicts_with = "together")]
    serve: Option<String>,

    /// Load all arms at the same time, not in turns. Only for arms that share no hardware
    #[arg(long)]
    together: bool,

    /// The time for all of the load. Without --requests or --duration, it ends once the verdict is clear
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    budget: Option<Duration>,

    /// The figures that decide the verdict, as in `compare`. With this, a worse arm gives exit 1 [default:
    /// ttft.p50,tpot.p50,e2e.p50,throughput,error_rate]
    #[arg(long, value_name = "FIGURE,…", value_delimiter = ',', value_parser = parse_gate)]
    gate: Vec<Figure>,

    /// The smallest change that counts, for all figures or for some, as in 5%,ttft.p99=20% [default: 3%]
    #[arg(long, value_name = "SHARE,…")]
    threshold: Option<Thresholds>,
}

pub fn run(Args { versus, bench, .. }: Args, settings: &Settings) -> Result {
    run_arms(versus, &bench, settings)
}

/// Each arm's flags are read from `settings`. `bench` gives only those of the whole run.
pub fn run_arms(flags: VersusFlags, bench: &BenchFlags, settings: &Settings) -> Result {
    let spec = VersusSpec {
        arms: arms(settings, &flags.vary, flags.serve.as_deref())?,
        together: flags.together,
        budget: flags.budget,
        gates: flags.gate.iter().map(ToString::to_string).collect(),
        thresholds: flags.threshold.map(|thresholds| thresholds.to_string()),
    };
    benchmark::run("versus", || Benchmark::versus(spec), bench, settings)
}
