//! The simulator as a client meets it, over real sockets.

#![cfg(test)]

mod apis;
mod faults;
mod pages;
mod support;
mod tls;
mod truth;
