//! Files as people and their programs save them.

use tokometer_workload::Spec;

use crate::support::*;

const CLEAN: &str = "at_s,input_tokens,output_tokens\n0.5,1200,20\n2,7000,5\n";

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        format!("Monday, all day\n\n{CLEAN},,\n\n"),
        format!("```csv\n{CLEAN}```\n"),
        "sep=;\n At (s) ;INPUT TOKENS;Output-Tokens;\n0,5;1.200;20,0;\n;;;\n2;7.000;5;".into(),
        "at_s;input_tokens;output_tokens\n2;7 000;5\n0,500;1\u{a0}200;20".into(),
        "x,output_tokens,input_tokens,at_s\n,20,\"1,200\",\"0,5\"\nx,output_tokens,input_tokens,at_s\n,5.0,7e3,2".into(),
    ];
    let encoded = [utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes), utf16(CLEAN, u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(
            outline(&file("t.csv", &bytes)),
            [(0.0, 1200, 20), (1500.0, 7000, 5)],
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn json_reads_the_same_however_it_was_saved() {
    for text in [
        "\u{feff}{\"at_ms\": 1, \"input_tokens\": 3}\r\n\r\n{\"at_ms\": 3, \"input_tokens\": 4}",
        "Monday\n{\"At_MS\": \"1\", \"inputTokens\": 3.0}\n# note\n{\"at_ms\": 3, \"input_tokens\": \"4\", \"prompt\": null}\n",
        "[\n  {\n    \"at_ms\": 3,\n    \"input_tokens\": 4\n  },\n  {\"at_ms\": 1, \"input_tokens\": 3}\n]",
    ] {
        assert_eq!(outline(&file("w.jsonl", text)), [(0.0, 3, 128), (2.0, 4, 128)], "{text}");
    }
}

#[test]
fn a_legacy_encoding_keeps_its_accents() {
    assert_eq!(texts(&file("p.txt", b"caf\xe9"), closed_loop(1)), ["café"]);
}

#[test]
fn a_legacy_encoding_is_found_however_late_its_first_accent_comes() {
    let workload = file("p.txt", ["x".repeat(2 << 20).as_bytes(), b"\ncaf\xe9"].concat());
    assert_eq!(texts(&workload, closed_loop(2))[1], "café");
    assert_contains(&workload.notices()[0], &["Windows-1252"]);
}

#[test]
fn a_replacement_character_in_valid_utf16_is_kept() {
    assert_eq!(texts(&file("p.txt", b"\xff\xfea\0\xfd\xff"), closed_loop(1)), ["a\u{fffd}"]);
}

fn with_times(times: &[&str]) -> Result<Vec<f64>, String> {
    let rows: String = times.iter().map(|time| format!("{time};1;1\n")).collect();
    let name = if times[0].contains(':') { "TIMESTAMP" } else { "at_s" };
    let workload =
        try_file("t.csv", format!("{name};ContextTokens;GeneratedTokens\n{rows}"), Spec::default())?;
    Ok(outline(&workload).iter().map(|row| row.0).collect())
}

#[test]
fn every_spelling_of_a_date_is_the_same_moment() {
    for later in [
        "2023-11-16T18:00:01.5Z",
        "2023-11-16 19:30:01.500+01:30",
        "2023-11-16 13:00:01.5 -0500",
        "2023/11/16 18:00:01,5 UTC",
        "16.11.2023 18:00:01.5",
        "16/11/23 18:00:01.5",
        "11/16/2023 6:00:01.5 PM",
        "16-Nov-2023 18:00:01.5",
        "Thu, 16 Nov 2023 18:00:01.5 GMT",
        "November 16th, 2023 at 6:00:01.5 p.m.",
    ] {
        assert_eq!(with_times(&["2023-11-16 18:00", later]), Ok(vec![0.0, 1500.0]), "{later}");
    }
}

#[test]
fn other_rows_resolve_an_ambiguous_value() {
    assert_eq!(with_times(&["12/01/2024 0:00", "13/01/2024 0:00"]), Ok(vec![0.0, 86_400_000.0]));
    assert_eq!(with_times(&["01/02/2024 0:00", "01/02/2024 0:01"]), Ok(vec![0.0, 60_000.0]));
    assert_eq!(with_times(&["1,500", "2,25"]), Ok(vec![0.0, 750.0]));
    assert_eq!(with_times(&["999.5", "1,000"]), Ok(vec![0.0, 500.0]));
    assert_eq!(with_times(&["999,5", "1.000"]), Ok(vec![0.0, 500.0]));
}

#[test]
fn what_stays_ambiguous_is_refused_with_its_cause() {
    assert_contains(
        &with_times(&["01/02/2024 0:00", "02/02/2024 0:00"]).unwrap_err(),
        &["t.csv:2", "day or the month"],
    );
    assert_contains(&with_times(&["1", "1,500"]).unwrap_err(), &["t.csv:3", "decimal comma"]);
    assert_contains(&with_times(&["17:04.0"]).unwrap_err(), &["t.csv:2", "spreadsheet"]);
    for (text, said) in [
        ("input_tokens;output_tokens\n7.000;5", "7 or 7000"),
        ("timestamp,prompt\n12.5,Hi", "no known unit"),
        ("input,output\n512,128", "input_tokens"),
    ] {
        assert_contains(&try_file("t.csv", text, Spec::default()).err().unwrap(), &["t.csv:2", said]);
    }
}

#[test]
fn space_inside_a_prompts_quotes_is_part_of_it() {
    let workload = file("w.csv", "id,prompt\n1,\"    return \"\"a\"\"\n\"\n2, padded \n");
    assert_eq!(texts(&workload, one_pass(&workload)), ["    return \"a\"\n", "padded"]);
}

#[test]
fn a_row_of_totals_is_left_out_with_a_notice() {
    for (text, said) in [
        ("prompt,max_tokens\na,10\nb,20\nTotal,30\n", "\"Total\" on line 4"),
        ("prompt,max_tokens\na,10\nb,20\n,\nTOTAL:,2\n,\n\n", "\"TOTAL:\" on line 5"),
        ("id,prompt,max_tokens\n1,a,10\n2,b,20\nGrand Total,,30", "line 4"),
        ("max_tokens;prompt\n10;a\n20;b\n30,0;Summe", "line 4"),
        ("at_s,input_tokens,output_tokens\n0,5,10\n1,5,20\nTotal,10,30", "line 4"),
        ("name,isl,osl\na,5,10\nb,5,20\nSubtotal,10,30\nTotal,10,30", "2 rows"),
        ("prompt,max_tokens\na,10\nTotal,10\nprompt,max_tokens\nb,20\nTotal,20", "2 rows"),
    ] {
        let workload = file("w.csv", text);
        assert_eq!(outline(&workload).iter().map(|row| row.2).collect::<Vec<_>>(), [10, 20], "{text}");
        assert_contains(&workload.notices().concat(), &[said, "total", "left out"]);
    }
}

#[test]
fn a_request_that_only_looks_like_a_total_stays() {
    for text in [
        "prompt,max_tokens\na,10\nb,20\nTotal,30\nc,5",
        "prompt\na\nb\nc\nTotal",
        "id,prompt,max_tokens\n1,a,10\n2,b,20\n3,c,5\n4,Total,7",
        "prompt,max_tokens\na,10\nb,20\nc,5\nTotal these numbers,35",
        "task,prompt,max_tokens\nqa,a,10\nqa,b,20\nqa,c,5\nsum,Shorten this,35",
        "task,isl,osl\nqa,5,10\nqa,5,20\ntotal,900,30\nsum,900,5",
    ] {
        let workload = file("w.csv", text);
        assert_eq!(workload.rows(), Some(4), "{text}");
        assert!(!workload.notices().concat().contains("left out"), "{text}");
    }
}
