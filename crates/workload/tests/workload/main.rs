//! The crate as its callers see it. Every draw is seeded, so no result here depends on luck.

#![allow(clippy::unwrap_used)]

mod agent_logs;
mod agent_preset;
mod bad_files;
mod context;
mod distributions;
mod fields;
mod formats;
mod graphs;
mod large_files;
mod limits;
mod logged_requests;
mod plans;
mod prompts;
mod session_support;
mod spreadsheets;
mod support;
mod times;
mod tokenizers;
mod writing;
