//! Writes a table as CSV that is safe from formula injection, and reads CSV as spreadsheets save it.

use std::path::Path;

use record::printable;

use super::grid::Grid;
use super::row::Row;
use crate::columns::Value;
use crate::error::{Context, Error, Result};

/// How far down the header may be, under a title or notes.
const MAX_HEADER_LINE: usize = 20;
/// The control characters that a cell may hold as they are.
const ALLOWED_CONTROLS: [char; 3] = ['\n', '\r', '\t'];

/// Whether a spreadsheet would take `text` for a formula, or `text` already looks like an escaped one.
fn needs_escape(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ', '\n']).starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// Puts `'` before what looks like a formula. Also spells out control characters, as CSV is often printed to a
/// terminal.
fn escape(text: &str) -> String {
    let mut cell = String::from(if needs_escape(text) { "'" } else { "" });
    for piece in text.split_inclusive(ALLOWED_CONTROLS) {
        let plain = piece.trim_end_matches(ALLOWED_CONTROLS);
        cell.extend([&printable(plain), &piece[plain.len()..]]);
    }
    cell
}

/// Removes the `'` that `escape` added.
fn unescape(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_escape(rest)).unwrap_or(text)
}

pub fn write(grid: &Grid) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory fails only for rows of unequal length, which a table does not have.
    writer.write_record(grid.columns.iter().map(|column| &column.name)).ok();
    for row in &grid.rows {
        let cells = grid.columns.iter().zip(row).map(|(column, value)| match column.cell(value) {
            Value::Text(text) => text.map(escape),
            Value::Int(count) => count.map(|count| count.to_string()),
            Value::Float(number) => number.map(|number| format!("{number:?}")),
            Value::Bool(flag) => flag.map(|flag| flag.to_string()),
        });
        writer.write_record(cells.map(Option::unwrap_or_default)).ok();
    }
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

/// A column's name as we spell it. A tag keeps its own spelling.
fn column_name(cell: &str) -> String {
    let name = cell.trim();
    if name.starts_with("tag_") { name.into() } else { name.to_lowercase().replace([' ', '-'], "_") }
}

/// `None` if no separator gives a line that `is_header` accepts.
pub fn read(text: &str, location: &Path, is_header: fn(&[String]) -> bool) -> Result<Option<Vec<Row>>> {
    for separator in *b",;\t|" {
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records();
        let mut lines = records.by_ref().take(MAX_HEADER_LINE).flatten();
        let Some(names) = lines.find_map(|line| {
            Some(line.iter().map(column_name).collect::<Vec<_>>()).filter(|names| is_header(names))
        }) else {
            continue;
        };
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut rows = Vec::new();
        for record in records {
            let record = record.context(location, "is not valid CSV")?;
            let line = record.position().map_or(0, csv::Position::line);
            let row_location = format!("{}:{line}", location.display()).into();
            let filled = || record.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty());
            let header_again = record.iter().map(column_name).eq(names.iter().cloned());
            // A blank row, a note on a line of its own, or the header of a table that was appended.
            if filled().count() <= 1 || header_again {
                continue;
            }
            let cells =
                filled().filter_map(|(index, cell)| Some((names.get(index)?.clone(), unescape(cell).into())));
            let row =
                Row { location: row_location, cells: cells.collect(), decimal_comma: separator != b',' };
            if record.len() < width || filled().any(|(index, _)| index >= names.len()) {
                let reason = format!("has {} cells, but the header has {width}", record.len());
                return Err(Error::new(&row.location, reason));
            }
            rows.push(row);
        }
        return Ok(Some(rows));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_is_escaped_and_reads_back_as_it_was() {
        for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "'=1"] {
            assert_eq!(escape(text), format!("'{text}"));
            assert_eq!(unescape(&escape(text)), text);
        }
        for text in ["a=b", "'quoted'", ""] {
            assert_eq!((&*escape(text), unescape(text)), (text, text));
        }
    }

    #[test]
    fn terminal_control_characters_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\r\nb"), "a\\u{1b}[2J\r\nb");
    }
}
