//! Checks the size of a Parquet file's rows before they are decoded. A few bytes can stand for a billion values.

use std::fs::File;
use std::sync::Arc;

use parquet::arrow::ProjectionMask;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::error::ReadError;
use super::limits::{FileLimits, check_memory, check_row_values};
use super::row_lengths::RowLengths;

/// Rows are decoded this many at a time, or fewer if they could take more than `MAX_BATCH_BYTES`.
const MAX_BATCH_ROWS: u64 = 32;
const MAX_BATCH_BYTES: u64 = 16 << 20;
/// The least that a decoded value takes: a 32-bit number, or the offset of a string.
const MIN_VALUE_BYTES: u64 = 4;
/// The most that the decoder needs for a value beside its text: a 64-bit number and two levels.
const MAX_VALUE_BYTES: u64 = 12;
/// The bound on a row's size assumes its longest text for every value, so it is not believed beyond this.
const MAX_CHECKED_ROW_BYTES: u64 = 2 << 30;
const USUAL_COMPRESSION_RATIO: i64 = 20;

pub fn unreadable(cause: impl ToString) -> ReadError {
    let cause = cause.to_string();
    let cause = if cause.contains("Disabled feature") {
        "save it with Snappy, zstd, gzip or no compression"
    } else {
        &cause
    };
    ReadError::in_file(format!("this Parquet file cannot be read: {cause}"))
}

/// Checks the columns in `mask` against the limits, and returns how many rows to decode at a time.
pub fn check(
    file: File,
    metadata: &ParquetMetaData,
    mask: &ProjectionMask,
    limits: FileLimits,
) -> Result<usize, ReadError> {
    let groups = metadata.row_groups();
    let rows = sum(groups.iter().map(|group| group.num_rows()));
    let unpacked =
        groups.iter().flat_map(|group| columns(group, mask)).map(unpacked_bytes).fold(0, u64::saturating_add);
    limits.check_rows(rows)?;
    limits.check_unpacked(unpacked)?;
    let file = Arc::new(file);
    let (mut rows_before, mut max_row_bytes) = (0, 1);
    for group in groups {
        // Pages are read one at a time. Only a column that shrinks far more than real data may hide a huge one.
        let is_suspect = |column: &&ColumnChunkMetaData| {
            column.uncompressed_size() / USUAL_COMPRESSION_RATIO > column.compressed_size()
        };
        let pages = sum(columns(group, mask).filter(is_suspect).map(ColumnChunkMetaData::uncompressed_size));
        check_memory(pages, "a row group").map_err(ReadError::in_file)?;
        let mut row_bytes = 0_u64;
        for column in columns(group, mask) {
            let (lengths, longest_text) = measure(&file, group, column)?;
            let (row, values) = lengths.longest();
            let line = u32::try_from(row.saturating_add(rows_before + 1)).unwrap_or(u32::MAX);
            check_row_values(values).map_err(|what| ReadError::at_line(line, what))?;
            row_bytes = row_bytes.saturating_add(values * (MAX_VALUE_BYTES + longest_text));
        }
        max_row_bytes = max_row_bytes.max(row_bytes);
        rows_before += u64::from(u32::try_from(group.num_rows()).unwrap_or(0));
    }
    check_memory(max_row_bytes.min(MAX_CHECKED_ROW_BYTES), "its largest row").map_err(ReadError::in_file)?;
    Ok((MAX_BATCH_BYTES / max_row_bytes).clamp(1, MAX_BATCH_ROWS) as usize)
}

fn columns<'a>(
    group: &'a RowGroupMetaData,
    mask: &'a ProjectionMask,
) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
    group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf)).map(|(_, column)| column)
}

/// Adds up sizes from the footer, where a damaged one may be negative or huge.
fn sum(sizes: impl IntoIterator<Item = i64>) -> u64 {
    sizes.into_iter().map(|size| size.max(0) as u64).fold(0, u64::saturating_add)
}

/// The least that a column takes once it is decoded. Older writers do not state the size of its text.
fn unpacked_bytes(column: &ColumnChunkMetaData) -> u64 {
    let values = column.num_values().saturating_mul(MIN_VALUE_BYTES as i64);
    sum([values, column.unencoded_byte_array_data_bytes().unwrap_or(0)])
}

/// The lengths of a column's rows, and the size of the longest text in its dictionary.
fn measure(
    file: &Arc<File>,
    group: &RowGroupMetaData,
    column: &ColumnChunkMetaData,
) -> Result<(RowLengths, u64), ReadError> {
    let max_level = column.column_descr().max_rep_level();
    let (mut lengths, mut longest_text) = (RowLengths::new(max_level), 0);
    let pages = SerializedPageReader::new(Arc::clone(file), column, group.num_rows() as usize, None);
    for page in pages.map_err(unreadable)? {
        let page = page.map_err(unreadable)?;
        let levels = match &page {
            Page::DictionaryPage { buf, .. } => {
                if column.column_type() == Type::BYTE_ARRAY {
                    longest_text = length_prefixed(buf).map(<[u8]>::len).max().unwrap_or(0) as u64;
                }
                continue;
            }
            // Each row of a column without lists has one value.
            _ if max_level == 0 => break,
            Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => length_prefixed(buf).next(),
            Page::DataPageV2 { buf, rep_levels_byte_len, .. } => buf.get(..*rep_levels_byte_len as usize),
            // The older encoding of levels has no runs, so it cannot hide a long row in a small page.
            Page::DataPage { .. } => continue,
        };
        let read = levels.and_then(|levels| lengths.add_page(levels, page.num_values().into()));
        read.ok_or_else(|| unreadable("it is damaged"))?;
    }
    Ok((lengths, longest_text))
}

/// The byte strings in `bytes`, each of which follows its 32-bit length.
fn length_prefixed(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some(item)
    })
}
