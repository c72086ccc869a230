//! Results for people: terminal tables, the live view, Markdown and HTML.

mod figure;
#[cfg(test)]
mod fixtures;
pub mod live;
mod text;
