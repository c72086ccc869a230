//! Reads CSV and other delimited text, as programs and spreadsheets write it.

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use serde_json::Value;

use super::error::ReadError;
use super::fields::{self, Field, FieldName};
use super::format::Format;
use super::limits::{check_row_size, check_row_values};
use super::lines::{CODE_FENCE, LineCounter};
use super::number::NumberParser;
use super::raw_row::{NamedValue, RawRow};
use super::table::TableBuilder;
use super::total_row::TotalRows;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The delimiter for a file with one column. It does not occur in text, so commas in prompts split nothing.
const NO_DELIMITER: u8 = 0x1f;
/// How many non-blank lines may come before the header.
const MAX_TITLE_LINES: usize = 30;
/// How many rows are examined to learn the decimal mark.
const SAMPLED_ROWS: usize = 1000;
/// A longer line is not tried as a header.
const MAX_HEADER_BYTES: usize = 1 << 16;

/// Where a table's header starts, and what separates its cells.
pub struct Header {
    offset: usize,
    delimiter: u8,
}

/// A column whose name we recognise.
struct Column<'a> {
    index: usize,
    key: FieldName,
    name: &'a str,
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// Finds the first line that names a prompt column. `None` means plain text, and a table without such a
/// column is an error.
pub fn header(text: &str, extension: &str) -> Result<Option<Header>, ReadError> {
    let has_table_extension = ["csv", "tsv"].contains(&extension);
    let is_txt = extension == "txt";
    let mut looks_tabular = has_table_extension;
    let lines = text.split_inclusive('\n').filter(|line| !line.trim().is_empty());
    for (lines_seen, line) in lines.take(MAX_TITLE_LINES + 1).enumerate() {
        let splits = DELIMITERS.iter().filter(|_| line.len() <= MAX_HEADER_BYTES).filter_map(|&delimiter| {
            let cells = reader(line, delimiter).records().next()?.ok()?;
            Some((cells.iter().filter_map(FieldName::of).collect::<Vec<_>>(), cells.len(), delimiter))
        });
        if let Some((keys, cell_count, delimiter)) =
            splits.max_by_key(|(keys, cell_count, _)| (keys.len(), *cell_count))
        {
            // Further down, a lone word such as "question" is more likely a prompt or a title than a header.
            let likely =
                keys.len() > 1 || has_table_extension || (lines_seen == 0 && (cell_count == 1 || !is_txt));
            if likely && keys.iter().any(|key| key.field.gives_prompt()) {
                return Ok(Some(Header {
                    offset: line.as_ptr().addr() - text.as_ptr().addr(),
                    delimiter: if cell_count > 1 { delimiter } else { NO_DELIMITER },
                }));
            }
            looks_tabular |= keys.len() > 1
                || (cell_count > 1 && !is_txt && keys.iter().any(|key| key.field == Field::Time));
        }
    }
    match looks_tabular.then(|| (1..).zip(text.lines()).find(|(_, line)| !line.trim().is_empty())).flatten() {
        Some((number, line)) => {
            let found = record::excerpt(line, 100);
            Err(ReadError::at_line(
                number,
                format!("expected a header with one of {}; found {found:?}", fields::PROMPT_NAMES),
            ))
        }
        None => Ok(None),
    }
}

