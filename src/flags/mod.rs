//! Groups of flags that several commands share, and their translation into a specification.

pub mod access;
mod agent;
pub mod arms;
pub mod bench;
pub mod foreign;
pub mod level;
pub mod load;
pub mod scenario;
pub mod search;
pub mod secrets;
mod serve;
pub mod settings;
pub mod shard;
pub mod short_help;
pub mod spec;
mod text_file;
pub mod values;
pub mod vary;
pub mod workload;
