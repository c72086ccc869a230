//! The wiring of a benchmark: probe, try, drive, record, present. `run` and `capacity` choose its stages.

mod config;
mod counts;
mod dry_run;
mod model;
mod quick;
mod recorder;
mod session;
mod signals;
mod stage;
mod trial;

pub use config::Config;
pub use dry_run::dry_run;
pub use model::Subject;
pub use quick::{quick_levels, quick_look};
pub use session::Session;
pub use stage::{Judge, Level};
