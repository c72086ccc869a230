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

/// Rows are buffered until there are this many, or until they hold this much text, and are then encoded.
const BATCH_ROWS: usize = 2048;
const BATCH_TEXT_BYTES: usize = 4 << 20;
/// A row group is held in memory, encoded, until it has this size.
const ROW_GROUP_BYTES: usize = 4 << 20;
/// The limit on a page. A page of every column is in memory at once, so this bounds memory use.
const PAGE_BYTES: usize = 128 << 10;

/// The buffered cells of one column.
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
pub struct RowWriter {
    builders: Vec<Builder>,
    fields: Vec<Field>,
    next_column: usize,
    text_bytes: usize,
}

impl RowWriter {
    /// Appends the row's next cell. `name` is used only while the columns are being declared.
    #[inline]
    pub fn put<'a>(&mut self, name: &str, value: impl ToValue<'a>) {
        self.put_value(name, value.to_value());
    }

    #[inline]
    pub fn put_value(&mut self, name: &str, value: Value) {
        match (self.builders.get_mut(self.next_column), value) {
            (Some(Builder::Int(builder)), Value::Int(value)) => builder.append_option(value),
            (Some(Builder::Float(builder)), Value::Float(value)) => builder.append_option(value),
            (Some(Builder::Bool(builder)), Value::Bool(value)) => builder.append_option(value),
            (Some(Builder::Text(builder)), Value::Text(value)) => {
                self.text_bytes += value.map_or(0, str::len);
                builder.append_option(value);
            }
            // The column does not exist yet. A cell of the wrong type also adds a column, so that writing the
            // batch fails instead of storing it in the wrong place.
            _ => self.declare(name, value),
        }
        self.next_column += 1;
    }

    #[cold]
    fn declare(&mut self, name: &str, value: Value) {
        let (builder, data_type) = Builder::of(value);
        self.builders.push(builder);
        self.fields.push(Field::new(name, data_type, true));
    }
}

/// Writes a file whose columns are all nullable.
pub struct Writer<W: Write + Send> {
    file: ArrowWriter<W>,
    schema: SchemaRef,
    cells: RowWriter,
    buffered_rows: usize,
}

impl<W: Write + Send> Writer<W> {
    /// `declare_columns` puts one placeholder row. Only its cells' names and types are used.
    pub fn new(out: W, declare_columns: impl FnOnce(&mut RowWriter)) -> Result<Self> {
        let mut cells = RowWriter::default();
        declare_columns(&mut cells);
        let schema = Arc::new(Schema::new(cells.fields.clone()));
        let options =
            ArrowWriterOptions::new().with_properties(properties(&schema)).with_skip_arrow_metadata(true);
        let file = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
        let mut writer = Self { file, schema, cells, buffered_rows: 0 };
        writer.add_to_footer(FORMAT_KEY, record::FORMAT.to_string());
        Ok(writer)
    }

    /// Adds a pair to the key-value metadata in the file's footer.
    pub fn add_to_footer(&mut self, key: &str, value: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.to_owned(), value));
    }

    #[inline]
    pub fn write_row(&mut self, fill: impl FnOnce(&mut RowWriter)) -> Result<()> {
        self.cells.next_column = 0;
        fill(&mut self.cells);
        self.buffered_rows += 1;
        let is_full = self.buffered_rows == BATCH_ROWS || self.cells.text_bytes >= BATCH_TEXT_BYTES;
        if is_full { self.write_batch() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<W> {
        self.write_batch()?;
        self.file.into_inner()
    }

    fn write_batch(&mut self) -> Result<()> {
        (self.buffered_rows, self.cells.text_bytes) = (0, 0);
        let arrays = self.cells.builders.iter_mut().map(Builder::finish).collect();
        self.file.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        if self.file.in_progress_size() >= ROW_GROUP_BYTES {
            self.file.flush()?;
        }
        Ok(())
    }
}

/// Our integers are times and counters, which delta encoding shrinks cheaply. Only text repeats enough to gain
/// from a dictionary.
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
