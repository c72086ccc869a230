//! The `workload` command: describes, converts and generates workload files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::value_parser;
use net::{HttpClient, Proxies, Tls};
use record::{ArrivalProcess, Load};
use workload::{OutputFormat, PromptForm, PromptSizer, StageSettings, Tokenizer, Workload, WriteError};

use crate::exit::{Exit, OrExit, Result};
use crate::flags::values;
use crate::flags::workload::{WorkloadFlags, one_of};
use crate::output;

const EXAMPLES: &str = "\
Examples:
  tokometer workload trace.csv
  tokometer workload trace.csv --window 10m..20m --out part.jsonl
  tokometer workload --preset chat --requests 1000 --rate 5 --out chat.jsonl
  tokometer workload --requests 500 --input-tokens normal:1000:200 --tokenizer gpt2 --out trtllm.json";

/// Generate, convert and describe workload files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The file to describe or convert; without one, the flags make a synthetic workload
    #[arg(conflicts_with_all = ["workload", "prompt"])]
    file: Option<PathBuf>,

    /// Write the workload to this file, or to standard output with `-`; a name ending in .gz is compressed
    #[arg(long, short, value_name = "FILE", help_heading = "Output")]
    out: Option<PathBuf>,

    /// The format to write [default: trtllm-json for a .json file, else jsonl]
    #[arg(long, requires = "out", help_heading = "Output", value_parser = one_of::<OutputFormat>(OutputFormat::WORDS))]
    format: Option<OutputFormat>,

    /// Save prompts in this form [default: as they are; text if synthetic; ids for TensorRT-LLM]
    #[arg(long, requires = "out", help_heading = "Output", value_parser = one_of::<PromptForm>(PromptForm::WORDS))]
    content: Option<PromptForm>,

    /// Replace the file if it exists
    #[arg(long, requires = "out", help_heading = "Output")]
    force: bool,

    /// Describe the workload as JSON
    #[arg(long, conflicts_with = "out", help_heading = "Output")]
    json: bool,

    /// How many requests [default: all of the file]
    #[arg(long, short = 'n', value_name = "N", help_heading = "Plan")]
    #[arg(value_parser = value_parser!(u64).range(1..=workload::MAX_WRITTEN_REQUESTS))]
    requests: Option<u64>,

    /// End the times after this long
    #[arg(long, value_name = "TIME", help_heading = "Plan", value_parser = values::positive_duration)]
    duration: Option<Duration>,

    /// Give it times: conversations a second, or a ramp such as 1..50 [default: the file's times, or none]
    #[arg(long, value_name = "RATE", help_heading = "Plan", value_parser = crate::flags::level::ramp)]
    rate: Option<(f64, Option<f64>)>,

    /// The gaps between them: poisson (exponential), constant or gamma:SHAPE [default: poisson]
    #[arg(long, value_name = "KIND", requires = "rate", help_heading = "Plan")]
    arrival: Option<ArrivalProcess>,

    /// Fixes lengths, times, sharing and text
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Plan")]
    seed: u64,

    /// Changes the text, and nothing else
    #[arg(long, value_name = "TEXT", help_heading = "Plan")]
    salt: Option<String>,

    /// A tokenizer.json, its folder or a hub name, for exact lengths and token ids
    #[arg(long, value_name = "NAME", help_heading = "Plan")]
    tokenizer: Option<String>,

    #[command(flatten)]
    flags: WorkloadFlags,
}

pub fn run(mut args: Args) -> Result {
    args.flags.workload = args.file.take().or(args.flags.workload.take());
    let workload = Workload::open(vec![args.flags.spec()?.into()]).or_exit(Exit::BadInput)?;
    args.flags.preset_notice().into_iter().chain(workload.notices()).for_each(output::note);
    let settings = settings(&args, &workload)?;

    let Some(path) = &args.out else {
        let profile = workload.profile(&settings).context("the workload has no end")?;
        if args.json { output::json(&profile) } else { output::result(profile) }?;
        return Ok(Exit::Success);
    };
    let format = args.format.map_or_else(|| OutputFormat::for_name(path), Ok).or_exit(Exit::BadInput)?;
    let to_stdout = path.as_os_str() == "-";
    let written = match to_stdout {
        true => workload.write(&settings, format, args.content, &mut std::io::stdout().lock()),
        false => workload::save(path, args.force, |out| workload.write(&settings, format, args.content, out)),
    };
    match written {
        Ok(notices) => notices.into_iter().for_each(output::note),
        Err(WriteError::Refused(why)) => return Err(anyhow!(why).into()),
        Err(WriteError::Io(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
        Err(error) => {
            Err(error).context(format!("{} cannot be written", path.display())).or_exit(Exit::Failed)?
        }
    }
    if let (false, Some(totals)) = (to_stdout, workload.totals(&settings)) {
        output::note(format_args!("Wrote {} requests to {} as {format}.", totals.requests, path.display()));
    }
    Ok(Exit::Success)
}

fn settings(args: &Args, workload: &Workload) -> anyhow::Result<StageSettings> {
    let load = match args.rate {
        Some((rate, ramp_to)) => {
            Load::Rate { rate, arrival: args.arrival.unwrap_or(ArrivalProcess::Poisson), ramp_to }
        }
        None if workload.has_times() => Load::Replay,
        None if args.duration.is_some() => anyhow::bail!("--duration needs --rate, or a file with times"),
        None => Load::Concurrency(1),
    };
    anyhow::ensure!(
        workload.grid().len() == 1,
        "a workload file has one distribution for each length, not a list"
    );
    let mut settings = StageSettings {
        seed: args.seed,
        salt: args.salt.clone().unwrap_or_default(),
        requests: args.requests,
        duration: args.duration.map(Into::into),
        ..StageSettings::new(load)
    };
    let ends = args.requests.is_some() || args.duration.is_some() || workload.rows().is_some();
    anyhow::ensure!(
        ends,
        "give a FILE, or the size of a synthetic workload: --requests, or --rate with --duration"
    );
    if args.requests.is_none() && args.duration.is_some() {
        let requests = workload.totals(&settings).map_or(0, |totals| totals.requests);
        anyhow::ensure!(
            requests <= workload::MAX_WRITTEN_REQUESTS,
            "that is about {requests} requests; a file holds at most {}",
            workload::MAX_WRITTEN_REQUESTS
        );
    }
    if let Some(name) = &args.tokenizer {
        let tokenizer =
            Tokenizer::load(name, &HttpClient::new(&Tls::new(None, false)?, Proxies::from_env())?)?;
        settings.sizer = PromptSizer::exact(&tokenizer);
        settings.tokenizer = Some(Arc::new(tokenizer));
    }
    Ok(settings)
}
