//! Reads Parquet, as dataset hubs and dataframes write it. Messages give a row's number in place of a line.

use std::fs::File;

use arrow_array::cast::AsArray;
use arrow_array::{Array, StructArray, downcast_integer_array, types};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde_json::{Value, json};

use super::error::ReadError;
use super::field_notices::Change;
use super::fields;
use super::format::Format;
use super::limits::{FileLimits, check_memory};
use super::parquet_size::{self, unreadable};
use super::request_fields::may_be_read;
use super::table::TableBuilder;

/// A batch's values are copied this many times: to JSON, and then to the table by way of a string.
const BATCH_COPIES: u64 = 3;

/// Adds the file's rows to `table`. Some kinds of damage make the decoder panic, which is reported as an
/// error.
pub fn read(file: File, limits: FileLimits, table: &mut TableBuilder) -> Result<(), ReadError> {
    record::catch_panic(|| decode(file, limits, table)).unwrap_or_else(|| Err(unreadable("it is damaged")))
}

fn decode(file: File, limits: FileLimits, table: &mut TableBuilder) -> Result<(), ReadError> {
    table.fallback_format = Format::Parquet;
    // Without the writer's Arrow schema, dictionaries, views and large types all come as the plain ones.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(
        file.try_clone().map_err(ReadError::unreadable)?,
        options,
    );
    let builder = builder.map_err(unreadable)?;

    let names: Vec<_> = builder.schema().fields().iter().map(|field| field.name().as_str()).collect();
    let (map, is_log) = (table.field_map(), Format::is_agent_table(&names));
    if !is_log && !names.iter().flat_map(|name| map.names_in_column(name)).any(|key| key.field.gives_prompt())
    {
        let found = record::excerpt(&names.join(", "), 200);
        return Err(ReadError::in_file(format!(
            "expected a column named one of {}; found {found}",
            fields::PROMPT_NAMES
        )));
    }
    let is_read = |name: &str| is_log || may_be_read(name) || map.names_in_column(name).next().is_some();
    let (known, unknown): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&index| is_read(names[index]));
    unknown.into_iter().for_each(|index| table.field_notices.note(Change::Unused, names[index]));
    let mask = ProjectionMask::roots(builder.parquet_schema(), known);
    let batch_rows = parquet_size::check(file, builder.metadata(), &mask, limits)?;

    let (mut line, mut decoded) = (0, 0);
    for batch in builder.with_projection(mask).with_batch_size(batch_rows).build().map_err(unreadable)? {
        let batch = StructArray::from(batch.map_err(unreadable)?);
        let batch_bytes = batch.to_data().get_slice_memory_size().map_err(unreadable)? as u64;
        decoded += batch_bytes;
        limits.check_unpacked(decoded)?;
        // Text from a dictionary has no known size until it is decoded, so the memory is checked as it goes.
        check_memory(BATCH_COPIES * batch_bytes, "its prompts").map_err(ReadError::in_file)?;
        for row in 0..batch.len() {
            line += 1;
            table.add_value(line, &to_object(&batch, row).collect())?;
        }
    }
    Ok(())
}

fn to_object(array: &StructArray, row: usize) -> impl Iterator<Item = (&str, Value)> {
    array
        .fields()
        .iter()
        .zip(array.columns())
        .map(move |(field, column)| (field.name().as_str(), to_json(column, row)))
}

/// One cell as JSON, so that it is checked like a value of any other container.
fn to_json(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    downcast_integer_array!(
        array => json!(array.value(row)),
        DataType::Boolean => json!(array.as_boolean().value(row)),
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
        // Every value of a column has all of its keys, so a null is a key that this one lacks.
        DataType::Struct(_) => to_object(array.as_struct(), row).filter(|(_, value)| !value.is_null()).collect(),
        other => json!({ "unreadable type": other.to_string() }),
    )
}
