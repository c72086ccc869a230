//! The engine against arithmetic, and the fit against engines whose truth is known.

#![allow(clippy::unwrap_used)]

mod engine;
mod fit;
mod support;
