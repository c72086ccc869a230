//! Walks folders and S3 prefixes for results.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::json::{self, Contents};
use super::{Collected, Tool};
use crate::error::{Error, Result};
use crate::folder::is_run_file;
use crate::place::{self, Listing};
use crate::saved::RunLocation;
use crate::table;

/// One run that was found.
pub enum Input {
    /// One of ours, with raw records.
    Records(RunLocation),
    /// Another tool's result, rows of a table, or a lone summary.
    Figures(Box<Collected>),
}

#[derive(Default)]
pub struct Found {
    /// Runs with records come first and tables last, so that the fullest copy of a run is met first.
    pub inputs: Vec<Input>,
    /// A line for each JSON file that is skipped, and for each run that another tool did not finish.
    pub notices: Vec<String>,
    pub damaged: Vec<Error>,
}

#[derive(Default)]
struct Walk {
    found: Found,
    runs: Vec<RunLocation>,
    visited: HashSet<PathBuf>,
}

/// Fails only for a location that does not exist or cannot be listed.
///
/// A table is read only where it is named, as a folder often holds the one that is about to be replaced.
pub fn find(locations: &[PathBuf]) -> Result<Found> {
    search(locations, true)
}

/// Like `find`, but a run folder that is named stands for itself, whatever else lies in it.
pub fn find_named(locations: &[PathBuf]) -> Result<Found> {
    search(locations, false)
}

fn search(locations: &[PathBuf], inside_named_runs: bool) -> Result<Found> {
    let (mut walk, mut tables) = (Walk::default(), Vec::new());
    for location in locations {
        let enter = |listing: &Listing| inside_named_runs || RunLocation::of(location, listing).is_none();
        if let Some(listing) = place::list(location)?.filter(enter) {
            walk.folder(location, &listing);
        } else if let Some(run) = RunLocation::find(location)? {
            if walk.first_visit(&run.folder) {
                walk.runs.push(run);
            }
        } else if table::Format::of(location).is_some() {
            tables.push(location);
        } else {
            walk.file(location);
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
    /// Also what ends a cycle of links.
    fn first_visit(&mut self, location: &Path) -> bool {
        self.visited.insert(place::identity(location))
    }

    fn folder(&mut self, location: &Path, listing: &Listing) {
        if !self.first_visit(location) {
            return;
        }
        let run = RunLocation::of(location, listing);
        for name in &listing.files {
            let extension = Path::new(name).extension().unwrap_or_default();
            let json = ["json", "jsonl"].iter().any(|known| extension.eq_ignore_ascii_case(known));
            if json && !name.starts_with('.') && !(run.is_some() && is_run_file(name)) {
                self.file(&location.join(name));
            }
        }
        let shards = run.as_ref().map(|run| run.shards.clone()).unwrap_or_default();
        self.runs.extend(run);
        let visible = listing.folders.iter().filter(|name| !name.starts_with('.'));
        for folder in visible.map(|name| location.join(name)).filter(|folder| !shards.contains(folder)) {
            match place::list(&folder) {
                Ok(listing) => self.folder(&folder, &listing.unwrap_or_default()),
                Err(error) => self.found.damaged.push(error),
            }
        }
    }

    fn file(&mut self, location: &Path) {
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
            Ok(Contents::Companion) => {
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
                    // Not every table has a column for these.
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
