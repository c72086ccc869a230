//! Request bodies and decoded replies, through the crate's public interface.

mod counts;
mod engines;
mod fields;
mod replies;
mod requests;
mod results;
mod shared_text;
mod support;
mod tool_calls;
