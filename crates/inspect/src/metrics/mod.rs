//! Prometheus pages: the text format, and one vocabulary over every engine's names.

mod dialects;
mod parse;
mod repeats;
mod vocabulary;

pub use parse::{MAX_SAMPLES, PageError, parse};
pub use vocabulary::Vocabulary;
