//! What the terminal shows of a run: its plan, its progress and its results.

pub mod dry_run;
pub mod progress;
pub mod results;
