//! Request bodies and decoded replies, through the crate's public interface.

mod counts;
mod engines;
mod fields;
mod replies;
mod requests;
mod results;
mod sglang;
mod shared_text;
mod speech;
mod support;
mod tool_calls;
mod transcription;
