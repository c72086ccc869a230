//! Request bodies and decoded replies, through the crate's public interface.

mod counts;
mod engines;
mod replies;
mod requests;
mod results;
mod support;
