//! The simulator as a client meets it, over real sockets.

#![cfg(test)]

mod agent;
mod apis;
mod cache;
mod faults;
mod pages;
mod support;
mod tls;
mod tool_calls;
mod tool_history;
mod truth;
