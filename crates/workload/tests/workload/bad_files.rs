//! Bad files are refused by line and field, and none can cause a panic.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokometer_workload::{ContextLimits, Spec, StageSettings, TooLong};

use crate::support::*;

#[test]
fn a_bad_row_is_named_with_its_line_its_field_and_what_was_expected() {
    let good = "{\"prompt\": \"hi\"}\n\n";
    let deep = format!("{{\"prompt\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (row, said) in [
        (
            r#"{"prompt": "hi", "output_tokens": -3}"#,
            "output_tokens: expected a whole number from 1 to 16777216, found -3",
        ),
        (r#"{"prompt": "hi", "max_tokens": 1.5}"#, "max_tokens: expected a whole number"),
        (r#"{"input_tokens": 1e30}"#, "input_tokens: expected a whole number"),
        (r#"{"prompt": " "}"#, "prompt: expected text"),
        (r#"{"promt": "hi"}"#, "found the keys [\"promt\"]"),
        (r#"{"input_ids": [1, -2]}"#, "input_ids: expected a whole number from 0"),
        (r#"{"input_ids": []}"#, "input_ids: expected a list of 1 to"),
        (r#"{"input_tokens": 512, "hash_ids": [1, 2]}"#, "--block-tokens"),
        (r#"{"messages": [{"role": "king", "content": "x"}]}"#, "messages: expected the role"),
        (r#"{"turns": [{"input_ids": [1]}, "x"]}"#, "several turns"),
        (r#"{"prompt": "hi""#, "not valid JSON"),
        (r#"{"prompt": "hi}"#, "not valid JSON"),
        ("12", "expected an object or a prompt"),
        (&deep, "nested more than 127 deep"),
    ] {
        assert_contains(
            &try_file("w.jsonl", format!("{good}{row}\n{good}"), Spec::default()).err().unwrap(),
            &["w.jsonl:3: ", said],
        );
    }
}

#[test]
fn lines_are_counted_as_an_editor_shows_them() {
    for (name, text, said) in [
        (
            "t.csv",
            "Title\r\n\r\nprompt,max_tokens\r\n\"two\r\nlines\",1\r\n\r\nhi,x\r\n",
            "t.csv:7: max_tokens",
        ),
        ("t.csv", "prompt,max_tokens\nhi, you,1", "t.csv:2: 3 cells under a header of 2"),
        ("t.csv", "id,prompt\n1,a\n2,\"b\n3,c\n", "t.csv:3: a quote opens here"),
        ("t.csv", "at_s,prompt\n,a\n2,b", "t.csv:2: at_s: expected a time"),
        ("t.csv", "prompt,Prompt\na,b", "t.csv:1: two columns"),
        ("t.csv", "\nname,age\nAda,36", "t.csv:2: expected a header"),
        ("t", "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03,5,", "t:2: GeneratedTokens"),
        ("t", "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-02-30 18:17:03,5,1", "t:2: TIMESTAMP"),
        ("w.json", &TENSORRT.replace("0.1", "-1"), "w.json:3: delay: expected a pause"),
        ("w.json", &TENSORRT.replace("0.1", "?"), "w.json:3: this is not valid JSON"),
    ] {
        assert_contains(&try_file(name, text, Spec::default()).err().unwrap(), &[said]);
    }
}

#[test]
fn what_is_not_a_workload_is_named() {
    for (bytes, said) in [
        (&b""[..], "no requests"),
        (b"[]", "no requests"),
        (b"PK\x03\x04rest", "spreadsheet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (&[0; 100], "binary"),
        (b"PAR1 and no more", "Parquet"),
    ] {
        assert_contains(&try_file("w.json", bytes, Spec::default()).err().unwrap(), &["w.json: ", said]);
    }
}

#[test]
fn damaged_text_is_refused_and_not_repaired() {
    for (bytes, said) in [
        (&b"caf\xc3\xa9\ncaf\xe9\n"[..], "p.txt:2: this is not valid UTF-8"),
        (b"\xff\xfea\0b", "UTF-16 is damaged or cut short"),
        (b"\xff\xfea\0\0\xd8b\0", "UTF-16 is damaged or cut short"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"[\0\0\0]\0\0\0", "binary data"),
    ] {
        assert_contains(&try_file("p.txt", bytes, Spec::default()).err().unwrap(), &[said]);
    }
}

#[test]
fn damage_that_trips_the_parquet_decoder_is_a_bad_file() {
    let clean = flat_parquet([3, 4]);
    // A dictionary page's header starts with these two bytes, and the edit makes it an index page.
    let errors = (1..clean.len()).filter(|&at| clean[at - 1..=at] == [0x15, 4]).filter_map(|at| {
        try_file("d", [&clean[..at], &[2], &clean[at + 1..]].concat(), Spec::default()).err()
    });
    assert_contains(&errors.collect::<String>(), &["d: this Parquet file cannot be read: it is damaged"]);
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_planned(
        sample in 0..5_usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0x20..0x40_u8]), 1..4),
    ) {
        let mut bytes: Vec<u8> = match sample {
            0 => TENSORRT.into(),
            1 => "TIMESTAMP;ContextTokens;GeneratedTokens\n16 Nov 2023 6:17:03,97 pm +01:00;4.808;10\n1/2/24 0:00;3;8".into(),
            2 => r#"{"timestamp":1e9,"input_length":900,"output_length":2,"hash_ids":[0,1],"block_tokens":[500,9]}"#.into(),
            3 => r#"{"at_ms":"1,5","turns":[{"messages":[{"role":"user","content":"é世"}]},{"input_tokens":50}]}"#.into(),
            _ => flat_parquet([3, 4]),
        };
        for (index, byte) in edits {
            let index = index.index(bytes.len());
            bytes[index] = byte;
        }
        match try_file("w", bytes, Spec { too_long: Some(TooLong::Clip), ..Spec::default() }) {
            Err(error) => prop_assert!(error.starts_with("w:"), "{error}"),
            Ok(workload) => {
                let context = Some(ContextLimits { tokens: 20, template_tokens: 3, prompt_tokens: None });
                let turns = requests(&workload, StageSettings { context, ..closed_loop(5) });
                prop_assert!(turns.len() == 5 && turns.iter().all(|turn| turn.input_tokens <= Some(17)));
            }
        }
    }
}
