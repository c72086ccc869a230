//! Run folders, Parquet, S3 and other tools' result files.
//!
//! A location is a `Path`: a local one, or `s3://BUCKET/KEY`.

mod atomic;
mod columns;
mod error;
mod folder;
mod journal;
pub mod place;
mod records;
mod recovery;
mod s3;

pub use error::{Error, Result};
pub use folder::{INFO, REPORT, Records, RunFolder, SUMMARY};
pub use journal::Journal;
