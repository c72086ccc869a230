//! Puts a twin in the place of the server. The strategies, the scheduler and the records are those of any run.

mod predictor;
mod prompts;
mod server;

pub(crate) use predictor::{Predictor, check};
