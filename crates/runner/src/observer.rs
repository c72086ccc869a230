//! The seam between a load and whatever follows it as it runs.

use driver::StopMode;
use record::{Entry, Nanos};

/// It is never called on a timing thread.
pub(crate) trait Observer {
    /// Sees the load's entries, in order.
    fn observe(&mut self, _entry: &Entry) {}

    /// Asked many times a second whether the load should end early.
    fn stop_early(&mut self, _now: Nanos) -> Option<StopMode> {
        None
    }
}

/// For a load that nothing follows.
impl Observer for () {}
