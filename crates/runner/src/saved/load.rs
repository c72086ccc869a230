//! Analyses saved runs from their raw records. Nothing is written.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use analysis::{Analysis, compare};
use record::RunInfo;
use store::collect::{self, Deduplicator, Input};
use store::{RunLocation, SavedRun};

use crate::error::{Error, Result, require};

const EXPECTED: &str = "expected what `tokometer run --out` wrote";

/// The run, or the folder of shards, at `location`.
pub fn load(location: &Path, notify: impl Fn(&str)) -> Result<(RunInfo, Analysis)> {
    let found = RunLocation::find(location).map_err(Error::input)?;
    let found = found
        .ok_or_else(|| Error::Input(format!("{}: is not a run folder; {EXPECTED}", location.display())))?;
    let mut run = SavedRun::open(&found).map_err(Error::input)?;
    let loaded = run.analyse().map_err(Error::input)?;
    run.notices().iter().for_each(|notice| notify(notice));
    Ok(loaded)
}

/// The runs under `locations`, by name. Each counts once, as a copy of a run would pass for a repeat without noise.
pub fn load_distinct(locations: &[PathBuf], notify: impl Fn(&str)) -> Result<Vec<(String, Analysis)>> {
    let sources: Vec<_> = locations.iter().map(|location| store::result_beside(location)).collect();
    let found = collect::find(&sources).map_err(Error::input)?;
    if let Some(error) = found.damaged.first() {
        return Err(Error::input(error));
    }
    let mut runs: Vec<(String, Analysis)> = Vec::new();
    let mut names_by_id: HashMap<String, String> = HashMap::new();
    let mut other_tools = Deduplicator::default();
    for input in found.inputs {
        match input {
            Input::Records(location) => {
                let (name, (_, analysis)) =
                    (location.folder.display().to_string(), load(&location.folder, &notify)?);
                match names_by_id.get(&analysis.summary.run_id) {
                    Some(first) => notify(&format!("{name}: skipped, as it is the same run as {first}")),
                    None => {
                        names_by_id.insert(analysis.summary.run_id.clone(), name.clone());
                        runs.push((name, analysis));
                    }
                }
            }
            // Runs with records come first. Another client's would pass for a repeat of them.
            Input::Figures(figures) if !names_by_id.is_empty() => notify(&format!(
                "{}: skipped, as this side has runs of Tokometer's own",
                figures.source.display()
            )),
            Input::Figures(mut figures) => {
                let name = format!("{} ({})", figures.source.display(), figures.tool);
                match other_tools.admit(&mut figures).and_then(|()| store::single_requests(&figures)) {
                    Ok(loads) => runs.push((name, compare::of_other_tool(&figures.summary, &loads))),
                    Err(notice) => notify(&notice.to_string()),
                }
            }
        }
    }
    let names: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
    require!(
        !runs.is_empty(),
        "{}: holds no run folder; {EXPECTED}, or another tool's result with its single requests",
        names.join(", ")
    );
    Ok(runs)
}
