//! Groups of flags that several commands share, each with its checked form.

pub mod access;
pub mod bench;
pub mod foreign;
pub mod load;
pub mod scenario;
pub mod settings;
pub mod shard;
pub mod values;
pub mod workload;
