//! Writes and reads the table that `collect` makes: a row for each stage, in CSV or Parquet.

mod benchmarker;
mod csv;
mod grid;
mod ours;
mod parquet;
mod restated;
mod row;

use std::path::Path;

use analysis::definitions::Restatement;
use grid::Grid;

use crate::collected::Collected;
use crate::error::{Context, Error, Result};
use crate::{files, text};

/// The file format of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Parquet,
}

impl Format {
    /// The format that a file's name asks for.
    pub fn of(location: &Path) -> Option<Self> {
        match location.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "parquet" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// A table with a row for each stage of some runs.
pub struct Table(Grid);

impl Table {
    /// A table with our own columns.
    pub fn of(runs: &[Collected]) -> Self {
        Self(ours::grid(runs))
    }

    /// A table with the columns of inference-benchmarker's `parse_results.py`.
    pub fn benchmarker(runs: &[Collected]) -> Self {
        Self(benchmarker::grid(runs))
    }

    /// A table of runs, each with its name, that are restated under one tool's formulas.
    pub fn restated(runs: &[(&str, &Restatement)]) -> Self {
        Self(restated::grid(runs))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.rows.len()
    }

    /// The table as CSV, with a header.
    pub fn csv(&self) -> String {
        csv::write(&self.0)
    }

    /// Writes the table to a local file or to S3.
    pub fn write(&self, location: &Path, format: Format) -> Result<()> {
        let bytes = match format {
            Format::Csv => self.csv().into_bytes(),
            Format::Parquet => parquet::write(&self.0).context(location, "cannot be written")?,
        };
        files::write(location, &bytes)
    }
}

/// Whether these are the columns of a table that we can read.
fn is_known_header(names: &[String]) -> bool {
    [ours::REQUIRED_COLUMNS, benchmarker::REQUIRED_COLUMNS]
        .iter()
        .any(|required| required.iter().all(|column| names.iter().any(|name| name == column)))
}

/// The runs in a table with our columns or with inference-benchmarker's.
pub(crate) fn read(location: &Path) -> Result<Vec<Collected>> {
    let rows = match Format::of(location) {
        Some(Format::Parquet) => parquet::read(location, is_known_header)?,
        _ => csv::read(&text::read(location)?, location, is_known_header)?,
    };
    let rows = rows.ok_or_else(|| {
        Error::new(
            location,
            format_args!(
                "is not a table from `collect`: it needs the columns {}",
                ours::REQUIRED_COLUMNS.join(", ")
            ),
        )
    })?;
    let is_benchmarker = rows.iter().any(|row| row.cells.contains_key("executor_type"));
    if is_benchmarker { benchmarker::runs(&rows, location) } else { ours::runs(&rows, location) }
}
