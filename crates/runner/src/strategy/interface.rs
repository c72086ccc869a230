//! The seam between a run and whatever chooses its stages.

use driver::StopMode;
use record::{Entry, Nanos, RunInfo};

use crate::context::RunContext;
use crate::level::Level;

/// Chooses one arm's stages, one at a time. It is never called on a timing thread.
pub(crate) trait Strategy {
    /// One level for each kind of request that it may send. They are checked against the model before any load.
    fn levels_to_check(&self) -> Vec<Level>;

    /// How many stages it will give, if that is known in advance.
    fn stage_count(&self) -> Option<usize> {
        None
    }

    /// The next stage, given those in `info` and all that it has observed of them; `None` ends the arm's stages.
    fn next(&mut self, run: &RunContext<'_>, info: &RunInfo) -> Option<Level>;

    /// Sees the current stage's own entries and its measured requests, in order.
    fn observe(&mut self, _entry: &Entry) {}

    /// Asked many times a second whether the current stage should end early.
    fn stop_early(&mut self, _now: Nanos) -> Option<StopMode> {
        None
    }
}
