//! The servers that no twin can describe, as far as that shows without a fit.

use analysis::{Summary, WarningCode};
use inspect::engines::profile;
use record::{RunInfo, Target};

use crate::error::{Error, Result};

const REPLICAS: &str = "It is several replicas. Fit one of them, and predict with --replicas.";

fn refuse_first<const N: usize>(reasons: [(bool, &str); N]) -> Result<()> {
    reasons
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, reason)| Err(Error::NoTwin(reason.into())))
}

/// It needs no load.
pub(crate) fn check_server(target: &Target, is_streamed: bool) -> Result<()> {
    refuse_first([
        (target.workers.len() > 1, REPLICAS),
        (profile(target.engine).hosted, "It is a hosted API, whose other users cannot be seen."),
        (!is_streamed, "Its replies are not streamed, so they show no time for each token."),
    ])
}

pub(crate) fn check_run(info: &RunInfo, summary: &Summary) -> Result<()> {
    check_server(&info.target, summary.stages.iter().any(|stage| stage.streamed))?;
    let warnings = || summary.stages.iter().flat_map(|stage| &stage.warnings);
    let stages_with = |code| warnings().filter(|warning| warning.code == code).count();
    refuse_first([
        (info.urls.len() > 1 || stages_with(WarningCode::MixedMetrics) > 0, REPLICAS),
        (
            2 * stages_with(WarningCode::BufferedStream) > summary.stages.len(),
            "Its replies were buffered on the way, so their times are not the engine's. Fit the engine itself.",
        ),
    ])
}
