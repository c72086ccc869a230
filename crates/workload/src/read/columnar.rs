//! Parquet, as dataset hubs and dataframes write it. A row's number stands for its line.

use arrow_array::cast::AsArray;
use arrow_array::{Array, downcast_integer_array, types};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde_json::{Value, json};

use super::bytes::MAX_FILE_BYTES;
use super::dropped::Change;
use super::fields::{self, Key};
use super::rows::Rows;
use super::{Fault, Format};

/// The decoder asserts on some kinds of damage.
pub fn read(bytes: Vec<u8>, rows: &mut Rows) -> Result<(), Fault> {
    record::guarded(|| decode(bytes, rows)).unwrap_or_else(|| Err(unreadable("it is damaged")))
}

fn unreadable(cause: impl ToString) -> Fault {
    let cause = cause.to_string();
    let cause = if cause.contains("Disabled feature") {
        "save it with Snappy, zstd, gzip or no compression"
    } else {
        &cause
    };
    Fault(0, format!("this Parquet file cannot be read: {cause}"))
}

fn decode(bytes: Vec<u8>, rows: &mut Rows) -> Result<(), Fault> {
    rows.container = Format::Parquet;
    // Without the writer's Arrow schema, dictionaries, views and large types all come as the plain ones.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes::Bytes::from(bytes), options);
    let builder = builder.map_err(unreadable)?;

    let names: Vec<_> = builder.schema().fields().iter().map(|field| field.name().as_str()).collect();
    if !names.iter().filter_map(|name| Key::of(name)).any(|key| key.field.gives_prompt()) {
        let found = record::excerpt(&names.join(", "), 200);
        return Err(Fault(
            0,
            format!("expected a column named one of {}; found {found}", fields::PROMPT_NAMES),
        ));
    }
    for name in names.iter().filter(|name| Key::of(name).is_none()) {
        rows.dropped.note(Change::Unused, name);
    }
    let known = (0..names.len()).filter(|&place| Key::of(names[place]).is_some());
    let mask = ProjectionMask::roots(builder.parquet_schema(), known);

    let (mut line, mut decoded) = (0, 0);
    for batch in builder.with_projection(mask).with_batch_size(32).build().map_err(unreadable)? {
        let batch = arrow_array::StructArray::from(batch.map_err(unreadable)?);
        decoded += batch.to_data().get_slice_memory_size().map_err(unreadable)? as u64;
        if decoded > MAX_FILE_BYTES {
            return Err(Fault(
                0,
                format!("unpacked, a workload file may hold at most {} GiB", MAX_FILE_BYTES >> 30),
            ));
        }
        for row in 0..batch.len() {
            line += 1;
            rows.add_value(line, &value(&batch, row))?;
        }
    }
    Ok(())
}

fn value(array: &dyn Array, row: usize) -> Value {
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
            (0..items.len()).map(|place| value(&items, place)).collect()
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            Value::Object(columns.map(|(field, column)| (field.name().clone(), value(column, row))).collect())
        }
        other => json!({ "unreadable type": other.to_string() }),
    )
}
