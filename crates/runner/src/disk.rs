//! The disk space that a run needs, worked out without the server.

use record::Load;
use store::disk::{PEAK_CHUNK_BYTES, PEAK_REQUEST_BYTES, free_bytes, peak_bytes};

use crate::checked::CheckedSpec;
use crate::level::Level;
use crate::strategy::LoadPlan;

/// Every run checks its disk before it starts, so a stage is judged by no more than this many of its requests.
const SAMPLE_REQUESTS: u64 = 200;

/// The most that this process's run folder takes, if each output token comes in a chunk of its own. The server's
/// metrics come on top.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskNeed {
    Total {
        bytes: u64,
    },
    /// The number of requests depends on the server.
    Each {
        request_bytes: u64,
        output_token_bytes: u64,
    },
}

impl DiskNeed {
    pub(crate) fn new(checked: &CheckedSpec, plan: &LoadPlan) -> Self {
        let sum = plan.known_levels(checked).iter().try_fold((0.0, 0.0), |sum, level| {
            stage_size(checked, level).map(|(requests, tokens)| (sum.0 + requests, sum.1 + tokens))
        });
        let Some((requests, tokens)) = sum.filter(|_| plan.search().is_none()) else {
            return Self::Each { request_bytes: PEAK_REQUEST_BYTES, output_token_bytes: PEAK_CHUNK_BYTES };
        };
        let factor = checked.spec.arms.models.len().max(1) as f64 / f64::from(checked.shard().count);
        let chunks = if checked.spec.arms.request.no_stream { 0.0 } else { tokens };
        Self::Total { bytes: peak_bytes((requests * factor) as u64, (chunks * factor) as u64) }
    }

    /// The need of two arms together.
    pub(crate) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Total { bytes }, Self::Total { bytes: more }) => {
                Self::Total { bytes: bytes.saturating_add(more) }
            }
            (Self::Total { .. }, each) | (each, _) => each,
        }
    }

    /// A warning if it is known to be more than is free.
    pub(crate) fn warning(self, checked: &CheckedSpec) -> Option<String> {
        let (Self::Total { bytes }, Some((folder, free))) = (self, free_bytes(&checked.folder)) else {
            return None;
        };
        (bytes > free).then(|| {
            format!(
                "this run may need {} of disk, but {} has {} free. It stops if the disk fills up. Free some space, \
                 choose another --out, or send fewer requests.",
                report::bytes(bytes),
                folder.display(),
                report::bytes(free)
            )
        })
    }
}

/// The requests of a stage and their output tokens, over all shards; `None` if the server's speed decides them.
fn stage_size(checked: &CheckedSpec, level: &Level) -> Option<(f64, f64)> {
    let by_rate = match (level.load, level.duration) {
        (Load::Rate { .. }, _) if let Some(schedule) = &level.schedule => {
            Some(schedule.steps.iter().map(|step| step.from.midpoint(step.to) * step.duration.secs()).sum())
        }
        (Load::Rate { rate, ramp_to, .. }, Some(time)) => {
            Some(rate.midpoint(ramp_to.unwrap_or(rate)) * time.secs())
        }
        _ => None,
    };
    if level.load == Load::Replay || level.requests.is_none() && by_rate.is_none() {
        // Only the end of a workload file can say how long it is.
        return checked.totals(level).map(|all| (all.requests as f64, all.output_tokens as f64));
    }
    let requests = Some(level.requests.unwrap_or(u64::MAX).min(SAMPLE_REQUESTS));
    let sample =
        checked.totals(&Level { requests, duration: None, load: Load::Concurrency(1), ..level.clone() })?;
    let by_rate =
        by_rate.map(|sessions| sessions * sample.requests as f64 / sample.conversations.max(1) as f64);
    let requests = level.requests.map(|count| count as f64).into_iter().chain(by_rate).reduce(f64::min)?;
    Some((requests, requests * sample.output_tokens as f64 / sample.requests.max(1) as f64))
}
