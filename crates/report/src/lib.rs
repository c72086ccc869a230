//! Results for people: terminal tables, the live view, Markdown and HTML.
//!
//! `content` decides what is said, as a `document`; `terminal`, `markdown` and `html` decide how it looks.

mod content;
mod document;

pub mod html;
pub mod live;
pub mod markdown;
mod numbers;
pub mod terminal;
mod text;

pub use numbers::bytes;

use analysis::{Analysis, Detail, Summary};
use record::RunInfo;

/// One run to show. Another tool's result, or a row of a collected table, has only a summary.
#[derive(Debug, Clone, Copy)]
pub struct RunView<'a> {
    /// What tells it from other runs, such as its folder's name.
    pub name: &'a str,
    pub summary: &'a Summary,
    pub detail: Option<&'a Detail>,
    pub info: Option<&'a RunInfo>,
    /// In milliseconds since 1970.
    pub started_ms: Option<i64>,
}

impl<'a> RunView<'a> {
    /// A run of our own, of which everything is known.
    pub fn new(name: &'a str, analysis: &'a Analysis, info: &'a RunInfo) -> Self {
        let started_ms = Some(info.origin_unix_ns / 1_000_000);
        Self {
            name,
            summary: &analysis.summary,
            detail: Some(&analysis.detail),
            info: Some(info),
            started_ms,
        }
    }
}
