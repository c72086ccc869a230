//! Reads CSV and other delimited text, as programs and spreadsheets write it.

use csv::StringRecord;
use serde_json::Value;

use super::error::ReadError;
use super::field_map::FieldMap;
use super::fields::{self, Field, FieldName};
use super::format::Format;
use super::number::NumberParser;
use super::raw_row::{NamedValue, RawRow};
use super::records::{Record, Records, reader};
use super::table::TableBuilder;
use super::text::{CODE_FENCE, Text};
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
    pub offset: usize,
    pub delimiter: u8,
}

struct Column<'a> {
    index: usize,
    key: FieldName,
    name: &'a str,
}

/// Finds the first line that names a prompt column. `None` means plain text, and a table without such a
/// column is an error.
pub fn header(text: &str, extension: &str, map: &FieldMap) -> Result<Option<Header>, ReadError> {
    let has_table_extension = ["csv", "tsv"].contains(&extension);
    let is_txt = extension == "txt";
    let mut looks_tabular = has_table_extension || !map.is_empty();
    let lines = text.split_inclusive('\n').filter(|line| !line.trim().is_empty());
    for (lines_seen, line) in lines.take(MAX_TITLE_LINES + 1).enumerate() {
        let splits = DELIMITERS.iter().filter(|_| line.len() <= MAX_HEADER_BYTES).filter_map(|&delimiter| {
            let cells = reader(line.as_bytes(), delimiter).records().next()?.ok()?;
            Some((
                cells.iter().flat_map(|name| map.names_in_column(name)).collect::<Vec<_>>(),
                cells.len(),
                delimiter,
            ))
        });
        if let Some((keys, cell_count, delimiter)) =
            splits.max_by_key(|(keys, cell_count, _)| (keys.len(), *cell_count))
        {
            // Further down, a lone word such as "question" is more likely a prompt or a title than a header.
            let likely = keys.len() > 1
                || has_table_extension
                || !map.is_empty()
                || (lines_seen == 0 && (cell_count == 1 || !is_txt));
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

/// Adds the rows under the header, at which `text` stands, to `table`.
pub fn read(text: &mut Text, delimiter: u8, table: &mut TableBuilder) -> Result<(), ReadError> {
    table.fallback_format = Format::Csv;
    let sample: Vec<_> = match delimiter {
        b',' => Vec::new(),
        _ => reader(text.head()?.as_bytes(), delimiter).into_records().take(SAMPLED_ROWS).flatten().collect(),
    };
    let mut records = Records::new(text, delimiter);
    let (mut names, mut cells) = (StringRecord::new(), StringRecord::new());
    let (header_line, header) =
        records.next(&mut names)?.map_or((1, String::new()), |record| (record.line, record.text.to_owned()));
    let map = table.field_map();
    let columns: Vec<_> = names
        .iter()
        .enumerate()
        .map(|(index, name)| Column { index, key: map.name_of_column(name), name: name.trim() })
        .collect();
    let known: Vec<_> =
        columns.iter().filter(|column| column.key.field != Field::Other && map.is_empty()).collect();
    for (position, Column { key, name, .. }) in known.iter().enumerate() {
        if known[..position].iter().any(|earlier| earlier.key == *key) {
            return Err(ReadError::at_line(header_line, format!("two columns are named {name:?}")));
        }
    }
    let is_mapped = !map.is_empty();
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
        table.number_parser = NumberParser::infer(sample.into_iter().flat_map(token_cells));
    }
    while let Some(Record { line, text: raw, following }) = records.next(&mut cells)? {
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
        if let Some(label) = totals.label(&cells, || ends_table(following, &header, delimiter)) {
            first_total.get_or_insert_with(|| format!("{label:?} on line {line}"));
            total_count += 1;
            continue;
        }
        let value = |column: &Column| {
            let cell = cells.get(column.index).filter(|&cell| cell != CODE_FENCE);
            Value::from(cell.map(|cell| trim_cell(cell, column.key.field, raw)))
        };
        if is_mapped {
            table.add_value(line, &columns.iter().map(|column| (column.name, value(column))).collect())?;
            continue;
        }
        let values: Vec<_> = columns.iter().map(value).collect();
        let entries = columns.iter().zip(&values).map(|(&Column { key, name, .. }, value)| NamedValue {
            key,
            name,
            value,
        });
        table.add(line, &RawRow::new(entries))?;
    }
    let notice = first_total.map(|first| match total_count {
        1 => format!("the row {first} is taken for a spreadsheet's total, and left out."),
        _ => format!(
            "{total_count} rows are taken for a spreadsheet's totals, and left out; the first is {first}."
        ),
    });
    notice.into_iter().for_each(|notice| table.note(notice));
    Ok(())
}

/// Whether `rest` has only blank rows before its end, or before the header of a file that was appended.
fn ends_table(rest: &str, header: &str, delimiter: u8) -> bool {
    let is_filler = |c: char| c.is_whitespace() || "\"`".contains(c) || c == char::from(delimiter);
    let rest = rest.trim_start_matches(is_filler);
    rest.is_empty() || rest.starts_with(header.trim_start_matches(is_filler))
}

/// A cell without its padding. Space inside the quotes of a text cell is kept, as it may be indented code.
fn trim_cell<'a>(cell: &'a str, field: Field, row: &str) -> &'a str {
    let is_text = matches!(field, Field::Prompt | Field::System | Field::Answer);
    let is_quoted = || row.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    let trimmed = cell.trim();
    if is_text && !trimmed.is_empty() && trimmed != cell && is_quoted() { cell } else { trimmed }
}
