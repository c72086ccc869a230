//! How long the readings before, during and after a stage may take.

use std::time::Duration;

/// For a reading that the run waits for: the one before a stage, and each reread after it.
pub(super) const QUICK_TIMEOUT: Duration = Duration::from_secs(1);
/// For a reading during a stage. A busy llama.cpp answers only between batches, which take seconds on a CPU.
pub(super) const DURING_TIMEOUT: Duration = Duration::from_secs(15);
/// For the first reading after a stage.
pub(super) const AFTER_TIMEOUT: Duration = Duration::from_secs(3);
/// For all the last readings of a stage together.
pub(super) const FINISH_TIMEOUT: Duration = Duration::from_secs(4);

/// A server may update its figures just after a reply has ended. So the last reading is repeated at this interval,
/// until it brings nothing new or `MAX_REREADS` intervals have passed.
pub(super) const REREAD_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const MAX_REREADS: u32 = 5;
