//! Analyses saved runs from their raw records. Nothing is written.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use analysis::Analysis;
use record::RunInfo;
use store::collect::{self, Input};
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
    let found = collect::find(locations).map_err(Error::input)?;
    if let Some(error) = found.damaged.first() {
        return Err(Error::input(error));
    }
    let mut runs: Vec<(String, Analysis)> = Vec::new();
    let mut names_by_id: HashMap<String, String> = HashMap::new();
    for input in found.inputs {
        let location = match input {
            Input::Records(location) => location,
            Input::Figures(figures) => {
                notify(&format!(
                    "{}: skipped, as it has no raw records to show its noise",
                    figures.source.display()
                ));
                continue;
            }
        };
        let (name, (_, analysis)) = (location.folder.display().to_string(), load(&location.folder, &notify)?);
        match names_by_id.get(&analysis.summary.run_id) {
            Some(first) => notify(&format!("{name}: skipped, as it is the same run as {first}")),
            None => {
                names_by_id.insert(analysis.summary.run_id.clone(), name.clone());
                runs.push((name, analysis));
            }
        }
    }
    let names: Vec<_> = locations.iter().map(|location| location.to_string_lossy()).collect();
    require!(!runs.is_empty(), "{}: holds no run folder; {EXPECTED}", names.join(", "));
    Ok(runs)
}
