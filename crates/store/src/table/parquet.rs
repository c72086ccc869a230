//! Writes and reads a table as Parquet.

use std::path::Path;

use serde_json::Value;

use super::grid::Grid;
use super::row::Row;
use crate::error::Result;
use crate::{columns, files};

pub fn write(grid: &Grid) -> parquet::errors::Result<Vec<u8>> {
    let put = |cells: &mut columns::RowWriter, row: &[Value]| {
        for (index, column) in grid.columns.iter().enumerate() {
            cells.put_value(&column.name, column.cell(row.get(index).unwrap_or(&Value::Null)));
        }
    };
    let mut writer = columns::Writer::new(Vec::new(), |cells| put(cells, &[]))?;
    grid.rows.iter().try_for_each(|row| writer.write_row(|cells| put(cells, row)))?;
    writer.finish()
}

/// `None` if `is_header` does not accept the names of the file's columns.
pub fn read(location: &Path, is_header: fn(&[String]) -> bool) -> Result<Option<Vec<Row>>> {
    let file = files::fetch(location)?;
    let mut reader = columns::Reader::open(&file.path, location)?;
    let names = reader.column_names().to_vec();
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
        let location = format!("{}: row {}", location.display(), rows.len() + 1).into();
        rows.push(Row { location, cells: names.iter().filter_map(cell).collect(), decimal_comma: false });
        reader.advance();
    }
    Ok(Some(rows))
}
