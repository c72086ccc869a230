//! The typed columns and the cells of a table, independent of its file format.

use serde_json::Value;

use crate::{columns, json_value};

/// The tags that always have a column, under their own name. Any other has the column `tag_NAME`.
pub const MAIN_TAGS: [&str; 4] = ["engine", "tp", "version", "device"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Int,
    Float,
    Bool,
}

pub struct Column {
    pub name: String,
    pub column_type: ColumnType,
}

impl Column {
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), column_type }
    }

    /// `value` as a cell of this column. It is null if it does not fit the column's type.
    pub fn cell<'a>(&self, value: &'a Value) -> columns::Value<'a> {
        match self.column_type {
            ColumnType::Text => columns::Value::Text(value.as_str().filter(|text| !text.is_empty())),
            ColumnType::Int => {
                columns::Value::Int(json_value::whole_number(value).and_then(|count| count.try_into().ok()))
            }
            ColumnType::Float => columns::Value::Float(json_value::number(value)),
            ColumnType::Bool => columns::Value::Bool(value.as_bool()),
        }
    }
}

/// The contents of a table that is to be written.
pub struct Grid {
    pub columns: Vec<Column>,
    /// Each row has a value for every column.
    pub rows: Vec<Vec<Value>>,
}
