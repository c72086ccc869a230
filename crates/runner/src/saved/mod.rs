//! Reads saved runs for `report`, `compare`, `collect` and `fit`. Each function passes its notices to `notify` as it goes.

mod collect;
mod fit;
mod gather;
mod load;
mod write;

pub use collect::{Collection, collect};
pub use fit::{FitOptions, fit};
pub use gather::{GatherOptions, Gathered, GatheredRun, gather};
pub use load::{load, load_distinct};
pub(crate) use write::write_results;
