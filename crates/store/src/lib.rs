//! Run folders, Parquet, S3 and other tools' result files.
//!
//! A *location* is a `Path`: a local one, or `s3://BUCKET/KEY`.
//!
//! A run writes its entries to the [`Journal`] of a [`RunFolder`]. While it lasts, each full *segment* of the
//! journal is replaced by a Parquet *part*. Afterwards the folder is *sealed*: all entries are copied into the final
//! Parquet files, and the journal is removed. [`Records`] reads a folder in either state, and
//! [`SavedRun`] also merges the shards of a distributed run. [`collect`] finds our runs and other tools' results,
//! [`table`] puts their figures in one table, and [`export`] writes our runs in other tools' formats.

mod atomic;
mod checkpoint;
mod claim;
pub mod collect;
mod collected;
mod columns;
mod compaction;
pub mod disk;
mod error;
pub mod export;
pub mod files;
mod folder;
mod info;
mod journal;
mod json_value;
mod layout;
mod records;
mod recovery;
mod run_location;
mod run_parquet;
mod s3;
mod saved;
mod scratch;
mod shards;
mod statistics;
pub mod table;
mod text;
mod tools;
mod twin_file;
mod unsealed;

pub use error::{Error, Result};
pub use folder::RunFolder;
pub use journal::Journal;
pub use layout::{REPORT, SUMMARY, shard_folder};
pub use records::Records;
pub use run_location::RunLocation;
pub use run_parquet::{RequestTexts, TextWriter};
pub use saved::SavedRun;
pub use scratch::scratch;
pub use tools::{result_beside, single_requests, timed_loads};
pub use twin_file::{read_twin, write_twin};
