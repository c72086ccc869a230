//! Files that are too large for one block of text or for memory read like small ones.

use std::io::Write;

use serde_json::json;
use tokometer_workload::Spec;

use crate::session_support::*;
use crate::support::*;

/// More rows than are kept decoded, and more bytes than stay in memory.
const ROWS: usize = 21_000;

fn prompt(row: usize) -> String {
    format!("{row} é, \"so\"\n{}", "x".repeat(row % 400))
}

#[test]
fn every_container_gives_each_row_once_in_the_order_of_its_times() {
    // The times are a permutation of the rows' numbers.
    let time = |row: usize| row * 11 % ROWS;
    let rows = || (0..ROWS).map(|row| json!({"at_ms": time(row) as f64 + 0.5, "prompt": prompt(time(row))}));
    let cell = |row| format!("{},\"{}\"\r\n", time(row), prompt(time(row)).replace('"', "\"\""));
    let table = "at_ms,prompt\r\n".to_owned() + &(0..ROWS).map(cell).collect::<String>();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed
        .write_all(format!("{:#}", json!({"name": 1.5, "rows": Vec::from_iter(rows()), "z": [1]})).as_bytes())
        .unwrap();
    for content in [jsonl(rows()).into_bytes(), table.into_bytes(), packed.finish().unwrap()] {
        let read = sessions(&file("w", content));
        let is_right = |(row, it): (usize, &session::Session)| {
            text(&it.steps[0]) == prompt(row) && it.due.unwrap().ms() == row as f64
        };
        assert!(read.len() == ROWS && read.iter().enumerate().all(is_right));
    }
}

#[test]
fn a_shuffled_window_of_a_large_file_holds_its_rows_once() {
    let content = jsonl((0..2 * ROWS).map(|row| json!({"at_ms": row, "prompt": prompt(row)})));
    let window = Some((record::Nanos::from_millis(500), record::Nanos::from_millis(500 + ROWS as i64)));
    let workload = try_file("w", content, Spec { shuffle: true, window, ..Spec::default() }).unwrap();
    let number = |text: &String| text.split(' ').next().unwrap().parse::<usize>().unwrap();
    let mut rows: Vec<_> = texts(&workload, one_pass(&workload)).iter().map(number).collect();
    assert!(!rows.is_sorted());
    rows.sort_unstable();
    assert!(rows.into_iter().eq(500..500 + ROWS));
}

#[test]
fn the_rows_of_a_session_may_lie_far_apart() {
    let row =
        |row: usize| json!({"session_id": row % (ROWS / 3), "text_input": prompt(row), "output_length": 1});
    let read = sessions(&file("w", jsonl((0..ROWS).map(row))));
    let is_right = |(first, it): (usize, &session::Session)| {
        it.steps.iter().map(text).eq([0, 1, 2].map(|turn| prompt(first + turn * ROWS / 3)).iter())
    };
    assert!(read.len() == ROWS / 3 && read.iter().enumerate().all(is_right));
}

#[test]
fn an_error_far_into_a_file_has_its_line() {
    let lines = |row: &str| row.repeat(300_000 / row.len() * 5);
    for (name, head, row, bad, said) in [
        (
            "w.jsonl",
            "",
            "{\"prompt\": \"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\"}\n",
            "{\"prompt\": ?}\n",
            "this is not valid JSON",
        ),
        (
            "w.csv",
            "prompt,max_tokens\n",
            "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa,1\n",
            "a,x\n",
            "max_tokens",
        ),
    ] {
        let before = format!("{head}{}", lines(row));
        let error = try_file(name, format!("{before}{bad}{row}"), Spec::default()).err().unwrap();
        assert_contains(&error, &[&format!("{name}:{}: {said}", before.lines().count() + 1)]);
    }
}

#[test]
fn a_number_may_be_cut_anywhere_by_the_end_of_what_was_read() {
    // The first mebibyte is read at once.
    for padding in (1 << 20) - 45..(1 << 20) - 20 {
        let content =
            format!("{{\"prompt\": \"{}\", \"at_s\": -1.5e+1, \"max_tokens\": 7}}", "a".repeat(padding));
        assert_eq!(outline(&file("w", content))[0].2, 7);
    }
}
