//! Reads Parquet, as dataset hubs and dataframes write it. Messages give a row's number in place of a line.

use arrow_array::cast::AsArray;
use arrow_array::{Array, downcast_integer_array, types};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde_json::{Value, json};

use super::error::ReadError;
use super::field_notices::Change;
use super::fields::{self, FieldName};
use super::format::Format;
use super::limits::{MAX_FILE_BYTES, MIN_CHECKED_MEMORY, check_memory, file_too_large};
use super::parquet_size::{self, unreadable};
use super::table::TableBuilder;

/// A batch's values are copied this many times: to JSON, and then to the table by way of a string.
const BATCH_COPIES: u64 = 3;

/// Adds the file's rows to `table`. Some kinds of damage make the decoder panic, which is reported as an
/// error.
pub fn read(bytes: Vec<u8>, table: &mut TableBuilder) -> Result<(), ReadError> {
    record::catch_panic(|| decode(bytes, table)).unwrap_or_else(|| Err(unreadable("it is damaged")))
}

fn decode(bytes: Vec<u8>, table: &mut TableBuilder) -> Result<(), ReadError> {
    table.fallback_format = Format::Parquet;
    // Without the writer's Arrow schema, dictionaries, views and large types all come as the plain ones.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let bytes = bytes::Bytes::from(bytes);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes.clone(), options);
    let builder = builder.map_err(unreadable)?;

    let names: Vec<_> = builder.schema().fields().iter().map(|field| field.name().as_str()).collect();
    if !names.iter().filter_map(|name| FieldName::of(name)).any(|key| key.field.gives_prompt()) {
        let found = record::excerpt(&names.join(", "), 200);
        return Err(ReadError::in_file(format!(
            "expected a column named one of {}; found {found}",
            fields::PROMPT_NAMES
        )));
    }
    for name in names.iter().filter(|name| FieldName::of(name).is_none()) {
        table.field_notices.note(Change::Unused, name);
    }
    let known = (0..names.len()).filter(|&index| FieldName::of(names[index]).is_some());
    let mask = ProjectionMask::roots(builder.parquet_schema(), known);
    let batch_rows = parquet_size::check(&bytes, builder.metadata(), &mask, table)?;

    let (mut line, mut decoded) = (0, 0);
    for batch in builder.with_projection(mask).with_batch_size(batch_rows).build().map_err(unreadable)? {
        let batch = arrow_array::StructArray::from(batch.map_err(unreadable)?);
        let batch_bytes = batch.to_data().get_slice_memory_size().map_err(unreadable)? as u64;
        decoded += batch_bytes;
        if decoded > MAX_FILE_BYTES {
            return Err(file_too_large());
        }
        // Text from a dictionary has no known size until it is decoded, so the memory is checked as it goes.
        check_memory((BATCH_COPIES * batch_bytes).max(MIN_CHECKED_MEMORY), "its prompts")
            .map_err(ReadError::in_file)?;
        for row in 0..batch.len() {
            line += 1;
            table.add_value(line, &to_json(&batch, row))?;
        }
    }
    Ok(())
}

/// One cell as JSON, so that it is checked like a value of any other container.
fn to_json(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    downcast_integer_array!(
        array => json!(array.value(row)),
        DataType::Float32 => json!(array.as_primitive::<types::Float32Type>().value(row)),
        DataType::Float64 => json!(array.as_primitive::<types::Float64Type>().value(row)),
        DataType::Utf8 => json!(array.as_string::<i32>().value(row)),
        DataType::Binary => {
            let bytes = array.as_binary::<i32>().value(row);
            str::from_utf8(bytes).map_or_else(|_| json!(format!("data:;base64,{}", STANDARD.encode(bytes))), Value::from)
        }
        DataType::Timestamp(unit, _) => {
            let (ticks, nanos) = match unit {
                TimeUnit::Second => (array.as_primitive::<types::TimestampSecondType>().value(row), 1_000_000_000),
                TimeUnit::Millisecond => (array.as_primitive::<types::TimestampMillisecondType>().value(row), 1_000_000),
                TimeUnit::Microsecond => (array.as_primitive::<types::TimestampMicrosecondType>().value(row), 1000),
                TimeUnit::Nanosecond => (array.as_primitive::<types::TimestampNanosecondType>().value(row), 1),
            };
            let moment = jiff::Timestamp::from_nanosecond(i128::from(ticks) * nanos);
            json!(moment.map_or_else(|error| error.to_string(), |moment| moment.to_string()))
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|index| to_json(&items, index)).collect()
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            Value::Object(columns.map(|(field, column)| (field.name().clone(), to_json(column, row))).collect())
        }
        other => json!({ "unreadable type": other.to_string() }),
    )
}
