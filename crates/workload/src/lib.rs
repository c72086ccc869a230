//! What to send and when: lengths, arrivals, prompts, tokenizers and workload files.
//!
//! A run uses this crate in five steps.
//!
//! 1. [`Workload::open`] takes one [`Class`] (`spec.into()`) or a weighted mix of them, and reads and checks
//!    every row of every file. It uses no network. Show its [`notices`](Workload::notices), and ask it what it
//!    holds: [`rows`](Workload::rows), [`has_times`](Workload::has_times), [`has_ids`](Workload::has_ids) and
//!    so on. Each pair of lengths in its [`grid`](Workload::grid) is run at each load level.
//! 2. A [`PromptSizer`] knows how many tokens a word is. [`PromptSizer::exact`] takes that from a
//!    [`Tokenizer`], which can then be dropped unless [`Workload::has_text`]. [`PromptSizer::calibrate`] takes
//!    it from the server's counts of a few [`PromptSizer::sample`] texts.
//! 3. [`StageSettings`] describe one stage. With neither a count nor a duration, a file is sent once and
//!    synthetic prompts never end.
//! 4. [`Workload::check_context`] checks the stage against the model's context window, and
//!    [`Workload::totals`] adds it up.
//! 5. [`Workload::stream`] yields its sessions lazily, in the order in which they are due.
//!
//! Inside, `read` turns a file into rows, `plan` turns rows and distributions into sessions without text,
//! and `render` generates the text of those that this shard owns. `write` and `profile` save and describe a plan.

mod agent_spec;
mod chat_form;
mod class;
mod clips;
mod error;
mod facts;
mod hub;
mod image;
mod lengths;
mod plan;
mod preset;
mod profile;
mod random;
mod read;
mod recent;
mod render;
mod row;
mod rows;
mod save;
mod settings;
mod spec;
mod spool;
mod text;
mod tokenizer;
mod workload;
mod write;

pub use agent_spec::AgentSpec;
pub use error::Error;
pub use image::{ImageSize, MAX_IMAGES};
pub use lengths::{Lengths, MAX_TOKENS};
pub use plan::Totals;
pub use preset::Preset;
pub use profile::{Bin, LengthStats, Profile};
pub use save::save;
pub use settings::{ContextLimits, StageLengths, StageSettings};
pub use spec::{Answers, Class, Filler, MAX_TURNS, Source, Spec, TooLong, Turns};
pub use text::PromptSizer;
pub use tokenizer::Tokenizer;
pub use workload::Workload;
pub use write::{MAX_WRITTEN_REQUESTS, OutputFormat, PromptForm, WriteError};
