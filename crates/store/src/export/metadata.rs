//! The dates and tags that every exported result carries.

use jiff::Timestamp;
use record::{Nanos, RunInfo};

use crate::collected::{Collected, PREDICTED_TAG, SIMULATED_TAG};

/// The date and time of a `moment` that is counted from the run's origin.
pub fn wall_clock(info: &RunInfo, moment: Nanos) -> Timestamp {
    Timestamp::from_nanosecond((Nanos(info.origin_unix_ns) + moment).0.into()).unwrap_or_default()
}

/// The run's tags, with the engine and its version, and a mark if the run was simulated or predicted.
pub fn tags(run: &Collected) -> impl Iterator<Item = (&str, &str)> {
    let names = run.summary.tags.keys().map(String::as_str).chain(["engine", "version"]);
    let simulated = run.summary.simulated.then_some((SIMULATED_TAG, "true"));
    names
        .filter_map(|name| Some((name, run.tag(name)?)))
        .chain(simulated)
        .chain(run.summary.predicted.then_some((PREDICTED_TAG, "true")))
}