/// Adds the rows under the header to `table`.
pub fn read(
    text: &str,
    Header { offset, delimiter }: Header,
    table: &mut TableBuilder,
) -> Result<(), ReadError> {
    table.fallback_format = Format::Csv;
    check_size(text, offset, delimiter, table)?;
    let (mut reader, mut lines) = (reader(&text[offset..], delimiter), LineCounter::new(text));
    let mut next = |cells: &mut StringRecord| {
        let start = offset + reader.position().byte() as usize;
        let more = reader
            .read_record(cells)
            .map_err(|error| ReadError::at_line(lines.at(start), error.to_string()))?;
        let raw = text.get(start..offset + reader.position().byte() as usize).unwrap_or_default();
        let line = lines.at(start + raw.len() - raw.trim_start_matches('\n').len());
        check_row_size(line, raw)?;
        if raw.trim().contains('\n') && raw.matches('"').count() % 2 == 1 {
            return Err(ReadError::at_line(line, "a quote opens here and is never closed".into()));
        }
        Ok(more.then_some((line, raw)))
    };

    let (mut names, mut cells) = (StringRecord::new(), StringRecord::new());
    let (header_line, header) = next(&mut names)?.unwrap_or((1, ""));
    let columns: Vec<_> = names
        .iter()
        .enumerate()
        .filter_map(|(index, name)| Some(Column { index, key: FieldName::of(name)?, name: name.trim() }))
        .collect();
    for (position, Column { key, name, .. }) in columns.iter().enumerate() {
        if columns[..position].iter().any(|earlier| earlier.key == *key) {
            return Err(ReadError::at_line(header_line, format!("two columns are named {name:?}")));
        }
    }
    let unknown: Vec<_> =
        names.iter().enumerate().filter(|(_, name)| FieldName::of(name).is_none()).collect();
    let token_columns =
        columns.iter().filter(|it| matches!(it.key.field, Field::InputTokens | Field::OutputTokens));
    let prompts = columns.iter().filter(|it| it.key.field == Field::Prompt);
    let mut totals =
        TotalRows::new(prompts.map(|it| it.index).collect(), token_columns.clone().map(|it| it.index));
    let (mut first_total, mut total_count) = (None, 0);
    if delimiter != b',' {
        let token_cells = |cells: StringRecord| {
            token_columns.clone().filter_map(move |it| cells.get(it.index).map(String::from))
        };
        let sample = self::reader(&text[offset..], delimiter).into_records().take(SAMPLED_ROWS);
        table.number_parser = NumberParser::infer(sample.flatten().flat_map(token_cells));
    }
    while let Some((line, raw)) = next(&mut cells)? {
        let is_blank = |cell: &str| cell.trim().is_empty() || cell == CODE_FENCE;
        // Concatenated files repeat their header.
        if cells.iter().all(is_blank) || cells == names {
            continue;
        }
        if !cells.iter().skip(names.len()).all(is_blank) {
            let (found, wanted, separator) = (cells.len(), names.len(), char::from(delimiter));
            let what = format!(
                "{found} cells under a header of {wanted}; put quotes around a value with {separator:?}"
            );
            return Err(ReadError::at_line(line, what));
        }
        let rest = &text[raw.as_ptr().addr() - text.as_ptr().addr() + raw.len()..];
        if let Some(label) = totals.label(&cells, || ends_table(rest, header, delimiter)) {
            first_total.get_or_insert_with(|| format!("{label:?} on line {line}"));
            total_count += 1;
            continue;
        }
        let values: Vec<Value> = columns
            .iter()
            .map(|column| cells.get(column.index).map(|cell| trim_cell(cell, column.key.field, raw)).into())
            .collect();
        let entries = columns.iter().zip(&values).map(|(&Column { key, name, .. }, value)| NamedValue {
            key,
            name,
            value,
        });
        let filled = unknown.iter().filter(|(index, _)| !cells.get(*index).is_none_or(is_blank));
        table.add(line, &RawRow::new(entries, filled.map(|(_, name)| name.trim()).collect()))?;
    }
    table.notices.extend(first_total.map(|first| match total_count {
        1 => format!("the row {first} is taken for a spreadsheet's total, and left out."),
        _ => format!(
            "{total_count} rows are taken for a spreadsheet's totals, and left out; the first is {first}."
        ),
    }));
    Ok(())
}

/// Whether `rest` has only blank rows before its end, or before the header of a file that was appended.
fn ends_table(rest: &str, header: &str, delimiter: u8) -> bool {
    let is_filler = |c: char| c.is_whitespace() || "\"`".contains(c) || c == char::from(delimiter);
    let rest = rest.trim_start_matches(is_filler);
    rest.is_empty() || rest.starts_with(header.trim_start_matches(is_filler))
}

/// Checks the number of cells on each long line, and the number of rows under the header at `offset`.
fn check_size(text: &str, offset: usize, delimiter: u8, table: &TableBuilder) -> Result<(), ReadError> {
    for (line, row) in (1..).zip(text.lines()).filter(|(_, row)| row.len() > MAX_HEADER_BYTES) {
        check_row_size(line, row)?;
        let cells = memchr::memchr_iter(delimiter, row.as_bytes()).count() as u64;
        check_row_values(cells).map_err(|what| ReadError::at_line(line, what))?;
    }
    let (mut reader, mut cells) = (reader(&text[offset..], delimiter), ByteRecord::new());
    let rows = std::iter::from_fn(|| reader.read_byte_record(&mut cells).ok()?.then_some(()));
    table.expect_rows(table.count_rows(rows.skip(1)), text.len() as u64)
}

/// A cell without its padding. Space inside the quotes of a text cell is kept, as it may be indented code.
fn trim_cell<'a>(cell: &'a str, field: Field, row: &str) -> &'a str {
    let is_text = matches!(field, Field::Prompt | Field::System | Field::Answer);
    let is_quoted = || row.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    let trimmed = cell.trim();
    if is_text && !trimmed.is_empty() && trimmed != cell && is_quoted() { cell } else { trimmed }
}
