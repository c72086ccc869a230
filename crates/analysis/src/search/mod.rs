//! Searches over load levels: which stage to run next, and what the stages found.
//!
//! A sweep doubles the concurrency until throughput stops growing. A capacity search looks for the highest load that
//! meets the targets, and its stages are called trials. Each `trial` has a `margin` to every target, and a `backlog`
//! if it is an open loop. `findings` combines all trials into a limit, with the help of `fit`, and `answer` reports it.

mod answer;
mod backlog;
mod capacity;
mod conclusion;
mod findings;
mod fit;
mod fleet;
mod load;
mod margin;
mod monitor;
mod plan;
mod sessions;
mod stages;
mod sweep;
#[cfg(test)]
mod tests;
mod trial;
mod tuning;

pub use capacity::CapacitySearch;
pub(crate) use conclusion::{Conclusion, StageTrial};
pub use monitor::{TrialControl, TrialMonitor};
pub use plan::{SearchSettings, TrialPlan};
pub use sweep::next_level;
