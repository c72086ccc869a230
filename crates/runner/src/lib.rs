//! Runs a benchmark from a typed specification. It prints nothing, handles no signals and parses no flags.
//!
//! 1. A front end fills in a [`RunSpec`].
//! 2. [`Benchmark::new`] checks it and reads its workload files, without the server.
//! 3. [`Benchmark::estimate`] says what it would send, and [`Benchmark::run`] sends it.
//!
//! A run asks the server what it is, and prepares an *arm* for each model with a few preflight requests. A *strategy*
//! then chooses that arm's stages one at a time. Every entry passes the [`Redactor`] on its way to the journal and to
//! each [`Sink`].
//!
//! [`Benchmark::versus`] takes a [`VersusSpec`] instead, whose arms have their stages open at once and take turns.
//! [`Benchmark::predict`] puts a twin in the place of the server.

mod access;
mod arm;
mod benchmark;
mod checked;
mod classes;
mod collector;
mod context;
mod control;
mod counts;
mod credentials;
mod digest;
mod disk;
mod error;
mod estimate;
mod fittable;
mod level;
mod models;
mod observer;
mod prediction;
mod recorder;
mod redactor;
mod run;
pub mod saved;
mod secret_search;
mod sender;
mod server;
mod shard;
mod sink;
mod spec;
mod stage;
mod strategy;
mod tokenizer;
mod tokenizer_queue;
mod versus;
mod word_errors;

pub use access::server_endpoint;
pub use benchmark::Benchmark;
pub use disk::DiskNeed;
pub use error::{Error, Result};
pub use estimate::{Estimate, StageEstimate, Tokens};
pub use record::secret_names::{is_secret, looks_like_a_key};
pub use redactor::{HIDDEN, Redactor};
pub use run::{Invocation, Outcome, Verdict};
pub use server::{Probe, probe};
pub use shard::{ScheduledShard, scheduled_shard};
pub use sink::{Sink, Status};
pub use spec::*;
