//! Why the high percentiles are bad: which requests were slowest, and what they have in common.

mod slowest;
mod stage;
mod traits;

pub(crate) use slowest::SlowestRequests;
pub(crate) use stage::add;
