//! Run folders, Parquet, S3 and other tools' result files.
//!
//! A location is a `Path`: a local one, or `s3://BUCKET/KEY`.

mod atomic;
pub mod collect;
mod columns;
mod error;
pub mod export;
mod folder;
mod info;
mod journal;
pub mod place;
mod records;
mod recovery;
mod replay;
mod s3;
mod saved;
mod shards;
pub mod table;
mod text;
mod tools;

pub use error::{Error, Result};
pub use folder::{REPORT, RunFolder, SUMMARY};
pub use journal::Journal;
pub use replay::Records;
pub use saved::{RunLocation, SavedRun};
pub use shards::shard_folder;
