//! Plans the blocks in which arms take turns, and compares the arms pair by pair.

mod conclusion;
mod judge;
mod paired;
mod planner;
mod ranking;
mod replies;
mod stage;
mod stopping;

pub(crate) use conclusion::{conclude, is_decided};
pub use planner::{BlockPlan, BlockPlanner, BlockSettings, arm_order};
pub(crate) use stage::ArmStage;
pub use stopping::is_look;

/// The smallest relative change that counts, unless the user gives another.
pub const DEFAULT_THRESHOLD: f64 = 0.03;
