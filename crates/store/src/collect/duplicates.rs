//! Keeps a stage from being counted twice when it is found in several forms.

use std::collections::HashSet;

use analysis::StageSummary;

use crate::collected::{Collected, Tool};
use crate::error::{Error, Result};

/// Removes repeated stages, whether they come as a copied file, a table's row, an export or a single shard.
#[derive(Default)]
pub struct Deduplicator {
    /// Those of the stages that have been admitted.
    fingerprints: HashSet<String>,
    /// An export in another tool's format keeps our run id, and is recognised by it.
    our_run_ids: HashSet<String>,
    /// The ids of the shards that are already part of a merged run.
    merged_shard_ids: HashSet<String>,
}

impl Deduplicator {
    /// Takes all runs in advance, so that an original wins over its export, and a merged run over its shards,
    /// whichever is admitted first.
    pub fn new<'a>(runs: impl IntoIterator<Item = &'a Collected>) -> Self {
        let mut this = Self::default();
        for run in runs.into_iter().filter(|run| run.tool == Tool::Tokometer) {
            let id = &run.summary.run_id;
            this.our_run_ids.insert(id.clone());
            this.merged_shard_ids.extend(run.folder_run_ids.iter().filter(|&other| other != id).cloned());
        }
        this
    }

    /// Removes from `run` the stages that were admitted before. If the whole run is a duplicate, the error is a
    /// notice for the user, and the run should be dropped.
    pub fn admit(&mut self, run: &mut Collected) -> Result<()> {
        let duplicate = Error::new(&run.source, "skipped, as its run is already counted");
        let id = &run.summary.run_id;
        let is_export = run.tool != Tool::Tokometer && self.our_run_ids.contains(id);
        if is_export || self.merged_shard_ids.contains(id) {
            return Err(duplicate);
        }
        let fingerprints: Vec<String> =
            run.summary.stages.iter().map(|stage| fingerprint(run, stage)).collect();
        let mut is_new = fingerprints.iter().map(|fingerprint| !self.fingerprints.contains(fingerprint));
        run.retain_stages(|_| is_new.next() == Some(true));
        let admitted = fingerprints.is_empty() || !run.summary.stages.is_empty();
        self.fingerprints.extend(fingerprints);
        if admitted { Ok(()) } else { Err(duplicate) }
    }
}

/// Identifies a stage. Other tools' run ids are names that users reuse, so some figures are included for them.
fn fingerprint(run: &Collected, stage: &StageSummary) -> String {
    let id = &run.summary.run_id;
    match run.tool {
        Tool::Tokometer => format!("{id:?} {}", stage.index),
        tool => {
            // A spreadsheet may have rounded a figure's last digits.
            let figures = [stage.duration_s, stage.output_tokens_per_s, stage.ttft_ms.map(|ttft| ttft.mean)];
            format!("{tool} {id:?} {:?} {:?} {figures:.6?}", stage.model, stage.requests)
        }
    }
}
