//! The crate as its callers see it. Every draw is seeded, so no result here depends on luck.

#![allow(clippy::unwrap_used)]

mod bad_files;
mod context;
mod distributions;
mod fields;
mod formats;
mod limits;
mod plans;
mod prompts;
mod spreadsheets;
mod support;
mod times;
mod tokenizers;
mod writing;
