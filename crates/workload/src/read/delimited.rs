//! CSV and its kin, as programs and spreadsheets write them.

use csv::{Reader, ReaderBuilder, StringRecord};
use serde_json::Value;

use super::fields::{self, Entry, Field, Key, Record};
use super::number::Numbers;
use super::rows::Rows;
use super::{FENCE, Fault, Format, Lines, check_size};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Stands in where there is one column, so that the commas in its prompts split nothing.
const NO_DELIMITER: u8 = 0x1f;
const MOST_TITLE_LINES: usize = 30;
const SAMPLED_ROWS: usize = 1000;
const LONGEST_HEADER: usize = 1 << 16;

pub struct Header {
    offset: usize,
    delimiter: u8,
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// The first line that names a column to make prompts from; `None` for plain text.
pub fn header(text: &str, extension: &str) -> Result<Option<Header>, Fault> {
    let named = ["csv", "tsv"].contains(&extension);
    let prose = extension == "txt";
    let mut offset = 0;
    let mut looks_tabular = named;
    let mut seen = 0;
    for line in text.split_inclusive('\n') {
        let splits = DELIMITERS.iter().filter(|_| line.len() <= LONGEST_HEADER).filter_map(|&delimiter| {
            let cells = reader(line, delimiter).records().next()?.ok()?;
            Some((cells.iter().filter_map(Key::of).collect::<Vec<_>>(), cells.len(), delimiter))
        });
        if let Some((keys, cells, delimiter)) = splits.max_by_key(|(keys, cells, _)| (keys.len(), *cells)) {
            // Further down, a lone word such as "question" is more likely a prompt or a title than a header.
            let likely = keys.len() > 1 || named || (seen == 0 && (cells == 1 || !prose));
            if likely && keys.iter().any(|key| key.field.gives_prompt()) {
                return Ok(Some(Header {
                    offset,
                    delimiter: if cells > 1 { delimiter } else { NO_DELIMITER },
                }));
            }
            looks_tabular |=
                keys.len() > 1 || (cells > 1 && !prose && keys.iter().any(|key| key.field == Field::Time));
        }
        offset += line.len();
        seen += usize::from(!line.trim().is_empty());
        if seen > MOST_TITLE_LINES {
            break;
        }
    }
    match (1..).zip(text.lines()).find(|(_, line)| looks_tabular && !line.trim().is_empty()) {
        Some((number, line)) => {
            let found = record::excerpt(line, 100);
            Err(Fault(
                number,
                format!("expected a header with one of {}; found {found:?}", fields::PROMPT_NAMES),
            ))
        }
        None => Ok(None),
    }
}

pub fn read(text: &str, Header { offset, delimiter }: Header, rows: &mut Rows) -> Result<(), Fault> {
    rows.container = Format::Csv;
    let (mut reader, mut lines) = (reader(&text[offset..], delimiter), Lines::new(text));
    let mut next = |cells: &mut StringRecord| {
        let start = offset + reader.position().byte() as usize;
        let more = reader.read_record(cells).map_err(|error| Fault(lines.at(start), error.to_string()))?;
        let raw = text.get(start..offset + reader.position().byte() as usize).unwrap_or_default();
        let line = lines.at(start + raw.len() - raw.trim_start_matches('\n').len());
        check_size(line, raw)?;
        if raw.trim().contains('\n') && raw.matches('"').count() % 2 == 1 {
            return Err(Fault(line, "a quote opens here and is never closed".into()));
        }
        Ok(more.then_some((line, raw)))
    };

    let (mut names, mut cells) = (StringRecord::new(), StringRecord::new());
    let header_line = next(&mut names)?.map_or(1, |(line, _)| line);
    let columns: Vec<_> = names
        .iter()
        .enumerate()
        .filter_map(|(place, name)| Some((place, Key::of(name)?, name.trim())))
        .collect();
    for (count, (_, key, name)) in columns.iter().enumerate() {
        if columns[..count].iter().any(|(_, earlier, _)| earlier == key) {
            return Err(Fault(header_line, format!("two columns are named {name:?}")));
        }
    }
    let unknown: Vec<_> = names.iter().enumerate().filter(|(_, name)| Key::of(name).is_none()).collect();
    if delimiter != b',' {
        let counts =
            columns.iter().filter(|it| matches!(it.1.field, Field::InputTokens | Field::OutputTokens));
        let counts =
            |cells: StringRecord| counts.clone().filter_map(move |it| cells.get(it.0).map(String::from));
        let sample = self::reader(&text[offset..], delimiter).into_records().take(SAMPLED_ROWS);
        rows.numbers = Numbers::like(sample.flatten().flat_map(counts));
    }
    while let Some((line, raw)) = next(&mut cells)? {
        let is_blank = |cell: &str| cell.trim().is_empty() || cell == FENCE;
        // Files that were joined repeat their header.
        if cells.iter().all(is_blank) || cells == names {
            continue;
        }
        if !cells.iter().skip(names.len()).all(is_blank) {
            let (found, wanted, mark) = (cells.len(), names.len(), char::from(delimiter));
            let what =
                format!("{found} cells under a header of {wanted}; put quotes around a value with {mark:?}");
            return Err(Fault(line, what));
        }
        let values: Vec<Value> = columns
            .iter()
            .map(|column| cells.get(column.0).map(|cell| content(cell, column.1.field, raw)).into())
            .collect();
        let entries = columns.iter().zip(&values).map(|(&(_, key, name), value)| Entry { key, name, value });
        let filled = unknown.iter().filter(|(place, _)| !cells.get(*place).is_none_or(is_blank));
        rows.add(line, &Record::new(entries, filled.map(|(_, name)| name.trim()).collect()))?;
    }
    Ok(())
}

/// Space around a cell is padding, unless it is inside the quotes of a text, as in indented code.
fn content<'a>(cell: &'a str, field: Field, row: &str) -> &'a str {
    let is_text = matches!(field, Field::Prompt | Field::System | Field::Answer);
    let is_quoted = || row.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    let trimmed = cell.trim();
    if is_text && !trimmed.is_empty() && trimmed != cell && is_quoted() { cell } else { trimmed }
}
