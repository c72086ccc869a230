//! Sends a stage's load and times the replies.
//!
//! A feeder thread turns conversations into request bytes ahead of their time. Each worker thread runs one
//! event loop over its own connections. The calling thread receives what they measured.

mod backoff;
mod connection;
mod feed;
mod flight;
mod http1;
mod http2;
mod job;
mod link;
mod pool;
mod rest;
mod slots;
mod stage;
mod transport;
mod worker;

pub use link::{Link, LinkError};
pub use stage::{Control, Event, Finished, Pace, Stage, Timeouts, drive};
