//! Synthetic text of a given length.

mod corpus;
mod sizing;
mod words;

pub(crate) use corpus::{OPENING_WORDS, PassageSeed};
pub use sizing::Sizing;
