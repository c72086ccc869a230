//! Reads the shards of a distributed run as one run.

mod check;
mod merge;
mod reader;

pub use merge::MergedShards;
