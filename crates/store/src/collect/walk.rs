//! Walks folders and S3 prefixes for results.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::json::{self, Contents};
use crate::collected::{Collected, Tool};
use crate::error::{Error, Result};
use crate::files::{self, Listing};
use crate::layout::is_run_file;
use crate::run_location::RunLocation;
use crate::table;

/// One run that was found.
pub enum Input {
    /// One of ours, with raw records.
    Records(RunLocation),
    /// Another tool's result, rows of a table, or a lone summary.
    Figures(Box<Collected>),
}

/// The result of a search.
#[derive(Default)]
pub struct Found {
    /// Runs with records come first and tables last, so that of several copies of a run the most detailed is first.
    pub inputs: Vec<Input>,
    /// A line for each JSON file that is skipped, and for each run that another tool did not finish.
    pub notices: Vec<String>,
    /// The files and folders that could not be read.
    pub damaged: Vec<Error>,
}

/// The state of a search.
#[derive(Default)]
struct Walk {
    found: Found,
    runs: Vec<RunLocation>,
    visited: HashSet<PathBuf>,
}

/// Searches `locations` recursively. Fails only for a location that does not exist or cannot be listed.
///
/// A table is read only if it is itself among `locations`, as a folder often holds the table that the command is
/// about to replace.
pub fn find(locations: &[PathBuf]) -> Result<Found> {
    search(locations, true)
}

/// Like `find`, but does not search inside a run folder that is among `locations`.
pub fn find_named(locations: &[PathBuf]) -> Result<Found> {
    search(locations, false)
}

fn search(locations: &[PathBuf], inside_named_runs: bool) -> Result<Found> {
    let (mut walk, mut tables) = (Walk::default(), Vec::new());
    for location in locations {
        let enter = |listing: &Listing| inside_named_runs || RunLocation::of(location, listing).is_none();
        if let Some(listing) = files::list(location)?.filter(enter) {
            walk.visit_folder(location, &listing);
        } else if let Some(run) = RunLocation::find(location)? {
            if walk.first_visit(&run.folder) {
                walk.runs.push(run);
            }
        } else if table::Format::of(location).is_some() {
            tables.push(location);
        } else {
            walk.visit_file(location);
        }
    }
    for location in tables {
        match table::read(location) {
            Ok(runs) => walk.add(runs.into_iter().map(Ok)),
            Err(error) => walk.found.damaged.push(error),
        }
    }
    walk.found.inputs.splice(..0, RunLocation::join_shards(walk.runs).into_iter().map(Input::Records));
    Ok(walk.found)
}

impl Walk {
    /// Marks `location` as visited, and says whether it was new. This also stops a cycle of symbolic links.
    fn first_visit(&mut self, location: &Path) -> bool {
        self.visited.insert(files::canonical(location))
    }

    fn visit_folder(&mut self, location: &Path, listing: &Listing) {
        if !self.first_visit(location) {
            return;
        }
        let run = RunLocation::of(location, listing);
        for name in &listing.files {
            let extension = Path::new(name).extension().unwrap_or_default();
            let json = ["json", "jsonl"].iter().any(|known| extension.eq_ignore_ascii_case(known));
            if json && !name.starts_with('.') && !(run.is_some() && is_run_file(name)) {
                self.visit_file(&location.join(name));
            }
        }
        let shards: HashSet<PathBuf> = run.iter().flat_map(|run| run.shards.clone()).collect();
        self.runs.extend(run);
        let visible = listing.folders.iter().filter(|name| !name.starts_with('.'));
        // AIPerf saves its warm-up like a result of its own.
        let is_wanted = |folder: &PathBuf| !shards.contains(folder) && !folder.ends_with("phases/warmup");
        for folder in visible.map(|name| location.join(name)).filter(is_wanted) {
            match files::list(&folder) {
                Ok(listing) => self.visit_folder(&folder, &listing.unwrap_or_default()),
                Err(error) => self.found.damaged.push(error),
            }
        }
    }

    fn visit_file(&mut self, location: &Path) {
        if !self.first_visit(location) {
            return;
        }
        match json::read(location) {
            Ok(Contents::Results { runs, skipped }) => {
                let what = if runs.is_empty() { "skipped" } else { "skipped in part" };
                for tool in skipped {
                    let notice = format!("{}: {what}, as results of {tool} are not read", location.display());
                    self.found.notices.push(notice);
                }
                self.add(runs);
            }
            Ok(Contents::AiperfRequests) => {
                self.skip(location, "AIPerf's run is read from profile_export_aiperf.json")
            }
            Ok(Contents::Unrelated) => self.skip(location, "it is not a benchmark result of a known tool"),
            Err(error) => self.found.damaged.push(error),
        }
    }

    fn skip(&mut self, location: &Path, why: &str) {
        self.found.notices.push(format!("{}: skipped, as {why}", location.display()));
    }

    fn add(&mut self, runs: impl IntoIterator<Item = Result<Collected>>) {
        for run in runs {
            match run {
                Ok(run) => {
                    // Other tools' warnings become notices, as not every table has a column for warnings.
                    let stages = run.summary.stages.iter().filter(|_| run.tool != Tool::Tokometer);
                    for warning in stages.flat_map(|stage| &stage.warnings) {
                        self.found.notices.push(format!(
                            "warning: {}: {}",
                            run.source.display(),
                            warning.message
                        ));
                    }
                    self.found.inputs.push(Input::Figures(Box::new(run)));
                }
                Err(error) => self.found.damaged.push(error),
            }
        }
    }
}
