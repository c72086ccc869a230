//! A table as CSV: written so that no spreadsheet runs a cell, and read as spreadsheets save it.

use std::path::Path;

use record::printable;

use super::{Row, Table, is_header};
use crate::columns::Value;
use crate::error::{At, Error, Result};

/// How far down the header may be, under a title or notes.
const HEADER_WITHIN: usize = 20;
const BREAKS: [char; 3] = ['\n', '\r', '\t'];

/// Whether a spreadsheet would take `text` for a formula, or `text` already looks like a guarded one.
fn needs_guard(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ', '\n']).starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// Control characters, but for line breaks and tabs, are spelled out, as CSV is often printed.
fn guard(text: &str) -> String {
    let mut cell = String::from(if needs_guard(text) { "'" } else { "" });
    for piece in text.split_inclusive(BREAKS) {
        let plain = piece.trim_end_matches(BREAKS);
        cell.extend([&printable(plain), &piece[plain.len()..]]);
    }
    cell
}

fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(text)
}

pub fn write(table: &Table) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory fails only for rows of unequal length, which a table does not have.
    writer.write_record(table.columns.iter().map(|(name, _)| name)).ok();
    for row in &table.rows {
        let cells = table.columns.iter().zip(row).map(|((_, kind), value)| match kind.cell(value) {
            Value::Text(text) => text.map(guard),
            Value::Int(count) => count.map(|count| count.to_string()),
            Value::Float(number) => number.map(|number| format!("{number:?}")),
            Value::Bool(truth) => truth.map(|truth| truth.to_string()),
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

/// `None` if no separator gives a header that we know.
pub fn read(text: &str, location: &Path) -> Result<Option<Vec<Row>>> {
    for separator in *b",;\t|" {
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records();
        let mut lines = records.by_ref().take(HEADER_WITHIN).flatten();
        let Some(names) = lines.find_map(|line| {
            Some(line.iter().map(column_name).collect::<Vec<_>>()).filter(|names| is_header(names))
        }) else {
            continue;
        };
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut rows = Vec::new();
        for record in records {
            let record = record.at(location, "is not valid CSV")?;
            let line = record.position().map_or(0, csv::Position::line);
            let place = format!("{}:{line}", location.display()).into();
            let filled = || record.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty());
            let header_again = record.iter().map(column_name).eq(names.iter().cloned());
            // A blank row, a note on a line of its own, or the header of a table that was appended.
            if filled().count() <= 1 || header_again {
                continue;
            }
            let cells =
                filled().filter_map(|(at, cell)| Some((names.get(at)?.clone(), unguard(cell).into())));
            let row = Row { place, cells: cells.collect(), decimal_comma: separator != b',' };
            if record.len() < width || filled().any(|(at, _)| at >= names.len()) {
                let reason = format!("has {} cells, but the header has {width}", record.len());
                return Err(Error::new(&row.place, reason));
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
    fn a_formula_is_guarded_and_reads_back_as_it_was() {
        for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "'=1"] {
            assert_eq!(guard(text), format!("'{text}"));
            assert_eq!(unguard(&guard(text)), text);
        }
        for text in ["a=b", "'quoted'", ""] {
            assert_eq!((&*guard(text), unguard(text)), (text, text));
        }
    }

    #[test]
    fn a_cell_cannot_steer_a_terminal() {
        assert_eq!(guard("a\x1b[2J\r\nb"), "a\\u{1b}[2J\r\nb");
    }
}
