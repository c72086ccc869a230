//! The unit of a trace's times, and the notice where it is assumed.

use tokometer_workload::{Spec, Workload};

use crate::support::*;

/// Two rows with these times under `name`, and `more` keys.
fn trace(name: &str, times: [&str; 2], more: &str) -> String {
    times
        .map(|time| format!(r#"{{"{name}": {time}, "input_length": 40, "output_length": 2{more}}}"#))
        .join("\n")
}

fn gap_ms(workload: &Workload) -> f64 {
    outline(workload)[1].0
}

#[test]
fn unix_times_are_read_by_their_size_whatever_the_format() {
    for (unit, times) in [
        ("seconds", ["1767225600", "1767225602.1"]),
        ("milliseconds", ["1767225600000", "1767225602100"]),
        ("microseconds", ["1767225600000000", "1767225602100000"]),
        ("nanoseconds", ["1767225600000000001", "1767225602100000001"]),
    ] {
        let [first, second] = times;
        for content in [
            trace("timestamp", times, ""),
            trace("timestamp", times, r#", "hash_ids": [1]"#),
            format!("time,input_tokens,output_tokens\n{first},4,2\n{second},4,2"),
        ] {
            let workload = file("t", &content);
            assert_eq!(gap_ms(&workload), 2100.0, "{content}");
            assert_contains(&workload.notices()[0], &[&format!("Unix times in {unit}"), "span 2.1s"]);
        }
    }
}

#[test]
fn small_numbers_in_mooncakes_columns_are_milliseconds_with_a_notice() {
    for more in ["", r#", "hash_ids": [1]"#] {
        let workload = file("t", trace("timestamp", ["0", "2"], more));
        assert_eq!(gap_ms(&workload), 2.0);
        assert_contains(
            &workload.notices()[0],
            &["timestamp are read as milliseconds", "span 0.002s", "at_s"],
        );
    }
}

#[test]
fn a_name_that_states_the_unit_wins() {
    for (name, later) in [
        ("at_s", "3"),
        ("timestamp_ms", "3000"),
        ("time_us", "3e6"),
        ("at_ns", "3e9"),
        ("relative_timestamp", "3"),
    ] {
        let workload = file("t", trace(name, ["0", later], ""));
        assert_eq!((gap_ms(&workload), workload.notices()), (3000.0, vec![]), "{name}");
    }
    let misnamed = file("t", trace("at_ms", ["1767225600", "1767225602"], ""));
    assert_eq!(gap_ms(&misnamed), 2.0);
    assert_contains(&misnamed.notices()[0], &["read as milliseconds", "look like Unix times in seconds"]);
}

#[test]
fn bailian_counts_seconds_and_blocks_of_16_tokens() {
    let row = |id, at, last| {
        format!(
            r#"{{"chat_id": {id}, "parent_chat_id": -1, "timestamp": {at}, "input_length": 64, "output_length": 2,
            "hash_ids": [1, 2, {last}, 9]}}"#
        )
    };
    let workload = file("t", row(1, "61", 3) + &row(2, "62.5", 4));
    assert_contains(&workload.description(), &["(bailian,"]);
    assert_eq!(outline(&workload), [(0.0, 64, 2), (1500.0, 64, 2)]);
    let prompts = texts(&workload, one_pass(&workload));
    assert!((32..48).contains(&common_pieces(&prompts[0], &prompts[1])), "two blocks are shared");
}

#[test]
fn times_that_cannot_share_a_unit_are_refused() {
    for (name, times) in [
        ("timestamp", ["1767225600", "1767225602000"]),
        ("timestamp", ["0", "1767225602000"]),
        ("at_s", ["0", "1767225602"]),
        ("at_s", ["-9e18", "9e18"]),
    ] {
        let error = try_file("t", trace(name, times, ""), Spec::default()).err().unwrap();
        assert_contains(&error, &["t:2", "line 1", "too far apart"]);
    }
}
