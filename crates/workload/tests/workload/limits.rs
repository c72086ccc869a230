//! Small files that stand for huge ones are refused before their rows are built.

use std::io::Write;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use parquet::data_type::Int32Type;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tokometer_workload::Spec;

use crate::support::*;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A gzip file of `head`, `item` repeated so many hundred thousand times, and `tail`.
fn repeated(head: &str, item: &str, hundred_thousands: usize, tail: &str) -> Vec<u8> {
    [gzip(head), gzip(&item.repeat(100_000)).repeat(hundred_thousands), gzip(tail)].concat()
}

#[track_caller]
fn assert_refused(name: &str, bytes: Vec<u8>, said: &[&str]) {
    assert_contains(&try_file(name, bytes, Spec::default()).err().unwrap(), said);
}

/// A Parquet file whose rows hold these numbers of token ids.
fn parquet_ids(lengths: &[usize], version: WriterVersion) -> Vec<u8> {
    let schema = Arc::new(parse_message_type("message rows { repeated int32 input_ids; }").unwrap());
    let properties = WriterProperties::builder().set_writer_version(version).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    for &length in lengths {
        let mut levels = vec![1; length];
        levels[0] = 0;
        let ids = column.typed::<Int32Type>();
        ids.write_batch(&vec![7; length], Some(&vec![1; length]), Some(&levels)).unwrap();
    }
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn endless_repetition_is_refused_in_every_text_format() {
    for (name, head, item, tail) in [
        ("w.txt.gz", "", "a\n", "a"),
        ("w.csv.gz", "prompt\n", "a\n", "a"),
        ("w.jsonl.gz", "", "\"a\"\n", "\"a\""),
        ("w.json.gz", "{\"prompts\": [", "\"a\",", "\"a\"]}"),
    ] {
        assert_refused(name, repeated(head, item, 50, tail), &["at most 5000000 rows", "--requests"]);
    }
}

#[test]
fn blank_lines_are_not_rows() {
    assert_eq!(file("w.txt.gz", repeated("", "\n", 51, "a")).rows(), Some(1));
}

#[test]
fn a_text_row_of_too_many_values_is_refused() {
    for (name, head, item, tail) in [
        ("w.jsonl.gz", "\n{\"input_ids\": [", "1,", "1]}"),
        ("w.csv.gz", "input_ids;x\n[", "1,", "1];"),
        ("w.csv.gz", "prompt,x\na,", ",", ""),
    ] {
        assert_refused(
            name,
            repeated(head, item, 200, tail),
            &[":2: a row may hold at most 20000000 values"],
        );
    }
}

#[test]
fn a_parquet_row_of_too_many_values_is_found_among_short_ones() {
    let bytes = parquet_ids(&[3, 1, 20_000_001, 2], WriterVersion::PARQUET_1_0);
    assert_refused("w", bytes, &["w:3: a row may hold at most 20000000 values", "found 20000001"]);
}

#[test]
fn parquet_lists_within_the_limit_are_read_from_either_kind_of_page() {
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        let rows = outline(&file("w", parquet_ids(&[3, 1, 200_000, 2], version)));
        assert_eq!(rows.iter().map(|row| row.1).collect::<Vec<_>>(), [3, 1, 200_000, 2]);
    }
}
