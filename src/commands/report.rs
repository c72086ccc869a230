//! The `report` command: every output of saved runs, made again from their records.

use std::io;
use std::path::{Path, PathBuf};

use analysis::Detail;
use anyhow::anyhow;
use record::RunInfo;
use report::RunView;
use serde_json::json;
use store::collect::{self, Collected, Input, Seen, Tool};
use store::table::Table;
use store::{RunLocation, SavedRun, place};

use crate::exit::{Exit, OrExit, Result};
use crate::{output, results};

/// Where several runs' report goes without `--out`.
const OVERLAY: &str = "overlay.html";

/// Rebuild the summary and report of saved runs, or overlay several
#[derive(clap::Args)]
#[command(after_help = "\
Without flags, it writes summary.json and report.html of each run anew, also after a crash. A folder of
shard-I-of-N folders is one run.

Examples:
  tokometer report runs/nightly
  tokometer report runs/before runs/after vllm-result.json --out both.html
  tokometer report s3://bench/sharded --format markdown")]
pub struct Args {
    /// Run folders, folders of runs or shards, collected tables, or other tools' results; local or s3://
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,

    /// Write this file, and leave the runs as they are [default: standard output; for HTML, the run's
    /// folder or overlay.html]
    #[arg(long, short, value_name = "FILE", help_heading = "Output")]
    out: Option<PathBuf>,

    /// What to write [default: by the name in --out, else html]
    #[arg(long, value_enum, help_heading = "Output")]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    /// The contents of summary.json; a list of them for several runs
    Json,
    /// The table of `collect`
    Csv,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Markdown => "md",
            Self::Json => "json",
            Self::Csv => "csv",
        }
    }

    fn of(out: &Path) -> Result<Self> {
        let extension = out.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match extension.as_str() {
            "md" | "markdown" => Ok(Self::Markdown),
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            "parquet" => Err(anyhow!("--out {}: `tokometer collect` writes Parquet", out.display()).into()),
            _ => Ok(Self::Html),
        }
    }
}

/// A run to show, with what only raw records tell.
struct Run {
    figures: Collected,
    ours: Option<(RunInfo, Detail)>,
}

pub fn run(args: Args) -> Result {
    let format = args.format.map_or_else(|| args.out.as_deref().map_or(Ok(Format::Html), Format::of), Ok)?;
    let out = args.out.as_deref().map(|out| output_file(out, format, &args.runs)).transpose()?;
    let rebuild = out.is_none() && format == Format::Html;
    let (runs, outcome) = gather(&args.runs, rebuild)?;
    let names = names(&runs);
    let views: Vec<_> = runs.iter().zip(&names).map(|(run, name)| run.view(name)).collect();

    if format == Format::Html {
        show(&runs, &views)?;
    }
    if let ([Run { figures, ours: Some(_) }], true) = (runs.as_slice(), rebuild) {
        if outcome.saved {
            output::note(format_args!("Report: {}", figures.source.join(store::REPORT).display()));
        }
        return Ok(outcome.code());
    }
    let text = match format {
        Format::Html => report::html::render(&views),
        Format::Markdown => report::markdown::overlay(&views),
        Format::Json => match runs.as_slice() {
            [run] => format!("{:#}\n", json!(run.figures.summary)),
            _ => format!("{:#}\n", json!(runs.iter().map(|run| &run.figures.summary).collect::<Vec<_>>())),
        },
        Format::Csv => Table::of(&runs.iter().map(|run| run.figures.clone()).collect::<Vec<_>>()).csv(),
    };
    match out.or_else(|| rebuild.then(|| OVERLAY.into())) {
        Some(out) => {
            place::write(&out, text.as_bytes()).or_exit(Exit::Failed)?;
            output::note(format_args!("Report: {}", out.display()));
        }
        None => output::result(text)?,
    }
    Ok(outcome.code())
}

/// `--out` may also name a folder, as it does for `run`.
fn output_file(out: &Path, format: Format, inputs: &[PathBuf]) -> Result<PathBuf> {
    let folder =
        out.is_dir() || out.to_string_lossy().ends_with('/') || out.extension().is_none() && !out.exists();
    let file = if folder { out.join(format!("report.{}", format.extension())) } else { out.to_owned() };
    collect::refuse_as_output(&file)?;
    if inputs.iter().any(|input| place::identity(input) == place::identity(&file)) {
        return Err(anyhow!("--out {}: that is also an input; choose another name", file.display()).into());
    }
    Ok(file)
}

