//! The `report` command: every output of saved runs, made again from their records.

use std::io;
use std::path::{Path, PathBuf};

use analysis::Analysis;
use analysis::definitions::{Restatement, Tool};
use anyhow::anyhow;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use record::printable_json;
use report::RunView;
use runner::saved::{GatherOptions, GatheredRun, gather};
use serde_json::{Value, json};
use store::table::Table;
use store::{collect, files};

use crate::exit::{Exit, OrExit, Result};
use crate::output;
use crate::terminal::results;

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
  tokometer report s3://bench/sharded --format markdown
  tokometer report runs/nightly --definitions guidellm
  tokometer report runs/nightly --format vllm --out exported/")]
pub struct Args {
    /// Run folders, folders of runs or shards, collected tables, or other tools' results; local or s3://
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,

    /// Write to this file or folder, and leave the runs as they are [default: standard output; for HTML, the
    /// run's folder, or overlay.html]
    #[arg(long, short, value_name = "PATH", help_heading = "Output")]
    out: Option<PathBuf>,

    /// What to write [default: by the name in --out, else html]
    #[arg(long, value_enum, help_heading = "Output")]
    format: Option<Format>,

    /// Restate the figures under this tool's formulas, as text, or in the --format markdown, json or csv
    #[arg(long, value_name = "TOOL", help_heading = "Output")]
    #[arg(value_parser = PossibleValuesParser::new(Tool::WORDS).try_map(|word| word.parse::<Tool>()))]
    definitions: Option<Tool>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One page with charts, which works offline
    Html,
    /// Tables, for a pull request or a chat
    #[value(alias = "md")]
    Markdown,
    /// The contents of summary.json; a list of them for several runs
    Json,
    /// The table of `collect`
    Csv,
    /// A test case for each stage and target, for a CI system
    Junit,
    /// The result JSON of `vllm bench serve`, for each stage
    Vllm,
    /// The result JSON of inference-benchmarker, for each model
    InferenceBenchmarker,
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Markdown => "md",
            Self::Csv => "csv",
            Self::Junit => "xml",
            Self::Json | Self::Vllm | Self::InferenceBenchmarker => "json",
        }
    }

    /// The tool whose file this is.
    fn tool(self) -> Option<Tool> {
        match self {
            Self::Vllm => Some(Tool::Vllm),
            Self::InferenceBenchmarker => Some(Tool::InferenceBenchmarker),
            _ => None,
        }
    }
}

impl Args {
    fn format(&self) -> Result<Format> {
        let extension =
            self.out.as_deref().and_then(Path::extension).unwrap_or_default().to_ascii_lowercase();
        let format = match (self.format, extension.to_str()) {
            (_, Some("parquet")) => return Err(anyhow!("--out: for Parquet, use `tokometer collect`").into()),
            (Some(format), _) => format,
            (_, Some("md" | "markdown")) => Format::Markdown,
            (_, Some("json")) => Format::Json,
            (_, Some("csv")) => Format::Csv,
            (_, Some("xml")) => Format::Junit,
            (_, Some("html" | "htm")) => Format::Html,
            _ if self.definitions.is_some() => Format::Markdown,
            _ => Format::Html,
        };
        match self.definitions {
            Some(tool)
                if matches!(format, Format::Html | Format::Junit)
                    || format.tool().is_some_and(|own| own != tool) =>
            {
                Err(anyhow!("--definitions {tool} goes with --format markdown, json or csv").into())
            }
            _ => Ok(format),
        }
    }

    /// `--out` may name a folder, as it does for `run`.
    fn out_folder(&self) -> Option<&Path> {
        let bare = |out: &Path| out.extension().is_none() && !out.exists();
        self.out.as_deref().filter(|out| out.is_dir() || out.to_string_lossy().ends_with('/') || bare(out))
    }

    fn write(&self, file: &Path, text: &str) -> Result<()> {
        collect::check_not_raw_records(file).or_exit(Exit::BadInput)?;
        if self.runs.iter().any(|input| files::canonical(input) == files::canonical(file)) {
            return Err(
                anyhow!("--out {}: that is also an input; choose another name", file.display()).into()
            );
        }
        files::write(file, text.as_bytes()).or_exit(Exit::Failed)?;
        output::note(format_args!("Wrote {}", file.display()));
        Ok(())
    }

    fn deliver(&self, format: Format, text: &str) -> Result<()> {
        match (self.out_folder(), &self.out) {
            (Some(folder), _) => self.write(&folder.join("report").with_extension(format.extension()), text),
            (None, Some(file)) => self.write(file, text),
            (None, None) if format == Format::Html => self.write(Path::new(OVERLAY), text),
            (None, None) => output::result(text),
        }
    }
}

