//! Reads the cells of a table's row, which a spreadsheet or pandas may have reformatted.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::grid::ColumnType;
use crate::error::{Error, Result};
use crate::json_value;

/// How spreadsheets and data frames spell a missing value, in lower case.
const NULL_SPELLINGS: [&str; 7] = ["nan", "null", "none", "na", "n/a", "#n/a", "-"];
/// How much of a wrong cell a message quotes.
const MAX_QUOTED_CHARS: usize = 40;

/// A row as it was read, without its empty cells.
pub struct Row {
    /// `FILE:LINE`, for messages.
    pub location: PathBuf,
    pub cells: Map<String, Value>,
    /// Its file does not separate cells with commas, so a comma in a number may be the decimal mark.
    pub decimal_comma: bool,
}

impl Row {
    /// The cell as its column's type, or null.
    pub fn get(&self, name: &str, column_type: ColumnType) -> Result<Value> {
        let Some(cell) = self.cells.get(name) else { return Ok(Value::Null) };
        let text = json_value::text(cell).unwrap_or_default();
        let normalised = text.trim().to_ascii_lowercase();
        let normalised = if self.decimal_comma { normalised.replace(',', ".") } else { normalised };
        let (value, expected) = match column_type {
            ColumnType::Text => return Ok(text.into()),
            _ if NULL_SPELLINGS.contains(&normalised.as_str()) => {
                return Ok(Value::Null);
            }
            ColumnType::Int => (json_value::whole_number(&normalised.into()).map(Value::from), "a count"),
            ColumnType::Float => (json_value::number(&normalised.into()).map(Value::from), "a number"),
            ColumnType::Bool => (normalised.parse::<bool>().ok().map(Value::from), "true or false"),
        };
        let shown = record::excerpt(&text, MAX_QUOTED_CHARS);
        value.ok_or_else(|| {
            Error::new(&self.location, format_args!("`{name}` is {shown:?}, but should be {expected}"))
        })
    }

    /// A tag's value. pandas writes 2 as `2.0` in a column with gaps. That is undone only for `tp`, the degree of
    /// tensor parallelism, as in another tag `2.0` may be a version.
    pub fn tag(&self, name: &str) -> Option<String> {
        let degree = self.get(name, ColumnType::Int).ok().filter(|degree| name == "tp" && !degree.is_null());
        degree.map(|degree| degree.to_string()).or_else(|| self.text(name))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        json_value::text(self.cells.get(name)?)
    }
}