/// What went wrong on the way, none of which keeps the other runs from being shown.
struct Outcome {
    readable: bool,
    saved: bool,
    whole: bool,
}

impl Outcome {
    fn code(&self) -> Exit {
        match self {
            Self { readable: false, .. } => Exit::BadInput,
            Self { saved: true, whole: true, .. } => Exit::Success,
            _ => Exit::Failed,
        }
    }
}

fn gather(locations: &[PathBuf], rebuild: bool) -> Result<(Vec<Run>, Outcome)> {
    let found = collect::find(locations)?;
    found.notices.iter().for_each(output::note);
    let mut outcome = Outcome { readable: true, saved: true, whole: true };
    let (mut runs, mut errors) = (Vec::new(), found.damaged);
    for input in found.inputs {
        match input {
            Input::Figures(figures) => runs.push(Run { figures: *figures, ours: None }),
            Input::Records(location) => match read(&location, rebuild, &mut outcome) {
                Ok(run) => runs.push(run),
                Err(error) => errors.push(error),
            },
        }
    }
    let mut seen = Seen::among(runs.iter().map(|run| &run.figures));
    runs.retain_mut(|run| seen.admit(&mut run.figures).inspect_err(|notice| output::note(notice)).is_ok());
    runs.iter_mut().for_each(|run| run.figures.drop_warmups());
    let fatal = runs.is_empty().then(|| errors.pop());
    errors.iter().for_each(|error| output::note(format_args!("error: {error}")));
    outcome.readable = errors.is_empty();
    match fatal {
        Some(Some(error)) => Err(error.into()),
        Some(None) => {
            let places: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
            Err(anyhow!("{}: holds no run folder and no result of a known tool", places.join(", ")).into())
        }
        None => Ok((runs, outcome)),
    }
}

fn read(location: &RunLocation, rebuild: bool, outcome: &mut Outcome) -> store::Result<Run> {
    let mut saved = SavedRun::open(location)?;
    if rebuild {
        saved = saved.sealing();
    }
    let (info, analysis) = saved.analyse(|_| ())?;
    saved.notices().iter().for_each(output::note);
    if rebuild && let Err(error) = saved.seal(|| results::save(&location.folder, &analysis, &info)) {
        output::note(format_args!(
            "error: {error}\nThe records are unharmed. --out writes a report elsewhere."
        ));
        outcome.saved = false;
    }
    let figures = Collected::ours(location, &saved, analysis.summary);
    for fault in figures.shard_faults() {
        output::note(format_args!("error: {}: {fault}", location.folder.display()));
        outcome.whole = false;
    }
    Ok(Run { figures, ours: Some((info, analysis.detail)) })
}

impl Run {
    fn view<'a>(&'a self, name: &'a str) -> RunView<'a> {
        let (info, detail) = self.ours.as_ref().map(|(info, detail)| (info, detail)).unzip();
        RunView { name, summary: &self.figures.summary, detail, info }
    }
}

/// The shortest of a run's file name, its whole path, and its path with a number, that tells it from the others.
fn names(runs: &[Run]) -> Vec<String> {
    let candidates = |Run { figures, .. }: &Run| {
        let path = figures.source.to_string_lossy().into_owned();
        let file =
            place::identity(&figures.source).file_name().map(|name| name.to_string_lossy().into_owned());
        [file.unwrap_or_else(|| path.clone()), path].map(|name| match figures.tool {
            Tool::Tokometer => name,
            tool => format!("{name} ({tool})"),
        })
    };
    let all: Vec<_> = runs.iter().map(candidates).collect();
    let name = |(at, own): (usize, &[String; 2])| {
        let alone = |&form: &usize| all.iter().filter(|other| other[form] == own[form]).count() == 1;
        (0..2).find(alone).map_or_else(|| format!("{} #{}", own[1], at + 1), |form| own[form].clone())
    };
    all.iter().enumerate().map(name).collect()
}

fn show(runs: &[Run], views: &[RunView]) -> Result<()> {
    match runs {
        [Run { figures, ours: Some((info, detail)) }] => results::print(
            &analysis::Analysis { summary: figures.summary.clone(), detail: detail.clone() },
            info,
        ),
        _ => output::result(report::terminal::overlay(views, results::style(&io::stdout()))),
    }
}
