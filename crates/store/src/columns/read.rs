//! Reads rows from a Parquet file.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Int8Type, Int16Type, Int32Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, Float64Array, Int64Array, PrimitiveArray, StringArray,
};
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use record::Nanos;

use super::source::Source;
use super::{FORMAT_KEY, Value};
use crate::error::{Context, Error, Result, check_format};

const DAMAGED: &str = "is damaged or is not Parquet";

/// One column of a batch.
enum Column {
    Int(Int64Array),
    Float(Float64Array),
    Bool(BooleanArray),
    Text(StringArray),
    /// Neither a number, a boolean nor text. It reads as null.
    Other,
}

impl Column {
    fn of(array: &ArrayRef) -> Self {
        (array.as_primitive_opt().cloned().map(Self::Int))
            .or_else(|| array.as_primitive_opt().cloned().map(Self::Float))
            // Another program may have rewritten a collected table with narrower numbers.
            .or_else(|| widen::<Int32Type, _>(array).map(Self::Int))
            .or_else(|| widen::<Int16Type, _>(array).map(Self::Int))
            .or_else(|| widen::<Int8Type, _>(array).map(Self::Int))
            .or_else(|| widen::<UInt32Type, _>(array).map(Self::Int))
            .or_else(|| widen::<UInt16Type, _>(array).map(Self::Int))
            .or_else(|| widen::<UInt8Type, _>(array).map(Self::Int))
            .or_else(|| Some(Self::Int(array.as_primitive_opt::<UInt64Type>()?.unary(u64::cast_signed))))
            .or_else(|| widen::<Float32Type, _>(array).map(Self::Float))
            .or_else(|| array.as_boolean_opt().cloned().map(Self::Bool))
            .or_else(|| array.as_string_opt().cloned().map(Self::Text))
            .unwrap_or(Self::Other)
    }

    fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Int(array) => Value::Int(array.is_valid(row).then(|| array.value(row))),
            Self::Float(array) => Value::Float(array.is_valid(row).then(|| array.value(row))),
            Self::Bool(array) => Value::Bool(array.is_valid(row).then(|| array.value(row))),
            Self::Text(array) => Value::Text(array.is_valid(row).then(|| array.value(row))),
            Self::Other => Value::Text(None),
        }
    }
}

fn widen<Narrow: ArrowPrimitiveType, Wide: ArrowPrimitiveType<Native: From<Narrow::Native>>>(
    array: &ArrayRef,
) -> Option<PrimitiveArray<Wide>> {
    Some(array.as_primitive_opt::<Narrow>()?.unary(Wide::Native::from))
}

/// The `parquet` crate panics on a negative offset or size, which a damaged footer can hold.
fn has_negative_range(chunk: &ColumnChunkMetaData) -> bool {
    chunk.data_page_offset() < 0
        || chunk.compressed_size() < 0
        || chunk.dictionary_page_offset().is_some_and(|offset| offset < 0)
}

/// A cursor over the rows of a file, which holds one batch of them in memory.
pub struct Reader {
    location: PathBuf,
    source: Source,
    batches: ParquetRecordBatchReader,
    footer: Vec<KeyValue>,
    names: Vec<String>,
    /// The current batch.
    columns: Vec<Column>,
    batch_rows: usize,
    /// The index of the current row in that batch.
    row: usize,
}

impl Reader {
    /// Opens the local file `path`, which messages call `location`.
    pub fn open(path: &Path, location: &Path) -> Result<Self> {
        let source = Source::new(path, location)?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(source.clone(), options)
            .context(location, DAMAGED)
            .map_err(|error| source.explain(error))?;
        let mut column_chunks = builder.metadata().row_groups().iter().flat_map(|group| group.columns());
        if column_chunks.any(has_negative_range) {
            return Err(Error::new(location, DAMAGED));
        }
        let reader = Self {
            location: location.to_owned(),
            footer: builder.metadata().file_metadata().key_value_metadata().cloned().unwrap_or_default(),
            names: builder.schema().fields().iter().map(|field| field.name().clone()).collect(),
            batches: builder.build().context(location, DAMAGED).map_err(|error| source.explain(error))?,
            source,
            columns: Vec::new(),
            batch_rows: 0,
            row: 0,
        };
        check_format(
            location,
            reader.footer_value(FORMAT_KEY).and_then(|format| format.parse().ok()).unwrap_or(0),
        )?;
        Ok(reader)
    }

    pub fn column_names(&self) -> &[String] {
        &self.names
    }

    /// A value from the key-value metadata in the file's footer.
    pub fn footer_value(&self, key: &str) -> Option<&str> {
        self.footer.iter().find(|pair| pair.key == key)?.value.as_deref()
    }

