//! Parses Prometheus pages, and maps each engine's metric names to common quantities.

mod duplicates;
mod naming;
mod parse;
mod vocabulary;

pub use parse::{MAX_SAMPLES, PageError, parse};
pub use vocabulary::Vocabulary;
