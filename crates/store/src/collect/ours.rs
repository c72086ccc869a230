//! Collects the figures of our own run folders, and protects their raw records from being overwritten.

use std::path::Path;

use analysis::Summary;
use record::RunInfo;

use super::json;
use crate::collected::{Collected, Tool};
use crate::error::{Error, Result};
use crate::files;
use crate::layout::{DAMAGED_JOURNAL, JOURNAL, REPORT, SUMMARY, is_run_file};
use crate::run_location::RunLocation;
use crate::saved::SavedRun;

impl Collected {
    /// One of our runs, from the summary of its records.
    pub fn from_records(run: &RunLocation, saved: &SavedRun, summary: Summary) -> Self {
        Self { folder_run_ids: saved.folder_run_ids(), ..Self::from_info(run, &saved.info(), summary) }
    }

    fn from_info(run: &RunLocation, info: &RunInfo, summary: Summary) -> Self {
        let started = jiff::Timestamp::from_second(info.origin_unix_ns / 1_000_000_000).ok();
        let (source, started) = (run.folder.clone(), started.map(|time| time.to_string()));
        Self { source, started, summary, ..Self::new(Tool::Tokometer) }
    }

    /// One of our runs from its `summary.json`, without reading its records. `None` if that file is missing or
    /// may be out of date.
    pub fn from_summary_file(run: &RunLocation) -> Result<Option<Self>> {
        let listing = files::list(&run.folder)?.unwrap_or_default();
        if !run.shards.is_empty() || listing.has(JOURNAL) || !listing.has(SUMMARY) {
            return Ok(None);
        }
        let (info, _) = crate::info::read(&run.folder)?;
        let Ok(json::Contents::Results { mut runs, .. }) = json::read(&run.folder.join(SUMMARY)) else {
            return Ok(None);
        };
        match runs.pop() {
            Some(Ok(found)) if found.summary.run_id == info.id => {
                Ok(Some(Self::from_info(run, &info, found.summary)))
            }
            Some(Err(error)) if error.unavailable => Err(error),
            _ => Ok(None),
        }
    }
}

/// Fails if writing to `location` would replace a run's raw records. Its summary and report can be made again, so
/// they may be replaced.
pub fn check_not_raw_records(location: &Path) -> Result<()> {
    let name = location.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let raw = (is_run_file(name) || name.starts_with(DAMAGED_JOURNAL)) && ![SUMMARY, REPORT].contains(&name);
    if raw && RunLocation::find(location).is_ok_and(|run| run.is_some()) {
        return Err(Error::new(
            location,
            "holds a run's raw records, which are never overwritten; choose another --out",
        ));
    }
    Ok(())
}