    /// An error at this file.
    pub fn error(&self, reason: &str) -> Error {
        Error::new(&self.location, reason)
    }

    /// The current row, until `advance`; `None` at the end.
    pub fn peek(&mut self) -> Result<Option<Row<'_>>> {
        while self.row >= self.batch_rows {
            // The decoder panics on some kinds of damage. One bad file must not abort a search through many.
            let next = record::catch_panic(|| self.batches.next()).ok_or_else(|| self.error(DAMAGED));
            let next = next.and_then(|next| next.transpose().context(&self.location, DAMAGED));
            let Some(batch) = next.map_err(|error| self.source.explain(error))? else {
                return Ok(None);
            };
            self.columns = batch.columns().iter().map(Column::of).collect();
            (self.batch_rows, self.row) = (batch.num_rows(), 0);
        }
        Ok(Some(Row { reader: self, search_from: Cell::new(0) }))
    }

    pub fn advance(&mut self) {
        self.row += 1;
    }
}

/// One row, whose cells are found by their column's name.
pub struct Row<'a> {
    reader: &'a Reader,
    /// Cells are mostly asked for in order, so the search starts after the last one found.
    search_from: Cell<usize>,
}

impl<'a> Row<'a> {
    /// A column that the file lacks reads as null, so that an optional one can be added to a format.
    pub fn value(&self, name: &str) -> Value<'a> {
        let Reader { names, columns, row, .. } = self.reader;
        let mut order = (self.search_from.get()..names.len()).chain(0..self.search_from.get());
        let Some(found) = order.find(|&index| names[index] == name) else { return Value::Text(None) };
        self.search_from.set(found + 1);
        columns.get(found).map_or(Value::Text(None), |column| column.value(*row))
    }

    /// The cell as a `T`. A null is an error unless `T` is an `Option`.
    pub fn get<T: FromValue<'a>>(&self, name: &str) -> Result<T> {
        T::from_value(self.value(name)).ok_or_else(|| self.invalid(name))
    }

    /// Parses a text cell, such as the name of an enum variant.
    pub fn parse<T: FromStr>(&self, name: &str) -> Result<T> {
        self.parse_optional(name)?.ok_or_else(|| self.invalid(name))
    }

    pub fn parse_optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get::<Option<&str>>(name)?.map(|text| text.parse().map_err(|_| self.invalid(name))).transpose()
    }

    /// The error for a cell that is null or holds a value that we never write.
    pub fn invalid(&self, name: &str) -> Error {
        self.reader.error(&format!("is damaged: the column `{name}` has a missing or impossible value"))
    }
}

/// A type that a cell can be read as.
pub trait FromValue<'a>: Sized {
    /// `None` if the cell has another type or is out of range.
    fn from_value(value: Value<'a>) -> Option<Self>;
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    fn from_value(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Int(None) | Value::Float(None) | Value::Bool(None) | Value::Text(None) => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

macro_rules! from_value {
    ($($variant:ident($cell:ident) => $type:ty = $convert:expr,)+) => {$(
        impl<'a> FromValue<'a> for $type {
            fn from_value(value: Value<'a>) -> Option<Self> {
                if let Value::$variant(Some($cell)) = value { $convert } else { None }
            }
        }
    )+};
}

from_value! {
    Int(cell) => u16 = cell.try_into().ok(),
    Int(cell) => u32 = cell.try_into().ok(),
    Int(cell) => u64 = Some(cell.cast_unsigned()),
    Int(cell) => Nanos = Some(Nanos(cell)),
    Float(cell) => f64 = Some(cell),
    Bool(cell) => bool = Some(cell),
    Text(cell) => &'a str = Some(cell),
    Text(cell) => String = Some(cell.into()),
    Text(cell) => Arc<str> = Some(cell.into()),
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float32Array, Int32Array, UInt8Array, UInt64Array};

    use super::*;

    #[test]
    fn narrower_numbers_keep_their_values_and_nulls() {
        let integers: [ArrayRef; 3] = [
            Arc::new(Int32Array::from(vec![Some(7), None])),
            Arc::new(UInt8Array::from(vec![Some(7), None])),
            Arc::new(UInt64Array::from(vec![Some(7), None])),
        ];
        for column in integers.iter().map(Column::of) {
            assert!(matches!([column.value(0), column.value(1)], [Value::Int(Some(7)), Value::Int(None)]));
        }
        let floats: ArrayRef = Arc::new(Float32Array::from(vec![0.5]));
        assert_eq!(f64::from_value(Column::of(&floats).value(0)), Some(0.5));
    }
}
