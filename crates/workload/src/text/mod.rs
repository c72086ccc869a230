//! Synthetic text of a given length.

mod corpus;
mod sizer;
mod words;

pub(crate) use corpus::{OPENING_WORDS, PassageSeed};
pub use sizer::PromptSizer;
