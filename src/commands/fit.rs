//! The `fit` command: a twin of a server, from saved runs or from loads that it sends itself.

use std::io::stdout;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use runner::saved::{self, FitOptions};
use runner::{Benchmark, RunSpec, StrategySpec, Verdict};

use crate::exit::{Exit, OrExit, Result};
use crate::flags::access::AccessFlags;
use crate::flags::bench::Progress;
use crate::flags::values;
use crate::terminal::progress::ProgressSink;
use crate::terminal::results::style;
use crate::{output, signals};

const EXAMPLES: &str = "\
Examples:
  tokometer fit localhost:8000 --out twin.json
  tokometer fit runs/sweep --out twin.json
  tokometer fit benchmarks.json --prefix-tokens 1024 --out twin.json";

/// Fit a twin: a small model of a server, from which `predict` answers without it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The server to measure; or run folders, or results of GuideLLM, AIPerf or vLLM that hold single requests
    #[arg(value_name = "URL|RUN", required = true)]
    sources: Vec<PathBuf>,

    /// Where the twin goes
    #[arg(long, short, value_name = "FILE", default_value = "twin.json")]
    out: PathBuf,

    /// The model's name, or a part of it [default: the only one]
    #[arg(long, short, value_name = "NAME")]
    model: Option<String>,

    /// The length of a prefix that all prompts of the runs share, where their records do not show it
    #[arg(long, value_name = "N")]
    prefix_tokens: Option<u32>,

    #[command(flatten)]
    measuring: MeasuringFlags,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Measuring a server")]
struct MeasuringFlags {
    /// How long to measure [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    budget: Option<Duration>,

    /// The folder for the run of those measurements [default: runs/TIME]
    #[arg(long, value_name = "DIR")]
    run_out: Option<PathBuf>,

    /// How long to wait for a server that is still starting
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    wait: Option<Duration>,

    /// How to show progress [default: live on a terminal, else lines]
    #[arg(long, value_name = "KIND")]
    progress: Option<Progress>,
}

pub fn run(args: Args) -> Result {
    let runs = match url(&args)? {
        Some(url) => match measure(url, &args)? {
            Some(folder) => vec![folder],
            None => return Ok(Exit::Interrupted),
        },
        None => args.sources.clone(),
    };
    let options =
        FitOptions { model: args.model.filter(|_| runs == args.sources), prefix_tokens: args.prefix_tokens };
    let twin = saved::fit(&runs, &options, |notice| output::note(notice))?;
    output::result(report::terminal::fit(&twin, style(&stdout())))?;
    if !twin.describes_server() {
        return Ok(Exit::Failed);
    }
    store::write_twin(&args.out, &twin).or_exit(Exit::Failed)?;
    output::note(format_args!("\nTwin: {}", args.out.display()));
    Ok(Exit::Success)
}

/// A source that is no file and has a port or a scheme is a server.
fn url(Args { sources, prefix_tokens, measuring, out, .. }: &Args) -> anyhow::Result<Option<String>> {
    let texts =
        sources.iter().filter(|source| !source.exists()).map(|source| source.to_string_lossy().into_owned());
    let url = texts.into_iter().find(|text| text.contains(':') && !text.starts_with("s3://"));
    ensure!(!out.is_dir(), "--out names the twin's file, but {} is a folder", out.display());
    ensure!(
        !sources.iter().any(|it| store::files::canonical(it) == store::files::canonical(out)),
        "--out would replace an input"
    );
    match url {
        Some(_) => {
            ensure!(
                sources.len() == 1,
                "`fit` takes one server, or saved runs. For replicas, fit one and use `predict --replicas`"
            );
            ensure!(
                prefix_tokens.is_none(),
                "--prefix-tokens describes saved runs; for a server, `fit` chooses the prompts"
            );
        }
        None => ensure!(
            measuring.budget.is_none() && measuring.run_out.is_none(),
            "--budget and --run-out need a server's URL"
        ),
    }
    Ok(url)
}

/// Returns the run's folder, unless it was interrupted.
fn measure(url: String, Args { model, measuring, access, .. }: &Args) -> Result<Option<PathBuf>> {
    let mut spec = RunSpec::default();
    spec.arms.server = access.spec(vec![url])?;
    spec.arms.server.wait = measuring.wait.unwrap_or_default();
    spec.arms.models.extend(model.clone());
    spec.load.strategy = StrategySpec::Fit { budget: measuring.budget };
    spec.output.folder.clone_from(&measuring.run_out);

    let (benchmark, interrupted) = (Benchmark::new(spec)?, signals::watch().or_exit(Exit::Failed)?);
    let outcome = benchmark.run(interrupted, &mut [&mut ProgressSink::new(measuring.progress, false)])?;
    outcome.notices.iter().for_each(output::note);
    let folder = outcome.report?.parent().map(PathBuf::from).unwrap_or_default();
    output::note(format_args!("The measurements are in {}.", folder.display()));
    Ok((outcome.verdict != Verdict::Interrupted).then_some(folder))
}
