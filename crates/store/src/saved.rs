//! Reads and analyses a saved run, whether it is one run folder or a folder of shards.

use std::path::Path;

use analysis::definitions::{Restatement, Restater, Tool};
use analysis::{Analysis, Analyzer};
use record::{Entry, RunInfo};

use crate::error::{Error, Result};
use crate::records::Records;
use crate::run_location::RunLocation;
use crate::scratch::scratch;
use crate::shards::MergedShards;

/// The entries of a whole run, read once.
pub struct SavedRun(Source);

enum Source {
    Folder(Box<Records>),
    Shards(MergedShards),
}

impl From<Records> for SavedRun {
    fn from(records: Records) -> Self {
        Self(Source::Folder(Box::new(records)))
    }
}

impl SavedRun {
    /// Opens the run, unless it is still being written.
    pub fn open(run: &RunLocation) -> Result<Self> {
        match run.shards.as_slice() {
            [] => Records::open(&run.folder).map(Self::from),
            shards => MergedShards::open(&run.folder, shards).map(|merged| Self(Source::Shards(merged))),
        }
    }

    /// See `Records::sealing`. A folder of shards is never sealed, only cleared of abandoned temporary files.
    pub fn sealing(self) -> Self {
        match self.0 {
            Source::Folder(records) => records.sealing().into(),
            Source::Shards(ref merged) => {
                merged.remove_abandoned_files();
                self
            }
        }
    }

    /// The run's description. Its stages are complete once the entries have been read.
    pub fn info(&self) -> RunInfo {
        match &self.0 {
            Source::Folder(records) => records.info.clone(),
            Source::Shards(merged) => merged.info(),
        }
    }

    /// Reads all entries into an analysis.
    pub fn analyse(&mut self) -> Result<(RunInfo, Analysis)> {
        self.restate(None).map(|(info, analysis, _)| (info, analysis))
    }

    /// Like `analyse`, and in the same pass applies another tool's formulas.
    pub fn restate(&mut self, tool: Option<Tool>) -> Result<(RunInfo, Analysis, Option<Restatement>)> {
        let shard = match &self.0 {
            Source::Folder(records) => records.info.shard,
            Source::Shards(merged) => merged.shard_if_partial(),
        };
        let scratch = scratch(self.folder());
        let mut analyzer = Analyzer::new(&RunInfo { shard, ..self.info() }, &scratch);
        let mut restater = tool.map(|tool| Restater::new(tool, &scratch));
        while let Some(entry) = self.next_entry()? {
            analyzer.push(&entry);
            restater.iter_mut().for_each(|restater| restater.push(&entry));
        }
        if let late @ 1.. = analyzer.late_entries() {
            let reason = format!("is damaged: it holds {late} of its records after the end of a later stage");
            return Err(Error::new(self.folder(), reason));
        }
        let info = self.info();
        let mut analysis = analyzer.finish(&RunInfo { shard, ..info.clone() });
        if let Source::Shards(merged) = &self.0 {
            merged.add_warnings(&mut analysis.summary);
        }
        let restated = restater.map(|restater| restater.finish(&info));
        if let Some(cause) = scratch.failure() {
            let reason = format!("cannot be analysed, as a temporary file could not be read back: {cause}");
            return Err(Error::unavailable(self.folder(), reason));
        }
        Ok((info, analysis, restated))
    }

    fn folder(&self) -> &Path {
        match &self.0 {
            Source::Folder(records) => records.local(),
            Source::Shards(merged) => merged.location(),
        }
    }

    /// The next entry, or `None` at the end.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        match &mut self.0 {
            Source::Folder(records) => records.next_entry(),
            Source::Shards(merged) => merged.next_entry(),
        }
    }

    fn folders(&self) -> Vec<&Records> {
        match &self.0 {
            Source::Folder(records) => vec![records],
            Source::Shards(merged) => merged.records().collect(),
        }
    }

    /// The run id of each folder that is read: one, or one for each shard.
    pub(crate) fn folder_run_ids(&self) -> Vec<String> {
        self.folders().iter().map(|records| records.info.id.clone()).collect()
    }

    /// Messages about entries that could not be read. Complete once all entries have been read.
    pub fn notices(&self) -> Vec<String> {
        self.folders().into_iter().flat_map(Records::notices).collect()
    }

    /// See `Records::seal`.
    pub fn seal(&mut self, write_results: impl FnOnce() -> Result<()>) -> Result<()> {
        match &mut self.0 {
            Source::Folder(records) => records.seal(write_results),
            Source::Shards(_) => write_results(),
        }
    }
}
