//! A simulated inference server that logs its true times.
//!
//! One thread runs `server`'s loop. `service` turns a request into an `exchange` and a job for the `engine`,
//! which says when each token is due; `api` gives the tokens their wire shape.

mod api;
mod config;
mod connection;
mod disaggregated;
mod engine;
mod exchange;
mod fault;
mod info;
mod metrics;
mod request;
mod server;
mod service;
mod tls;
mod tokens;
mod truth;
mod wire;

pub use config::{Config, Costs, ServiceTime, TlsConfig};
pub use fault::{Fault, Faults};
pub use server::{Server, start};
pub use truth::Truth;

/// The name by which the simulator marks its replies and models.
const NAME: &str = "tokometer-sim";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Puts `subject` before an error's own words.
fn about(subject: impl std::fmt::Display, error: std::io::Error) -> std::io::Error {
    std::io::Error::new(error.kind(), format!("{subject}: {error}"))
}
