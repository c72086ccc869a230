//! The seam between a run and whatever chooses its stages.

use record::RunInfo;

use crate::context::RunContext;
use crate::level::Level;
use crate::observer::Observer;

/// Chooses one arm's stages, one at a time. It observes each stage's own entries and its measured requests.
pub(crate) trait Strategy: Observer {
    /// One level for each kind of request that it may send. They are checked against the model before any load.
    fn levels_to_check(&self) -> Vec<Level>;

    /// How many stages it will give, if that is known in advance.
    fn stage_count(&self) -> Option<usize> {
        None
    }

    /// The next stage, given those in `info` and all that it has observed of them; `None` ends the arm's stages.
    fn next(&mut self, run: &RunContext<'_>, info: &RunInfo) -> Option<Level>;
}
