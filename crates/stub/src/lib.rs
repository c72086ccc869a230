//! A scripted HTTP/1.1 server on loopback, for tests only.
//!
//! It uses none of the other crates and no HTTP library, so a mistake in the client's parsing cannot cancel out
//! against the same mistake here. For a server that behaves like an inference engine, use the `sim` crate.
//!
//! | A test needs | Use |
//! |---|---|
//! | A status and a body for each request | [`Server::start`] |
//! | To choose each byte of a reply, and when it is sent | [`Server::raw`] |
//! | The bare connection: to hang up, add TLS, or refuse a body unread | [`listen`], with [`serve`] or [`Request`] |
//! | An address that refuses connections | [`ClosedPort`] |
//! | Proof that nothing connected | [`IdlePort`] |
//!
//! Each server takes a free port, and runs until the test process ends. A failure to set one up is a panic.

mod ports;
mod reply;
mod request;
mod server;

pub use ports::{ClosedPort, IdlePort, listen};
pub use reply::{Reply, write};
pub use request::Request;
pub use server::{Server, serve};
