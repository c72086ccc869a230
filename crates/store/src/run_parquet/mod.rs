//! Stores a run's entries in four Parquet files, and reads them back with nothing lost.
//!
//! Each entry has a sequence number, `seq`, which restores their order across the files. Stage records are few, and
//! are kept as JSON in the footer of `requests.parquet`.
//!
//! `request`, `chunk`, `scrape` and `timing` each map one file's columns: `put` writes a row, `get` reads one, and
//! `declare_columns` puts a placeholder row from which the schema is taken.

mod checksum;
mod chunk;
mod file;
mod reader;
mod request;
mod scrape;
mod texts;
mod timing;
mod writer;

pub use checksum::Checksums;
pub use reader::Reader;
pub use texts::{RequestTexts, TextWriter};
pub use writer::Writer;

/// The footer key of the stage records, each with its `seq`.
const STAGES_KEY: &str = "tokometer.stages";
