//! The figures of whole sessions: their outcomes and times, and what the cache kept of them during their pauses.
//!
//! The `log` keeps a `step` for each request, and gives them back one session at a time, as a `graph`. `totals`, `path`
//! and `cache` add each session to their sums, and `figures` puts those into a stage's summary.

mod cache;
mod figures;
mod graph;
mod log;
mod path;
mod step;
mod timeline;
mod totals;

pub(crate) use log::SessionLog;
pub use timeline::{SessionTimeline, TimelineStep};
pub(crate) use totals::SessionPace;
