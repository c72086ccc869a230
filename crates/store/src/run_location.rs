//! Recognises our run folders, and folders of shards, by the files in them.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::files::{self, Listing};
use crate::layout::{JOURNAL, REQUESTS, RUN_INFO, is_run_file, parse_shard_folder};

/// Where one of our runs is saved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunLocation {
    /// The run folder, or the folder that holds the shard folders.
    pub folder: PathBuf,
    /// The shard folders to merge; empty if `folder` is the run folder itself.
    pub(crate) shards: Vec<PathBuf>,
}

impl RunLocation {
    /// The run that `location` means: a run folder, a folder of shards, or a file in either.
    pub fn find(location: &Path) -> Result<Option<Self>> {
        if let Some(listing) = files::list(location)? {
            return Ok(Self::of(location, &listing));
        }
        if !location.file_name().and_then(|name| name.to_str()).is_some_and(is_run_file) {
            return Ok(None);
        }
        let folder = files::parent(location);
        Ok(files::list(folder)?.and_then(|listing| Self::of(folder, &listing)))
    }

    /// The run in `folder`, if there is one. `run.json` alone is not enough, as other programs write one too.
    pub(crate) fn of(folder: &Path, listing: &Listing) -> Option<Self> {
        if listing.has(JOURNAL) || listing.has(RUN_INFO) && listing.has(REQUESTS) {
            return Some(Self { folder: folder.to_owned(), shards: Vec::new() });
        }
        let names = listing.folders.iter().filter(|name| parse_shard_folder(name).is_some());
        let shards: Vec<PathBuf> = names.map(|name| folder.join(name)).collect();
        (!shards.is_empty()).then(|| Self { folder: folder.to_owned(), shards })
    }

    /// Joins shard folders with the same parent into one run. A shell pattern such as `out/shard-*` names them
    /// one by one.
    pub(crate) fn join_shards(runs: Vec<Self>) -> Vec<Self> {
        let shard_parent = |run: &Self| {
            let name = run.folder.file_name()?.to_str()?;
            parse_shard_folder(name)
                .filter(|_| run.shards.is_empty())
                .map(|_| files::parent(&run.folder).to_owned())
        };
        let mut joined: Vec<Self> = Vec::new();
        for run in &runs {
            let siblings = runs
                .iter()
                .filter(|other| shard_parent(other).is_some() && shard_parent(other) == shard_parent(run));
            let shards: Vec<PathBuf> = siblings.map(|shard| shard.folder.clone()).collect();
            let run = shard_parent(run)
                .filter(|_| shards.len() > 1)
                .map_or_else(|| run.clone(), |folder| Self { folder, shards });
            if !joined.contains(&run) {
                joined.push(run);
            }
        }
        joined
    }
}
