//! Tokenizers and datasets from the Hugging Face hub.

mod access;
mod dataset;
mod splits;
mod tokenizer;

pub use access::{Hub, Repo};
pub use dataset::Dataset;
pub use tokenizer::{FILE, MAX_BYTES};
