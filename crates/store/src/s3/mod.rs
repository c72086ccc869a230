//! Objects in S3 or a compatible store, through blocking calls.

mod bucket;
mod config;
mod explain;
mod object;
mod profile;
mod variables;

pub use object::{Object, strip_scheme};
