//! Builds a timing from phase durations that may be missing or invalid.

use record::{Phase, ServerTiming};

/// Keeps the phases whose milliseconds are finite and not negative. `None` if there are none.
pub(super) fn timing_from_phases(
    phases: impl IntoIterator<Item = (Phase, Option<f64>)>,
) -> Option<ServerTiming> {
    let known = phases
        .into_iter()
        .filter_map(|(phase, ms)| Some((phase, ms.filter(|ms| (0.0..f64::INFINITY).contains(ms))?)));
    Some(ServerTiming { phases_ms: known.collect(), ..ServerTiming::default() })
        .filter(|timing| !timing.phases_ms.is_empty())
}
