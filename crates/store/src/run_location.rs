//! Recognises our run folders, and folders of shards, by the files in them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::files::{self, Listing};
use crate::layout::{JOURNAL, REQUESTS, RUN_INFO, is_run_file, parse_shard_folder};

/// Where one of our runs is saved.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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
        let mut siblings: HashMap<PathBuf, Vec<PathBuf>> = HashMap::new();
        for run in &runs {
            if let Some(parent) = shard_parent(run) {
                siblings.entry(parent).or_default().push(run.folder.clone());
            }
        }
        // A joined run takes the position of its first shard.
        let joined = runs.into_iter().filter_map(|run| {
            let Some(folder) = shard_parent(&run) else { return Some(run) };
            let shards = siblings.remove(&folder)?;
            Some(if shards.len() > 1 { Self { folder, shards } } else { run })
        });
        let mut seen = HashSet::new();
        joined.filter(|run| seen.insert(run.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At this size, comparing each folder with every other would take hours.
    #[test]
    fn shards_are_joined_in_order_among_very_many_runs() {
        let alone = |name: String| RunLocation { folder: name.into(), shards: Vec::new() };
        let (mut found, mut expected) = (Vec::new(), Vec::new());
        for index in 0..25_000 {
            let [first, second] = [0, 1].map(|shard| alone(format!("pair{index}/shard-{shard}-of-2")));
            let others = [format!("run{index}"), format!("lone{index}/shard-0-of-2")].map(alone);
            let shards = vec![first.folder.clone(), second.folder.clone()];
            expected.push(RunLocation { folder: format!("pair{index}").into(), shards });
            expected.extend(others.clone());
            found.extend([first].into_iter().chain(others).chain([second]));
        }
        found.push(expected[0].clone());
        assert!(RunLocation::join_shards(found) == expected);
    }
}
