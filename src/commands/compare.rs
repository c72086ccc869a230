//! The `compare` command: whether the new runs are worse than the base ones.

use std::io;
use std::path::{Path, PathBuf};

use analysis::compare::{self, Options, Run, Thresholds};
use analysis::{Analysis, Figure};
use anyhow::anyhow;

use crate::exit::{Exit, OrExit, Result};
use crate::output;
use crate::terminal::results;

const DEFAULT_THRESHOLD: f64 = 0.05;

/// Say whether a change made the server worse
#[derive(clap::Args)]
#[command(
    override_usage = "tokometer compare [OPTIONS] <BASE> <NEW>\n       \
                      tokometer compare [OPTIONS] --base <RUN>... --new <RUN>...",
    after_help = "\
It exits with 1 only where a gated figure is worse beyond both the noise and the threshold. Runs with the same
--seed show smaller changes, and three runs a side (or --repeat 3) take in run-to-run noise.

Examples:
  tokometer compare runs/before runs/after
  tokometer compare --base runs/main-* --new runs/branch-* --format markdown
  tokometer compare s3://bench/v1 s3://bench/v2 --gate ttft.p90,throughput --threshold 10%"
)]
pub struct Args {
    /// The run to compare against, or a folder or comma-separated list of repeated runs; local or s3://. Another
    /// tool's result will do if it holds single requests
    #[arg(value_name = "BASE", required_unless_present_any = ["base", "new"], requires = "new_run")]
    #[arg(conflicts_with_all = ["base", "new"])]
    base_run: Option<PathBuf>,

    /// The run under test, or its repeats
    #[arg(value_name = "NEW")]
    new_run: Option<PathBuf>,

    /// The repeated runs of the base side, in place of BASE
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "new", help_heading = "Repeated runs")]
    base: Vec<PathBuf>,

    /// The repeated runs of the new side, in place of NEW
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "base", help_heading = "Repeated runs")]
    new: Vec<PathBuf>,

    /// The figures that can fail it: a latency with mean, p50, p90, p95 or p99, throughput, requests_per_s,
    /// goodput, cost or error_rate [default: ttft.p50,tpot.p50,e2e.p50,throughput,error_rate]
    #[arg(long, value_name = "FIGURE,…", value_delimiter = ',', value_parser = compare::parse_gate)]
    #[arg(help_heading = "Verdict")]
    gate: Vec<Figure>,

    /// The smallest change that counts as a regression, for all figures or for some, as in 5%,ttft.p99=20%
    #[arg(long, value_name = "SHARE,…", default_value = "5%", help_heading = "Verdict")]
    threshold: Thresholds,

    /// Also exit with 1 where the noise leaves room for a regression in a gated figure
    #[arg(long, help_heading = "Verdict")]
    fail_inconclusive: bool,

    /// How to print the comparison
    #[arg(long, value_enum, default_value_t = Format::Text, help_heading = "Output")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
    Json,
    /// A test case for each gated figure, for a CI system
    Junit,
}

pub fn run(args: Args) -> Result {
    let base = side(args.base_run.into_iter().chain(args.base))?;
    let new = side(args.new_run.into_iter().chain(args.new))?;
    let [base, new] = [&base, &new]
        .map(|side| side.iter().map(|(name, analysis)| Run { name, analysis }).collect::<Vec<_>>());
    let comparison = compare::compare(
        &base,
        &new,
        &Options { gates: args.gate, thresholds: args.threshold.or_general(DEFAULT_THRESHOLD) },
    )
    .or_exit(Exit::BadInput)?;
    match args.format {
        Format::Text => {
            output::result(report::terminal::comparison(&comparison, results::style(&io::stdout())))?
        }
        Format::Markdown => output::result(report::markdown::comparison(&comparison))?,
        Format::Json => output::json(&comparison)?,
        Format::Junit => output::result(export::junit::of_comparison(&comparison, args.fail_inconclusive))?,
    }
    match comparison.undecided {
        _ if comparison.regressed => Ok(Exit::Failed),
        Some(reason) => Err(anyhow!("the gate could not be checked: {reason}").into()),
        None if comparison.inconclusive && args.fail_inconclusive => Ok(Exit::Failed),
        None => Ok(Exit::Success),
    }
}

/// The runs of one side, by name.
fn side(arguments: impl Iterator<Item = PathBuf>) -> Result<Vec<(String, Analysis)>> {
    let locations: Vec<PathBuf> = arguments.flat_map(|argument| split(&argument)).collect();
    Ok(runner::saved::load_distinct(&locations, |notice| output::note(notice))?)
}

/// A comma separates runs unless it is part of a name that exists.
fn split(argument: &Path) -> Vec<PathBuf> {
    match argument.to_str() {
        Some(list) if list.contains(',') && !argument.exists() => {
            list.split(',').filter(|name| !name.is_empty()).map(PathBuf::from).collect()
        }
        _ => vec![argument.to_owned()],
    }
}
