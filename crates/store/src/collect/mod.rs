//! Runs from anywhere, ours and other tools', in one shape.

mod json;
mod walk;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use analysis::summary::Gate;
use analysis::{StageSummary, Summary};
use record::{RunInfo, words};
use serde_json::Value;
pub use walk::{Found, Input, find, find_named};

use crate::error::{Error, Result};
use crate::folder::{JOURNAL, REPORT, SUMMARY, is_run_file};
use crate::place;
use crate::saved::{RunLocation, SavedRun};

words! {
    /// The program that measured a run.
    Tool {
        Tokometer = "tokometer",
        InferenceBenchmarker = "inference-benchmarker",
        Vllm = "vllm",
        Aiperf = "aiperf",
        Guidellm = "guidellm",
    }
}

/// Refuses to let an output replace what a run cannot be rebuilt without.
pub fn refuse_as_output(location: &Path) -> Result<()> {
    let name = location.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let raw = is_run_file(name) && ![SUMMARY, REPORT].contains(&name);
    if raw && RunLocation::find(location).is_ok_and(|run| run.is_some()) {
        return Err(Error::new(
            location,
            "holds a run's raw records, which are never overwritten; choose another --out",
        ));
    }
    Ok(())
}

/// The figures of one run.
#[derive(Debug, Clone)]
pub struct Collected {
    pub tool: Tool,
    pub source: PathBuf,
    /// As the tool wrote it; RFC 3339 for our own runs.
    pub started: Option<String>,
    pub summary: Summary,
    /// The `index` of each stage that was only a warm-up.
    pub warmups: Vec<u32>,
    /// The stages as inference-benchmarker writes them, where more is known than the summary holds.
    pub benchmarker: Option<Vec<Value>>,
    /// The ids of the run folders that it was read from.
    pub(crate) parts: Vec<String>,
}

impl Collected {
    pub(crate) fn new(tool: Tool) -> Self {
        let summary = Summary { format: record::FORMAT, ..Summary::default() };
        Self {
            tool,
            source: PathBuf::new(),
            started: None,
            summary,
            warmups: vec![],
            benchmarker: None,
            parts: vec![],
        }
    }

    /// One of our runs, from the summary of its records.
    pub fn ours(run: &RunLocation, saved: &SavedRun, summary: Summary) -> Self {
        Self { parts: saved.ids(), ..Self::described(run, &saved.info(), summary) }
    }

    fn described(run: &RunLocation, info: &RunInfo, summary: Summary) -> Self {
        let started = jiff::Timestamp::from_second(info.origin_unix_ns / 1_000_000_000).ok();
        let (source, started) = (run.folder.clone(), started.map(|time| time.to_string()));
        Self { source, started, summary, ..Self::new(Tool::Tokometer) }
    }

    /// One of our runs from its `summary.json`, which spares reading its records. `None` if that may be stale.
    pub fn from_summary(run: &RunLocation) -> Result<Option<Self>> {
        let listing = place::list(&run.folder)?.unwrap_or_default();
        if !run.shards.is_empty() || listing.has(JOURNAL) || !listing.has(SUMMARY) {
            return Ok(None);
        }
        let (info, _) = crate::info::read(&run.folder)?;
        let Ok(json::Contents::Results { mut runs, .. }) = json::read(&run.folder.join(SUMMARY)) else {
            return Ok(None);
        };
        match runs.pop() {
            Some(Ok(found)) if found.summary.run_id == info.id => {
                Ok(Some(Self::described(run, &info, found.summary)))
            }
            Some(Err(error)) if error.passing => Err(error),
            _ => Ok(None),
        }
    }

    /// A sentence for each shard that is missing from the figures.
    pub fn shard_faults(&self) -> impl Iterator<Item = &str> {
        let failures = self.summary.failures.iter().filter(|failure| failure.gate == Gate::MissingShard);
        failures.map(|failure| failure.message.as_str())
    }

    /// The run's own tag, or what the server said of itself.
    pub(crate) fn tag(&self, name: &str) -> Option<&str> {
        let target = &self.summary.target;
        let found = match name {
            "engine" => (target.engine != record::Engine::Unknown).then(|| target.engine.as_str()),
            "version" => target.version.as_deref(),
            _ => None,
        };
        self.summary.tags.get(name).map(String::as_str).filter(|tag| !tag.is_empty()).or(found)
    }

    /// Gives the run a `device` tag, unless it has one.
    pub fn fill_device(&mut self, device: &str) {
        if self.tag("device").is_none() {
            self.summary.tags.insert("device".into(), device.into());
        }
    }

    /// What tells a stage from every other. Other tools' ids are names that users reuse, so figures count too.
    fn fingerprint(&self, stage: &StageSummary) -> String {
        let id = &self.summary.run_id;
        match self.tool {
            Tool::Tokometer => format!("{id:?} {}", stage.index),
            tool => {
                // A spreadsheet may have rounded a figure's last digits.
                let figures =
                    [stage.duration_s, stage.output_tokens_per_s, stage.ttft_ms.map(|ttft| ttft.mean)];
                format!("{tool} {id:?} {:?} {:?} {figures:.6?}", stage.model, stage.requests)
            }
        }
    }

    pub(crate) fn retain_stages(&mut self, keep: impl FnMut(&StageSummary) -> bool) {
        let kept: Vec<bool> = self.summary.stages.iter().map(keep).collect();
        fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            items.retain(|_| kept.next() == Some(&true));
        }
        retain(&mut self.summary.stages, &kept);
        self.benchmarker.iter_mut().for_each(|results| retain(results, &kept));
    }

    /// Leaves only the stages that were measured.
    pub fn drop_warmups(&mut self) {
        let warmups = std::mem::take(&mut self.warmups);
        self.retain_stages(|stage| !warmups.contains(&stage.index));
    }
}

/// Lets each stage through once, whether it comes as a copy, a table's row, an export or a lone shard.
pub struct Seen {
    stages: HashSet<String>,
    our_runs: HashSet<String>,
    merged_shards: HashSet<String>,
}

impl Seen {
    pub fn among<'a>(runs: impl IntoIterator<Item = &'a Collected>) -> Self {
        let mut seen =
            Self { stages: HashSet::new(), our_runs: HashSet::new(), merged_shards: HashSet::new() };
        for run in runs.into_iter().filter(|run| run.tool == Tool::Tokometer) {
            seen.our_runs.insert(run.summary.run_id.clone());
            seen.merged_shards.extend(run.parts.iter().filter(|&id| *id != run.summary.run_id).cloned());
        }
        seen
    }

    /// Takes from `run` the stages that were seen before. If none is left, the error is a notice.
    pub fn admit(&mut self, run: &mut Collected) -> Result<()> {
        let repeat = Error::new(&run.source, "skipped, as its run is already counted");
        let id = &run.summary.run_id;
        if self.merged_shards.contains(id) || run.tool != Tool::Tokometer && self.our_runs.contains(id) {
            return Err(repeat);
        }
        let prints: Vec<String> = run.summary.stages.iter().map(|stage| run.fingerprint(stage)).collect();
        let mut fresh = prints.iter().map(|print| !self.stages.contains(print));
        run.retain_stages(|_| fresh.next() == Some(true));
        let admitted = prints.is_empty() || !run.summary.stages.is_empty();
        self.stages.extend(prints);
        if admitted { Ok(()) } else { Err(repeat) }
    }
}
