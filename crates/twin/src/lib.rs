//! A step-by-step model of an inference engine, and its fit to records. It has no clock and does no I/O.
//!
//! A [`Model`] is a few times and limits, and an [`Engine`] runs requests by it. [`fit`] finds the model that explains
//! some measured loads best. A [`Twin`] is that model with the evidence for it, as `twin.json` holds it.
//!
//! All times are in milliseconds.

mod cache;
mod engine;
mod file;
mod fit;
mod fleet;
mod model;
mod peaks;

pub use cache::{Block, shared_template};
pub use engine::{Engine, Listener, Request};
pub use file::{Errors, FORMAT, Figures, Known, Limit, Twin, Validation};
pub use fit::{Part, fit, fit_model, validate};
pub use fleet::{Fleet, Routing};
pub use model::{LimitName, Limits, Model, Prefill, StepTimes, UNLIMITED};
pub use peaks::Peaks;
