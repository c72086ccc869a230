//! Turning saved records into the summary and the report.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use analysis::Analysis;
use anyhow::anyhow;
use record::RunInfo;
use report::RunView;
use report::terminal::{self, Style};
use store::{RunFolder, RunLocation, SavedRun, place};

use crate::exit::{Exit, OrExit, Result};
use crate::output;

/// A run's figures, and whether they are saved.
pub struct Finished {
    pub analysis: Analysis,
    /// Where its `report.html` is, if it was saved.
    pub report: PathBuf,
    /// An error says where the records are and what to do; it leads to exit code 1. Show the figures first.
    pub saved: Result<()>,
}

/// Ends a run: one pass over its journal gives the analysis and the Parquet files.
pub fn finish(folder: RunFolder, info: &RunInfo) -> Result<Finished> {
    let mut run = SavedRun::from(folder.records(info).or_exit(Exit::Failed)?).sealing();
    let (info, analysis) = run.analyse().or_exit(Exit::Failed)?;
    run.notices().iter().for_each(output::note);
    let (report, local) = (folder.location().join(store::REPORT), folder.local().to_owned());
    let saved = match run.seal(|| save(&local, &analysis, &info)) {
        Ok(()) => folder.close().map_err(anyhow::Error::from),
        Err(error) => {
            let local = local.to_string_lossy();
            let quoted = shlex::try_quote(&local).unwrap_or_default();
            Err(anyhow!(
                "{error}\nOnce that is mended, this completes the run from its journal: tokometer report {quoted}"
            ))
        }
    };
    Ok(Finished { analysis, report, saved: saved.or_exit(Exit::Failed) })
}

/// Writes the two files that derive from a run's records.
pub fn save(folder: &Path, analysis: &Analysis, info: &RunInfo) -> store::Result<()> {
    let summary = format!("{:#}\n", serde_json::json!(analysis.summary));
    place::write(&folder.join(store::SUMMARY), summary.as_bytes())?;
    let html = report::html::render(&[RunView::new(&info.id, analysis, info)]);
    place::write(&folder.join(store::REPORT), html.as_bytes())
}

/// Analyses the raw records of the run, or of the folder of shards, at `location`. Nothing is written.
pub fn load(location: impl AsRef<Path>) -> Result<(RunInfo, Analysis)> {
    let location = location.as_ref();
    let found = RunLocation::find(location)?.ok_or_else(|| {
        anyhow!("{}: is not a run folder; expected what `tokometer run --out` wrote", location.display())
    })?;
    let mut run = SavedRun::open(&found)?;
    let loaded = run.analyse()?;
    run.notices().iter().for_each(output::note);
    Ok(loaded)
}

/// The summary goes to standard output, and its warnings to standard error.
pub fn print(analysis: &Analysis, info: &RunInfo) -> Result<()> {
    output::result(terminal::summary(analysis, info, style(&io::stdout())))?;
    let warnings = terminal::warnings(analysis, style(&io::stderr()));
    if !warnings.is_empty() {
        // Not through `output::note`, which would spell out the colours.
        writeln!(io::stderr().lock(), "\n{}", warnings.trim_end()).ok();
    }
    Ok(())
}

pub fn style(stream: &impl IsTerminal) -> Style {
    Style::detect(stream.is_terminal(), output::colour(stream))
}
