//! Reads the figures of many runs, ours and other tools', for one table.

use std::path::PathBuf;

use analysis::definitions::Tool;
use store::collect::{self, Collected, Deduplicator, Input};
use store::{SavedRun, export};

use crate::error::{Error, Result};

pub struct Collection {
    /// Each run once.
    pub runs: Vec<Collected>,
    /// How many results were left out because they could not be read.
    pub unreadable: usize,
}

/// With `for_benchmarker`, our own runs are also restated for inference-benchmarker's columns. With `strict`, a
/// damaged result is an error.
pub fn collect(
    locations: &[PathBuf],
    for_benchmarker: bool,
    strict: bool,
    notify: impl Fn(&str),
) -> Result<Collection> {
    let found = collect::find(locations).map_err(Error::input)?;
    found.notices.iter().for_each(|notice| notify(notice));
    let (mut runs, mut unreadable) = (Vec::new(), 0);
    let inputs = found.inputs.into_iter().map(|input| read(input, for_benchmarker, &notify));
    for read in found.damaged.into_iter().map(Err).chain(inputs) {
        match read {
            Ok(run) => runs.push(run),
            Err(error) if strict => return Err(Error::input(error)),
            Err(error) => {
                notify(&format!("warning: {error}"));
                unreadable += 1;
            }
        }
    }
    let mut seen = Deduplicator::new(&runs);
    runs.retain_mut(|run| seen.admit(run).inspect_err(|notice| notify(&notice.to_string())).is_ok());
    Ok(Collection { runs, unreadable })
}

fn read(input: Input, for_benchmarker: bool, notify: impl Fn(&str)) -> store::Result<Collected> {
    let location = match input {
        Input::Figures(run) => return Ok(*run),
        Input::Records(location) => location,
    };
    // That tool's columns hold its formulas and percentiles, which only raw records give.
    if !for_benchmarker && let Some(run) = Collected::from_summary_file(&location)? {
        return Ok(run);
    }
    let mut saved = SavedRun::open(&location)?;
    let (_, analysis, restated) = saved.restate(for_benchmarker.then_some(Tool::InferenceBenchmarker))?;
    saved.notices().iter().for_each(|notice| notify(notice));
    let mut run = Collected::from_records(&location, &saved, analysis.summary);
    run.benchmarker = restated.map(|restated| export::benchmarker_results(&run, &restated));
    for fault in run.shard_faults() {
        notify(&format!("warning: {}: {fault}", run.source.display()));
    }
    Ok(run)
}
