//! A simulated inference server that logs the true times of each request.
//!
//! One thread runs the `event_loop`. For each request, `service` submits work to the `engine`, which says when each
//! token is due. An `exchange` then writes those tokens to the connection, in the format that `api` defines.

mod api;
mod body;
mod config;
mod connection;
mod engine;
mod errors;
mod event_loop;
mod exchange;
mod fault;
mod info;
mod metrics;
mod ollama_mode;
mod perf_metrics;
mod request;
mod response;
mod server;
mod service;
mod tls_proxy;
mod tokens;
mod tool_use;
mod truth;

pub use config::{Config, Costs, ServiceTime, TlsConfig, ToolConfig};
pub use fault::{Fault, Faults};
pub use server::{Server, start};
pub use truth::GroundTruth;

/// The name by which the simulator marks its replies and models.
const NAME: &str = "tokometer-sim";
const VERSION: &str = env!("CARGO_PKG_VERSION");
