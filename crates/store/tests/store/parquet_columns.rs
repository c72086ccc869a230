//! The columns of a run's Parquet files, on which users' queries depend.

use std::fs::{self, File};
use std::path::Path;

use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use record::{Entry, Nanos};
use tempfile::{TempDir, tempdir};
use tokometer_store::Records;

use crate::support::{self, crashed, read, seal};

/// The columns of `requests.parquet` that the fixture of format 1 lacks, each with its index.
const ADDED_COLUMNS: [(usize, &str, DataType); 7] = [
    (14, "documents", DataType::Int64),
    (19, "ttfo_ms", DataType::Float64),
    (20, "tpot_ms", DataType::Float64),
    (22, "longest_stall_ms", DataType::Float64),
    (40, "choices", DataType::Int64),
    (41, "unstreamed_tokens", DataType::Int64),
    (42, "idle_gap_ns", DataType::Int64),
];

fn sealed(entries: &[Entry]) -> TempDir {
    let folder = tempdir().unwrap();
    crashed(folder.path(), entries);
    seal(folder.path());
    folder
}

fn columns(path: &Path) -> Vec<Field> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    reader.schema().fields().iter().map(|field| Field::clone(field)).collect()
}

#[test]
fn columns_keep_their_names_types_and_order() {
    let folder = sealed(&support::entries());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/data/format-1/sealed");
    for name in ["requests.parquet", "chunks.parquet", "server.parquet", "timings.parquet"] {
        let mut expected = columns(&fixture.join(name));
        if name == "requests.parquet" {
            for (index, column, data_type) in ADDED_COLUMNS {
                expected.insert(index, Field::new(column, data_type, true));
            }
        }
        assert_eq!(columns(&folder.path().join(name)), expected, "{name}");
    }
}

#[test]
fn added_columns_read_back() {
    let mut exchange = support::reply(0, 2);
    let request = &mut exchange.request;
    request.plan.documents = Some(31);
    request.choices = Some(32);
    request.unstreamed_tokens = 33;
    request.idle_gap = Some(Nanos(34));
    let entries = [Entry::Request(exchange)];
    assert_eq!(read(sealed(&entries).path()), entries);
}

#[test]
fn without_checksums_a_damaged_file_is_still_named_with_its_fault() {
    let folder = sealed(&support::entries());
    let path = |name| folder.path().join(name);
    fs::write(path("run.json"), serde_json::to_vec(&support::info()).unwrap()).unwrap();
    let read_all = || {
        let mut records = Records::open(folder.path())?;
        while records.next_entry()?.is_some() {}
        Ok::<_, tokometer_store::Error>(())
    };

    fs::copy(path("chunks.parquet"), path("server.parquet")).unwrap();
    let message = read_all().unwrap_err().to_string();
    assert!(message.contains("server.parquet: is damaged: the column `stage` has a missing"), "{message}");

    fs::write(path("chunks.parquet"), "PAR1 cut short").unwrap();
    let message = read_all().unwrap_err().to_string();
    assert!(message.contains("chunks.parquet: is damaged or is not Parquet"), "{message}");
}
