//! The terminal, Markdown and HTML reports, through the public interface.

#![allow(clippy::unwrap_used)]

mod results;
mod support;
