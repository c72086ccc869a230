//! Groups of flags that several commands share, each with its checked form.

pub mod access;
pub mod values;
pub mod workload;