pub fn run(args: Args) -> Result {
    let format = args.format()?;
    let options = GatherOptions {
        rebuild: args.out.is_none() && format == Format::Html,
        restate: format.tool().or(args.definitions),
    };
    let gathered = gather(&args.runs, options, |notice| output::note(notice))?;
    let (runs, names) = (&gathered.runs, gathered.names());
    let views: Vec<_> = runs.iter().zip(&names).map(|(run, name)| run.view(name)).collect();
    if format == Format::Html {
        show(runs, &views)?;
    }
    match (format, runs.as_slice()) {
        (Format::Vllm | Format::InferenceBenchmarker, _) => write_as_other_tool(&args, format, runs)?,
        _ if args.definitions.is_some() => {
            let restated: Vec<_> = names.iter().map(String::as_str).zip(restatements(runs)?).collect();
            let text = match format {
                Format::Json => one_or_list(restated.iter().map(|(name, run)| {
                    json!({"run": name, "definitions": run.tool, "stages": run.stages, "notes": run.notes})
                })),
                Format::Csv => Table::restated(&restated).csv(),
                _ if args.format.is_none() && args.out.is_none() => {
                    report::terminal::restatement(&restated, results::style(&io::stdout()))
                }
                _ => report::markdown::restatement(&restated),
            };
            args.deliver(format, &text)?;
        }
        (Format::Html, [GatheredRun { figures, ours: Some(_), .. }]) if options.rebuild => {
            if !gathered.any_unsaved {
                output::note(format_args!("Wrote {}", figures.source.join(store::REPORT).display()));
            }
        }
        (Format::Html, _) => args.deliver(format, &report::html::render(&views))?,
        (Format::Markdown, _) => args.deliver(format, &report::markdown::overlay(&views))?,
        (Format::Json, _) => {
            args.deliver(format, &one_or_list(views.iter().map(|view| json!(view.summary))))?
        }
        (Format::Junit, _) => {
            args.deliver(format, &export::junit::of_runs(views.iter().map(|view| (view.name, view.summary))))?
        }
        (Format::Csv, _) => {
            let figures: Vec<_> = runs.iter().map(|run| run.figures.clone()).collect();
            args.deliver(format, &Table::of(&figures).csv())?;
        }
    }
    Ok(if gathered.any_unreadable {
        Exit::BadInput
    } else if gathered.any_unsaved || gathered.any_shard_faults {
        Exit::Failed
    } else {
        Exit::Success
    })
}

fn one_or_list(documents: impl Iterator<Item = Value>) -> String {
    let list: Vec<_> = documents.collect();
    printable_json(&format!("{:#}\n", <[Value; 1]>::try_from(list).map_or_else(Value::from, |[one]| one)))
}

fn restatements(runs: &[GatheredRun]) -> Result<Vec<&Restatement>> {
    let lacking = |run: &GatheredRun| {
        anyhow!(
            "{}: has no raw records to restate; give a Tokometer run folder",
            run.figures.source.display()
        )
    };
    runs.iter().map(|run| run.restated.as_ref().ok_or_else(|| lacking(run).into())).collect()
}

/// A folder takes a file for each document. Anything else takes a line for each, as vLLM appends them.
fn write_as_other_tool(args: &Args, format: Format, runs: &[GatheredRun]) -> Result<()> {
    let mut lines = String::new();
    for (run, restated) in runs.iter().zip(restatements(runs)?) {
        let Some((info, _)) = &run.ours else { continue };
        let id = info.id.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        for (at, document) in store::export::documents(&run.figures, info, restated).iter().enumerate() {
            let line = printable_json(&format!("{document}\n"));
            match args.out_folder() {
                Some(folder) => {
                    args.write(&folder.join(format!("{}-{id}-{at}.json", restated.tool)), &line)?
                }
                None => lines += &line,
            }
        }
    }
    if args.out_folder().is_none() { args.deliver(format, &lines) } else { Ok(()) }
}

fn show(runs: &[GatheredRun], views: &[RunView]) -> Result<()> {
    match runs {
        [GatheredRun { figures, ours: Some((info, detail)), .. }] => {
            results::print(&Analysis { summary: figures.summary.clone(), detail: detail.clone() }, info)
        }
        _ => output::result(report::terminal::overlay(views, results::style(&io::stdout()))),
    }
}
