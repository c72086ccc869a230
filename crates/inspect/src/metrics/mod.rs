//! Parses Prometheus pages, and maps each engine's metric names to common quantities.

mod cache_size;
mod duplicates;
mod naming;
mod normalizer;
mod parse;

pub use cache_size::stated_kv_tokens;
pub use normalizer::Normalizer;
pub use parse::{MAX_SAMPLES, PageError, parse};
