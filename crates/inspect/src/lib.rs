//! What a server is, and what it says of itself: discovery, metrics pages and per-request timings.
//! Only `control` changes a server.

pub mod control;
pub mod discovery;
pub mod engines;
pub mod metrics;
pub mod timings;
pub mod watch;
