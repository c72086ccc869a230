//! The engines: which requests run, and when each token is due. They have no clock and do no I/O.

mod cache;
pub mod disaggregation;
mod interface;
mod queueing;
mod request;
mod stats;
mod stepped;
#[cfg(test)]
mod tests;

pub use self::cache::BlockHashes;
pub use self::interface::Engine;
use self::queueing::QueueingEngine;
pub use self::request::{EngineOutput, EngineRequest, Timeline};
pub use self::stats::{BUCKET_BOUNDS, Histogram};
use self::stepped::TwinEngine;
use crate::Config;

pub fn new_engine(config: &Config) -> Box<dyn Engine> {
    match config.twin {
        Some(model) => Box::new(TwinEngine::new(model, config)),
        None => Box::new(QueueingEngine::new(config)),
    }
}
