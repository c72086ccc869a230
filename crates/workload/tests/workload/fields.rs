//! Other tools' fields: each is used, or named in a notice.

use std::sync::Arc;

use arrow_array::StringArray;
use tokometer_workload::{Spec, Turns};

use crate::support::*;

/// The notices for a file, except the one about default reply lengths.
fn notices(content: impl AsRef<[u8]>) -> String {
    let spec = Spec { output_tokens: lengths("5"), ..Spec::default() };
    try_file("w", content, spec).unwrap().notices().join("\n")
}

#[test]
fn aiperfs_turns_give_the_start_and_the_pauses() {
    let workload = file(
        "w",
        r#"{"turns": [{"text": "A", "timestamp": 1000}, {"text": "B", "delay": 1200, "output_length": 7}]}
        {"turns": [{"texts": ["C"], "timestamp": 3500}, {"text": "D"}, {"text": "E", "delay": 0.5}]}"#,
    );
    let conversations = sessions(&workload);
    let timing = conversations
        .iter()
        .map(|it| (it.due.unwrap().ms(), it.steps.iter().map(|turn| turn.pause.ms()).collect::<Vec<_>>()));
    assert_eq!(timing.collect::<Vec<_>>(), [(0.0, vec![0.0, 1200.0]), (2500.0, vec![0.0, 0.0, 0.5])]);
    assert_eq!(conversations[0].steps[1].output_tokens, Some(7));
    assert_eq!(text(&conversations[1].steps[0]), "C");
}

#[test]
fn a_bad_delay_inside_a_turn_is_refused() {
    let content = r#"{"turns": [{"text": "A"}, {"text": "B", "delay": -5}]}"#;
    assert_contains(&try_file("w", content, Spec::default()).err().unwrap(), &["w:1: delay", "a pause"]);
}

#[test]
fn guidellms_counts_are_the_lengths() {
    for content in [
        r#"{"prompt": "A river?", "prompt_tokens_count": 3, "output_tokens_count": 900}"#,
        r#"{"input_tokens_count": 3, "completion_tokens_count": 900}"#,
        "prompt_tokens_count,output_tokens_count\n3,900",
    ] {
        let workload = file("w", content);
        assert_eq!((outline(&workload), workload.notices()), (vec![(-1.0, 3, 900)], vec![]), "{content}");
    }
}

#[test]
fn unused_fields_are_named_once_in_every_container() {
    let column = |text| Arc::new(StringArray::from(vec![text])) as _;
    for content in [
        br#"{"prompt": "A", "tools": null} {"prompt": "B", "seed": 1} {"prompt": "C", "seed": 2}"#.to_vec(),
        br#"{"turns": [{"prompt": "A"}, {"prompt": "B", "seed": 1}]}"#.to_vec(),
        br#"{"seed": 1, "body": {"prompt": "A"}}"#.to_vec(),
        b"prompt,seed,blank\nA,,\nB,1,".to_vec(),
        parquet(vec![("prompt", column("A")), ("seed", column("1"))]),
    ] {
        assert_contains(&notices(content), &["w: these fields are not used: seed."]);
    }
}

#[test]
fn a_known_field_that_has_no_effect_is_named_too() {
    for (content, name) in [
        (r#"{"prompt": "A", "question": "B"}"#, "question"),
        (r#"{"prompt": "A", "hash_ids": [1]}"#, "hash_ids"),
        (r#"{"prompt": "A", "session_id": "a"}"#, "session_id"),
        (r#"{"input_tokens": 5, "system": "S"}"#, "system"),
        (r#"{"input_ids": [5], "images": ["https://example.invalid/a.png"]}"#, "images"),
        (r#"{"messages": [{"role": "user", "content": "A", "country": "n"}]}"#, "messages.country"),
        (
            r#"{"messages": [{"role": "user", "content": [{"type": "text", "text": "A", "rating": 1}]}]}"#,
            "messages.rating",
        ),
    ] {
        assert_contains(&notices(content), &[&format!("not used: {name}.")]);
    }
}

#[test]
fn a_field_that_is_altered_says_how() {
    for (content, said) in [
        (
            r#"{"text": "A", "delay": 9}"#,
            "delay (first on line 1) is not used on a conversation's first turn",
        ),
        (
            r#"{"turns": [{"text": "A", "timestamp": 0}, {"text": "B", "timestamp": 9}]}"#,
            "timestamp (first on line 1) is not used on a conversation's later turns",
        ),
        (r#"{"turns": [{"prompt": "A"}, {"prompt": "B", "delay": 9}]}"#, "is read as milliseconds"),
        (
            r#"{"messages": [{"role": "user", "content": "A", "name": "n"}]}"#,
            "sent only to the API that it was",
        ),
        (r#"{"texts": ["A", "B"]}"#, "sent as one prompt"),
        (r#"{"messages": [{"role": "tool", "content": "A"}]}"#, "sent as plain text"),
    ] {
        assert_contains(&notices(content), &[said]);
    }
}

#[test]
fn later_turns_that_are_left_out_get_a_notice() {
    let exchange = r#"{"from": "human", "value": "A"}, {"from": "gpt", "value": "B"}"#;
    let content = format!(r#"{{"conversations": [{exchange}, {exchange}]}}"#);
    assert_contains(&notices(&content), &["conversations", "only with --turns"]);
    let whole = try_file("w", content, Spec { turns: Some(Turns::All), ..Spec::default() }).unwrap();
    assert_eq!(whole.notices(), [""; 0]);
}

#[test]
fn a_file_with_many_unused_names_gets_a_short_notice() {
    let rows: String = (0..1000).map(|row| format!("{{\"prompt\": \"A\", \"key{row}\": 1}}\n")).collect();
    assert_contains(&notices(rows), &["key0, ", "key39 and others."]);
}
