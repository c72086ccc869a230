//! Parses Prometheus pages, and maps each engine's metric names to common quantities.

mod duplicates;
mod naming;
mod normalizer;
mod parse;

pub use normalizer::Normalizer;
pub use parse::{MAX_SAMPLES, PageError, parse};
