//! The collected table: a row for each stage, in CSV or Parquet.

mod benchmarker;
mod csv;
mod ours;
mod restated;

use std::path::{Path, PathBuf};

use analysis::definitions::Restatement;
use serde_json::{Map, Value};

use crate::collect::Collected;
use crate::columns;
use crate::error::{At, Error, Result};
use crate::{place, text, tools};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Int,
    Float,
    Bool,
}

impl Kind {
    fn cell(self, value: &Value) -> columns::Value<'_> {
        match self {
            Self::Text => columns::Value::Text(value.as_str().filter(|text| !text.is_empty())),
            Self::Int => columns::Value::Int(tools::whole(value).and_then(|count| count.try_into().ok())),
            Self::Float => columns::Value::Float(tools::number(value)),
            Self::Bool => columns::Value::Bool(value.as_bool()),
        }
    }
}

/// The tags that always have a column, under their own name.
const MAIN_TAGS: [&str; 4] = ["engine", "tp", "version", "device"];

pub struct Table {
    columns: Vec<(String, Kind)>,
    rows: Vec<Vec<Value>>,
}

impl Table {
    /// Our own columns.
    pub fn of(runs: &[Collected]) -> Self {
        ours::table(runs)
    }

    /// The columns of inference-benchmarker's `parse_results.py`.
    pub fn benchmarker(runs: &[Collected]) -> Self {
        benchmarker::table(runs)
    }

    /// Named runs under one tool's formulas.
    pub fn restated(runs: &[(&str, &Restatement)]) -> Self {
        restated::table(runs)
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn csv(&self) -> String {
        csv::write(self)
    }

    pub fn write(&self, location: &Path, format: Format) -> Result<()> {
        let bytes = match format {
            Format::Csv => self.csv().into_bytes(),
            Format::Parquet => self.parquet().at(location, "cannot be written")?,
        };
        place::write(location, &bytes)
    }

    fn parquet(&self) -> parquet::errors::Result<Vec<u8>> {
        let put = |cells: &mut columns::Cells, row: &[Value]| {
            for (at, (name, kind)) in self.columns.iter().enumerate() {
                cells.put_value(name, kind.cell(row.get(at).unwrap_or(&Value::Null)));
            }
        };
        let mut writer = columns::Writer::new(Vec::new(), |cells| put(cells, &[]))?;
        self.rows.iter().try_for_each(|row| writer.row(|cells| put(cells, row)))?;
        writer.finish()
    }
}

/// A row as it was read, without its empty cells.
struct Row {
    /// `FILE:LINE`, for messages.
    place: PathBuf,
    cells: Map<String, Value>,
    /// Its file parts fields with semicolons or tabs, so a comma in a number may be the decimal mark.
    decimal_comma: bool,
}

impl Row {
    /// The cell as its column's type, or null.
    fn get(&self, name: &str, kind: Kind) -> Result<Value> {
        let Some(cell) = self.cells.get(name) else { return Ok(Value::Null) };
        let word = tools::text(cell).unwrap_or_default();
        let plain = word.trim().to_ascii_lowercase();
        let plain = if self.decimal_comma { plain.replace(',', ".") } else { plain };
        let (value, expected) = match kind {
            Kind::Text => return Ok(word.into()),
            _ if ["nan", "null", "none", "na", "n/a", "#n/a", "-"].contains(&plain.as_str()) => {
                return Ok(Value::Null);
            }
            Kind::Int => (tools::whole(&plain.into()).map(Value::from), "a count"),
            Kind::Float => (tools::number(&plain.into()).map(Value::from), "a number"),
            Kind::Bool => (plain.parse::<bool>().ok().map(Value::from), "true or false"),
        };
        let shown = record::excerpt(&word, 40);
        value.ok_or_else(|| {
            Error::new(&self.place, format_args!("`{name}` is {shown:?}, but should be {expected}"))
        })
    }

    /// pandas writes a column of whole numbers with gaps as `2.0`; only `tp` is surely such a column.
    fn tag(&self, name: &str) -> Option<String> {
        let degree = self.get(name, Kind::Int).ok().filter(|degree| name == "tp" && !degree.is_null());
        degree.map(|degree| degree.to_string()).or_else(|| self.text(name))
    }

    fn text(&self, name: &str) -> Option<String> {
        tools::text(self.cells.get(name)?)
    }
}

/// Whether these are the columns of a table that we can read.
fn is_header(names: &[String]) -> bool {
    [ours::NEEDED, benchmarker::NEEDED]
        .iter()
        .any(|needed| needed.iter().all(|column| names.iter().any(|name| name == column)))
}

/// The runs in a table with either set of columns.
pub(crate) fn read(location: &Path) -> Result<Vec<Collected>> {
    let rows = match Format::of(location) {
        Some(Format::Parquet) => read_parquet(location)?,
        _ => csv::read(&text::read(location)?, location)?,
    };
    let rows = rows.ok_or_else(|| {
        Error::new(
            location,
            format_args!("is not a table from `collect`: it needs the columns {}", ours::NEEDED.join(", ")),
        )
    })?;
    let theirs = rows.iter().any(|row| row.cells.contains_key("executor_type"));
    if theirs { benchmarker::runs(&rows, location) } else { ours::runs(&rows, location) }
}

fn read_parquet(location: &Path) -> Result<Option<Vec<Row>>> {
    let file = place::fetch(location)?;
    let mut reader = columns::Reader::open(&file.path, location)?;
    let names = reader.names().to_vec();
    if !is_header(&names) {
        return Ok(None);
    }
    let mut rows = Vec::new();
    while let Some(row) = reader.peek()? {
        let cell = |name: &String| {
            let value = match row.value(name) {
                columns::Value::Int(value) => Value::from(value?),
                columns::Value::Float(value) => Value::Number(serde_json::Number::from_f64(value?)?),
                columns::Value::Bool(value) => Value::from(value?),
                columns::Value::Text(value) => Value::from(value?),
            };
            Some((name.clone(), value))
        };
        let place = format!("{}: row {}", location.display(), rows.len() + 1).into();
        rows.push(Row { place, cells: names.iter().filter_map(cell).collect(), decimal_comma: false });
        reader.advance();
    }
    Ok(Some(rows))
}
