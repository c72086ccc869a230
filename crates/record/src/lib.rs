//! The facts that a run stores: plans, request and chunk records, and outcomes. No I/O.

mod encoding;
mod entry;
mod panic;
mod plan;
mod prediction;
mod preflight;
mod prices;
mod request;
mod run;
mod schedule;
pub mod secret_names;
mod server;
mod target;
mod text;
mod time;
mod timed;
mod versus;
mod word;

pub use encoding::{decode_text, encoding_of};
pub use entry::*;
pub use panic::catch_panic;
pub use plan::*;
pub use prediction::Prediction;
pub use preflight::PreflightFindings;
pub use prices::Prices;
pub use request::*;
pub use run::*;
pub use schedule::{LoadSchedule, LoadStep};
pub use server::*;
pub use target::*;
pub use text::{excerpt, printable, printable_json};
pub use time::Nanos;
pub use timed::{TimedLoad, TimedRequest};
pub use versus::*;
pub use word::UnknownWord;

/// The format version of the files in a run folder. The journal has a version of its own.
pub const FORMAT: u32 = 1;
