//! A saved run to read: one run folder, or a folder of shards.

use std::path::{Path, PathBuf};

use analysis::definitions::{Restatement, Restater, Tool};
use analysis::{Analysis, Analyzer};
use record::{Entry, RunInfo};

use crate::error::Result;
use crate::folder::{JOURNAL, is_run_file};
use crate::info::INFO;
use crate::place::{self, Listing};
use crate::records::REQUESTS;
use crate::replay::Records;
use crate::shards::{self, Merged};

/// Where one of our runs is saved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunLocation {
    pub folder: PathBuf,
    /// The shard folders to merge; empty if `folder` is the run folder itself.
    pub(crate) shards: Vec<PathBuf>,
}

impl RunLocation {
    /// The run that `location` means: a run folder, a folder of shards, or a file in either.
    pub fn find(location: &Path) -> Result<Option<Self>> {
        if let Some(listing) = place::list(location)? {
            return Ok(Self::of(location, &listing));
        }
        let ours = location.file_name().and_then(|name| name.to_str()).is_some_and(is_run_file);
        let folder = place::parent(location);
        Ok(ours
            .then(|| place::list(folder))
            .transpose()?
            .flatten()
            .and_then(|listing| Self::of(folder, &listing)))
    }

    /// Other programs write a `run.json` too, so a run folder is known by its records.
    pub(crate) fn of(folder: &Path, listing: &Listing) -> Option<Self> {
        let whole = listing.has(JOURNAL) || listing.has(INFO) && listing.has(REQUESTS);
        let shards = if whole { Vec::new() } else { shards::folders(folder, listing) };
        (whole || !shards.is_empty()).then(|| Self { folder: folder.to_owned(), shards })
    }

    /// Turns shard folders of one parent that were named one by one, as by `out/shard-*`, into one run.
    pub(crate) fn join_shards(runs: Vec<Self>) -> Vec<Self> {
        let parent = |run: &Self| {
            let name = run.folder.file_name()?.to_str()?;
            shards::parse_name(name)
                .filter(|_| run.shards.is_empty())
                .map(|_| place::parent(&run.folder).to_owned())
        };
        let mut joined: Vec<Self> = Vec::new();
        for run in &runs {
            let family = runs.iter().filter(|other| parent(other).is_some() && parent(other) == parent(run));
            let shards: Vec<PathBuf> = family.map(|shard| shard.folder.clone()).collect();
            let run = parent(run)
                .filter(|_| shards.len() > 1)
                .map_or_else(|| run.clone(), |folder| Self { folder, shards });
            if !joined.contains(&run) {
                joined.push(run);
            }
        }
        joined
    }
}

/// The entries of a whole run, read once.
pub struct SavedRun(Source);

enum Source {
    One(Box<Records>),
    Shards(Merged),
}

impl From<Records> for SavedRun {
    fn from(records: Records) -> Self {
        Self(Source::One(Box::new(records)))
    }
}

impl SavedRun {
    /// A run that is still being written is refused.
    pub fn open(run: &RunLocation) -> Result<Self> {
        match run.shards.as_slice() {
            [] => Records::open(&run.folder).map(Self::from),
            shards => Merged::open(&run.folder, shards).map(|merged| Self(Source::Shards(merged))),
        }
    }

    /// See `Records::sealing`. Shards stay as they are.
    pub fn sealing(self) -> Self {
        match self.0 {
            Source::One(records) => records.sealing().into(),
            Source::Shards(_) => self,
        }
    }

    /// Complete once the entries have been read.
    pub fn info(&self) -> RunInfo {
        match &self.0 {
            Source::One(records) => records.info.clone(),
            Source::Shards(merged) => merged.info(),
        }
    }

    /// Reads all entries into an analysis.
    pub fn analyse(&mut self) -> Result<(RunInfo, Analysis)> {
        self.restate(None).map(|(info, analysis, _)| (info, analysis))
    }

    /// Like `analyse`, and in the same pass applies another tool's formulas.
    pub fn restate(&mut self, tool: Option<Tool>) -> Result<(RunInfo, Analysis, Option<Restatement>)> {
        let (mut analyzer, mut restater) = (Analyzer::new(&self.info()), tool.map(Restater::new));
        while let Some(entry) = self.next_entry()? {
            analyzer.push(&entry);
            restater.iter_mut().for_each(|restater| restater.push(&entry));
        }
        let info = self.info();
        let shard = match &self.0 {
            Source::One(_) => info.shard,
            Source::Shards(merged) => merged.incomplete(),
        };
        let mut analysis = analyzer.finish(&RunInfo { shard, ..info.clone() });
        if let Source::Shards(merged) = &self.0 {
            merged.judge(&mut analysis.summary);
        }
        let restated = restater.map(|restater| restater.finish(&info));
        Ok((info, analysis, restated))
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        match &mut self.0 {
            Source::One(records) => records.next_entry(),
            Source::Shards(merged) => merged.next_entry(),
        }
    }

    fn folders(&self) -> Vec<&Records> {
        match &self.0 {
            Source::One(records) => vec![records],
            Source::Shards(merged) => merged.records().collect(),
        }
    }

    /// The ids of the run folders that it is made of.
    pub(crate) fn ids(&self) -> Vec<String> {
        self.folders().iter().map(|records| records.info.id.clone()).collect()
    }

    /// What the user should know of records that were lost, once all have been read.
    pub fn notices(&self) -> Vec<String> {
        self.folders().into_iter().flat_map(Records::notices).collect()
    }

    /// See `Records::seal`.
    pub fn seal(&mut self, results: impl FnOnce() -> Result<()>) -> Result<()> {
        match &mut self.0 {
            Source::One(records) => records.seal(results),
            Source::Shards(_) => results(),
        }
    }
}
