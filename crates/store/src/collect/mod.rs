//! Finds runs in files and folders, ours and other tools', and reads their figures into one shape.

mod duplicates;
mod json;
mod lenient_json;
mod ours;
mod walk;

pub use duplicates::Deduplicator;
pub(crate) use lenient_json::non_finite_to_null;
pub use ours::check_not_raw_records;
pub use walk::{Found, Input, find, find_named};

pub use crate::collected::{Collected, Tool};
