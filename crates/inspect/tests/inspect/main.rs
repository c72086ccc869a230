//! Discovery against stub servers on loopback. `captures/` holds the bodies of real servers' replies.

#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod engines;
mod faults;
mod ollama;
mod support;
