//! The columns of a run's Parquet files, on which users' queries depend.

use std::fs::{self, File};
use std::path::Path;

use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use record::{Entry, Nanos, Shortening, ToolCalls};
use tempfile::{TempDir, tempdir};
use tokometer_store::Records;

use crate::support::{self, crashed, read, seal};

/// The columns of `requests.parquet` that the fixture of format 1 lacks, each with its index.
const ADDED_COLUMNS: &[(usize, &str, DataType)] = &[
    (14, "documents", DataType::Int64),
    (15, "waits_for", DataType::Utf8),
    (16, "extends", DataType::Int64),
    (17, "pause_ns", DataType::Int64),
    (18, "pause_cut_ns", DataType::Int64),
    (19, "agent", DataType::Int64),
    (20, "live_history", DataType::Boolean),
    (21, "skipped_turns", DataType::Int64),
    (22, "dropped_turns", DataType::Int64),
    (23, "token_share", DataType::Float64),
    (28, "ttfo_ms", DataType::Float64),
    (29, "tpot_ms", DataType::Float64),
    (31, "longest_stall_ms", DataType::Float64),
    (39, "upload_ns", DataType::Int64),
    (50, "choices", DataType::Int64),
    (51, "unstreamed_tokens", DataType::Int64),
    (52, "idle_gap_ns", DataType::Int64),
    (53, "tool_calls", DataType::Int64),
    (54, "tool_calls_parsed", DataType::Int64),
    (55, "first_tool_call_ns", DataType::Int64),
];
/// Those that follow all of the fixture's.
const LAST_COLUMNS: [(&str, DataType); 16] = [
    ("block", DataType::Int64),
    ("reply_opening_checksum", DataType::Int64),
    ("reply_checksum", DataType::Int64),
    ("reply_repeated_share", DataType::Float64),
    ("server_request_id", DataType::Utf8),
    ("quota_wait_ns", DataType::Int64),
    ("source_file", DataType::Utf8),
    ("source_row", DataType::Int64),
    ("source_line", DataType::Int64),
    ("source_id", DataType::Utf8),
    ("input_audio_ns", DataType::Int64),
    ("output_audio_ns", DataType::Int64),
    ("first_audio_ns", DataType::Int64),
    ("underrun_ns", DataType::Int64),
    ("word_errors", DataType::Int64),
    ("reference_words", DataType::Int64),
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
            for (index, column, data_type) in ADDED_COLUMNS.iter().cloned() {
                expected.insert(index, Field::new(column, data_type, true));
            }
            expected.extend(LAST_COLUMNS.map(|(column, data_type)| Field::new(column, data_type, true)));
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
    request.tool_calls = Some(ToolCalls { count: 36, parsed: 35, first_whole: Some(Nanos(37)) });
    request.upload = Some(Nanos(42));
    request.digest = Some(record::ReplyDigest { opening: u32::MAX, whole: 46, repeated_share: 0.47 });
    let plan = &mut request.plan;
    plan.block = Some(48);
    plan.shortening = Shortening { skipped_turns: 43, dropped_turns: 44, token_share: Some(0.45) };
    (plan.waits_for, plan.extends, plan.agent, plan.live_history) = (vec![0, 38], Some(38), 39, true);
    (plan.pause, plan.pause_cut) = (Nanos(40), Nanos(41));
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
