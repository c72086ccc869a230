//! The figures of one run in a common shape, whichever tool measured it.

use std::path::PathBuf;

use analysis::summary::Gate;
use analysis::{StageSummary, Summary};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use record::words;
use serde_json::Value;

/// The tags that mark an exported run as simulated or predicted, as other tools' formats have no key for that.
pub(crate) const SIMULATED_TAG: &str = "simulated";
pub(crate) const PREDICTED_TAG: &str = "predicted";

words! {
    /// The program that measured a run.
    Tool {
        Tokometer = "tokometer",
        InferenceBenchmarker = "inference-benchmarker",
        Vllm = "vllm",
        Aiperf = "aiperf",
        Guidellm = "guidellm",
        Sglang = "sglang",
        InferencePerf = "inference-perf",
    }
}

/// The figures of one run.
#[derive(Debug, Clone)]
pub struct Collected {
    pub tool: Tool,
    /// The file or folder that it was read from.
    pub source: PathBuf,
    /// The start time as the tool wrote it; RFC 3339 for our own runs.
    pub started: Option<String>,
    pub summary: Summary,
    /// The `index` of each stage that was only a warm-up.
    pub warmups: Vec<u32>,
    /// Each stage in inference-benchmarker's format, which has percentiles that a summary lacks. Present for that
    /// tool's own results, and for our runs once they are restated under its formulas.
    pub benchmarker: Option<Vec<Value>>,
    /// The run id of each folder that it was read from: one, or one for each shard.
    pub(crate) folder_run_ids: Vec<String>,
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
            folder_run_ids: vec![],
        }
    }

    /// When it started, in milliseconds since 1970. A time without a zone is taken for UTC.
    pub fn started_ms(&self) -> Option<i64> {
        let text = self.started.as_deref()?;
        let without_zone = || text.parse().or_else(|_| DateTime::strptime("%Y%m%d-%H%M%S", text));
        let time = text.parse::<Timestamp>().or_else(|_| TimeZone::UTC.to_timestamp(without_zone()?));
        Some(time.ok()?.as_millisecond())
    }

    /// A sentence for each shard that is missing from the figures.
    pub fn shard_faults(&self) -> impl Iterator<Item = &str> {
        let failures = self.summary.failures.iter().filter(|failure| failure.gate == Gate::MissingShard);
        failures.map(|failure| failure.message.as_str())
    }

    /// The value of a tag. `engine` and `version` fall back to what the server reported.
    pub(crate) fn tag(&self, name: &str) -> Option<&str> {
        let target = &self.summary.target;
        let reported = match name {
            "engine" => (target.engine != record::Engine::Unknown).then(|| target.engine.as_str()),
            "version" => target.version.as_deref(),
            _ => None,
        };
        self.summary.tags.get(name).map(String::as_str).filter(|tag| !tag.is_empty()).or(reported)
    }

    /// Gives the run a `device` tag, unless it has one.
    pub fn fill_device(&mut self, device: &str) {
        if self.tag("device").is_none() {
            self.summary.tags.insert("device".into(), device.into());
        }
    }

    /// Keeps the chosen stages, in the summary and in `benchmarker` alike.
    pub(crate) fn retain_stages(&mut self, keep: impl FnMut(&StageSummary) -> bool) {
        let kept: Vec<bool> = self.summary.stages.iter().map(keep).collect();
        fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            items.retain(|_| kept.next() == Some(&true));
        }
        retain(&mut self.summary.stages, &kept);
        self.benchmarker.iter_mut().for_each(|results| retain(results, &kept));
    }

    /// Removes the warm-up stages.
    pub fn drop_warmups(&mut self) {
        let warmups = std::mem::take(&mut self.warmups);
        self.retain_stages(|stage| !warmups.contains(&stage.index));
    }
}
