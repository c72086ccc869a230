//! Writes the two files that derive from a run's records.

use std::path::Path;

use analysis::Analysis;
use record::RunInfo;
use report::RunView;
use store::files;

pub(crate) fn write_results(folder: &Path, analysis: &Analysis, info: &RunInfo) -> store::Result<()> {
    let summary = record::printable_json(&format!("{:#}\n", serde_json::json!(analysis.summary)));
    files::write(&folder.join(store::SUMMARY), summary.as_bytes())?;
    let html = report::html::render(&[RunView::new(&info.id, analysis, info)]);
    files::write(&folder.join(store::REPORT), html.as_bytes())
}
