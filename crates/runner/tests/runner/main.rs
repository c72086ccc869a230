//! Whole benchmarks through the library, against the simulator in this process. There are no flags.

#![allow(clippy::unwrap_used)]

mod benchmark;
mod support;
