//! Writes rows to a Parquet file.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{FORMAT_KEY, ToValue, Value};

const BATCH_ROWS: usize = 2048;
/// A row group is held in memory, encoded, until it has this size.
const GROUP_BYTES: usize = 4 << 20;
const PAGE_BYTES: usize = 128 << 10;

enum Builder {
    Int(Int64Builder),
    Float(Float64Builder),
    Bool(BooleanBuilder),
    Text(StringBuilder),
}

impl Builder {
    fn of(value: Value) -> (Self, DataType) {
        match value {
            Value::Int(_) => (Self::Int(Int64Builder::new()), DataType::Int64),
            Value::Float(_) => (Self::Float(Float64Builder::new()), DataType::Float64),
            Value::Bool(_) => (Self::Bool(BooleanBuilder::new()), DataType::Boolean),
            Value::Text(_) => (Self::Text(StringBuilder::new()), DataType::Utf8),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Int(builder) => Arc::new(builder.finish()),
            Self::Float(builder) => Arc::new(builder.finish()),
            Self::Bool(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
        }
    }
}

/// Takes the cells of a row. Every row of a file gives the same columns in the same order.
#[derive(Default)]
pub struct Cells {
    builders: Vec<Builder>,
    fields: Vec<Field>,
    next: usize,
}

impl Cells {
    #[inline]
    pub fn put<'a>(&mut self, name: &str, value: impl ToValue<'a>) {
        self.put_value(name, value.to_value());
    }

    #[inline]
    pub fn put_value(&mut self, name: &str, value: Value) {
        match (self.builders.get_mut(self.next), value) {
            (Some(Builder::Int(builder)), Value::Int(value)) => builder.append_option(value),
            (Some(Builder::Float(builder)), Value::Float(value)) => builder.append_option(value),
            (Some(Builder::Bool(builder)), Value::Bool(value)) => builder.append_option(value),
            (Some(Builder::Text(builder)), Value::Text(value)) => builder.append_option(value),
            // A cell of another type also lands here, and fails the batch for its extra column.
            _ => self.declare(name, value),
        }
        self.next += 1;
    }

    #[cold]
    fn declare(&mut self, name: &str, value: Value) {
        let (builder, data_type) = Builder::of(value);
        self.builders.push(builder);
        self.fields.push(Field::new(name, data_type, true));
    }
}

pub struct Writer<W: Write + Send> {
    file: ArrowWriter<W>,
    schema: SchemaRef,
    cells: Cells,
    rows: usize,
}

impl<W: Write + Send> Writer<W> {
    /// `example` puts one row, which declares the columns and is not written.
    pub fn new(out: W, example: impl FnOnce(&mut Cells)) -> Result<Self> {
        let mut cells = Cells::default();
        example(&mut cells);
        let schema = Arc::new(Schema::new(cells.fields.clone()));
        let options =
            ArrowWriterOptions::new().with_properties(properties(&schema)).with_skip_arrow_metadata(true);
        let file = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
        let mut writer = Self { file, schema, cells, rows: 0 };
        writer.note(FORMAT_KEY, record::FORMAT.to_string());
        Ok(writer)
    }

    /// Adds a pair to the footer.
    pub fn note(&mut self, key: &str, value: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.to_owned(), value));
    }

    #[inline]
    pub fn row(&mut self, fill: impl FnOnce(&mut Cells)) -> Result<()> {
        self.cells.next = 0;
        fill(&mut self.cells);
        self.rows += 1;
        if self.rows == BATCH_ROWS { self.write_batch() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<W> {
        self.write_batch()?;
        self.file.into_inner()
    }

    fn write_batch(&mut self) -> Result<()> {
        self.rows = 0;
        let arrays = self.cells.builders.iter_mut().map(Builder::finish).collect();
        self.file.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        if self.file.in_progress_size() >= GROUP_BYTES {
            self.file.flush()?;
        }
        Ok(())
    }
}

/// Integers are times and counters, which deltas shrink at little cost; only text repeats enough for a dictionary.
fn properties(schema: &Schema) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_write_batch_size(BATCH_ROWS)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(PAGE_BYTES);
    for field in schema.fields() {
        let column = field.name().as_str().into();
        properties = match field.data_type() {
            DataType::Int64 => properties.set_column_encoding(column, Encoding::DELTA_BINARY_PACKED),
            DataType::Utf8 => properties.set_column_dictionary_enabled(column, true),
            _ => properties,
        };
    }
    properties.build()
}
