//! The `compare` command: whether the new runs are worse than the base ones.

use std::io;
use std::path::{Path, PathBuf};

use analysis::compare::{self, Options, Run};
use analysis::{Analysis, Figure};
use anyhow::anyhow;
use store::collect::{self, Input};

use crate::exit::{Exit, Result};
use crate::flags::values;
use crate::{output, results};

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
    /// The run to compare against, or a folder or comma-separated list of repeated runs; local or s3://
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
    /// goodput or error_rate [default: ttft.p50,tpot.p50,e2e.p50,throughput,error_rate]
    #[arg(long, value_name = "FIGURE,…", value_delimiter = ',', value_parser = compare::parse_gate)]
    #[arg(help_heading = "Verdict")]
    gate: Vec<Figure>,

    /// The smallest change that counts as a regression
    #[arg(long, value_name = "SHARE", default_value = "5%", value_parser = threshold, help_heading = "Verdict")]
    threshold: f64,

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
}

/// A latency can more than double, so a percentage may pass 100.
fn threshold(text: &str) -> std::result::Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(|digits| values::positive(digits).ok());
    percent.map_or_else(|| values::share(text), |percent| Ok(percent / 100.0))
}

pub fn run(args: Args) -> Result {
    let base = side(args.base_run.into_iter().chain(args.base))?;
    let new = side(args.new_run.into_iter().chain(args.new))?;
    let [base, new] = [&base, &new]
        .map(|side| side.iter().map(|(name, analysis)| Run { name, analysis }).collect::<Vec<_>>());
    let comparison = compare::compare(&base, &new, &Options { gates: args.gate, threshold: args.threshold })?;
    output::result(match args.format {
        Format::Text => report::terminal::comparison(&comparison, results::style(&io::stdout())),
        Format::Markdown => report::markdown::comparison(&comparison),
        Format::Json => serde_json::to_string_pretty(&comparison)?,
    })?;
    match comparison.undecided {
        _ if comparison.regressed => Ok(Exit::Failed),
        Some(reason) => Err(anyhow!("the gate could not be checked: {reason}").into()),
        None => Ok(Exit::Success),
    }
}

/// The runs of one side, by name. A run counts once, as a copy of it would pass for a repeat without noise.
fn side(arguments: impl Iterator<Item = PathBuf>) -> Result<Vec<(String, Analysis)>> {
    let locations: Vec<PathBuf> = arguments.flat_map(|argument| split(&argument)).collect();
    let found = collect::find(&locations)?;
    if let Some(error) = found.damaged.into_iter().next() {
        return Err(error.into());
    }
    let mut runs: Vec<(String, Analysis)> = Vec::new();
    for input in found.inputs {
        let location = match input {
            Input::Records(location) => location,
            Input::Figures(figures) => {
                let source = figures.source.display();
                output::note(format_args!("{source}: skipped, as it has no raw records to show its noise"));
                continue;
            }
        };
        let (name, (_, analysis)) = (location.folder.display().to_string(), results::load(&location.folder)?);
        match runs.iter().find(|(_, known)| known.summary.run_id == analysis.summary.run_id) {
            Some((first, _)) => {
                output::note(format_args!("{name}: skipped, as it is the same run as {first}"))
            }
            None => runs.push((name, analysis)),
        }
    }
    if runs.is_empty() {
        let places: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
        let advice = "expected what `tokometer run --out` wrote";
        return Err(anyhow!("{}: holds no run folder; {advice}", places.join(", ")).into());
    }
    Ok(runs)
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
