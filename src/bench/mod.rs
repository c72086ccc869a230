//! The wiring of a benchmark: probe, try, drive, record, present. `run` and `capacity` choose its stages.

mod ack_stall;
mod config;
mod counts;
mod dry_run;
mod model;
mod quick;
mod recorder;
mod session;
mod signals;
mod stage;
mod sweep;
mod trial;

pub use config::Config;
pub use dry_run::{dry_run, dry_run_of_search};
pub use model::Subject;
pub use quick::{quick_levels, quick_look};
pub use session::Session;
pub use stage::{Judge, Level};
pub use sweep::sweep;
