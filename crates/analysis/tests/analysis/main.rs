//! The analysis of made-up records whose figures are known.

#![allow(clippy::unwrap_used)]

mod bounded;
mod compare;
mod conform;
mod definitions;
mod detail;
mod levels;
mod metrics;
mod robustness;
mod schema;
mod sessions;
mod support;
mod tail;
mod targets;
mod versus;
mod warnings;
