//! Reads rows from a Parquet file.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::KeyValue;
use record::Nanos;

use super::{FORMAT_KEY, Value};
use crate::error::{At, Error, Result, check_format};

const DAMAGED: &str = "is damaged or is not Parquet";

enum Column {
    Int(Int64Array),
    Float(Float64Array),
    Bool(BooleanArray),
    Text(StringArray),
    /// A type that we never write, which reads as null.
    Other,
}

impl Column {
    fn of(array: &ArrayRef) -> Self {
        (array.as_primitive_opt().cloned().map(Self::Int))
            .or_else(|| array.as_primitive_opt().cloned().map(Self::Float))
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

pub struct Reader {
    location: PathBuf,
    batches: ParquetRecordBatchReader,
    notes: Vec<KeyValue>,
    names: Vec<String>,
    columns: Vec<Column>,
    rows: usize,
    row: usize,
}

impl Reader {
    /// Opens the local file `path`, which messages call `location`.
    pub fn open(path: &Path, location: &Path) -> Result<Self> {
        let file = File::open(path).at(location, "cannot be read")?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).at(location, DAMAGED)?;
        let mut chunks = builder.metadata().row_groups().iter().flat_map(|group| group.columns());
        if chunks.any(|chunk| {
            chunk
                .data_page_offset()
                .min(chunk.compressed_size())
                .min(chunk.dictionary_page_offset().unwrap_or(0))
                < 0
        }) {
            return Err(Error::new(location, DAMAGED));
        }
        let reader = Self {
            location: location.to_owned(),
            notes: builder.metadata().file_metadata().key_value_metadata().cloned().unwrap_or_default(),
            names: builder.schema().fields().iter().map(|field| field.name().clone()).collect(),
            batches: builder.build().at(location, DAMAGED)?,
            columns: Vec::new(),
            rows: 0,
            row: 0,
        };
        check_format(location, reader.note(FORMAT_KEY).and_then(|format| format.parse().ok()).unwrap_or(0))?;
        Ok(reader)
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.iter().find(|note| note.key == key)?.value.as_deref()
    }

    pub fn error(&self, reason: &str) -> Error {
        Error::new(&self.location, reason)
    }

    /// The current row, until `advance`; `None` at the end.
    pub fn peek(&mut self) -> Result<Option<Row<'_>>> {
        while self.row >= self.rows {
            // The decoder asserts on some damage, which must not end a walk over many files.
            let next = record::guarded(|| self.batches.next()).ok_or_else(|| self.error(DAMAGED))?;
            let Some(batch) = next.transpose().at(&self.location, DAMAGED)? else {
                return Ok(None);
            };
            self.columns = batch.columns().iter().map(Column::of).collect();
            (self.rows, self.row) = (batch.num_rows(), 0);
        }
        Ok(Some(Row { reader: self, hint: Cell::new(0) }))
    }

    pub fn advance(&mut self) {
        self.row += 1;
    }
}

pub struct Row<'a> {
    reader: &'a Reader,
    /// Cells are mostly asked for in order, so the search starts after the last one found.
    hint: Cell<usize>,
}

impl<'a> Row<'a> {
    /// A column that the file lacks reads as null, so that an optional one can be added to a format.
    pub fn value(&self, name: &str) -> Value<'a> {
        let Reader { names, columns, row, .. } = self.reader;
        let mut order = (self.hint.get()..names.len()).chain(0..self.hint.get());
        let Some(found) = order.find(|&index| names[index] == name) else { return Value::Text(None) };
        self.hint.set(found + 1);
        columns.get(found).map_or(Value::Text(None), |column| column.value(*row))
    }

    pub fn get<T: FromValue<'a>>(&self, name: &str) -> Result<T> {
        T::from_value(self.value(name)).ok_or_else(|| self.bad(name))
    }

    /// Text that spells a `T`.
    pub fn word<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional_word(name)?.ok_or_else(|| self.bad(name))
    }

    pub fn optional_word<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get::<Option<&str>>(name)?.map(|word| word.parse().map_err(|_| self.bad(name))).transpose()
    }

    pub fn bad(&self, name: &str) -> Error {
        self.reader.error(&format!("is damaged: the column `{name}` has a missing or impossible value"))
    }
}

/// A type that a cell can be read as.
pub trait FromValue<'a>: Sized {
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
