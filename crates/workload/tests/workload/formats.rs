//! Each format, found from its content alone.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder, StructBuilder};
use arrow_schema::{DataType, Field};
use session::{Image, Payload, Role};
use tokometer_workload::{Source, Spec, Turns, Workload};

use crate::support::*;

/// Opens `content` from a file with no extension, and checks that it was recognised as `format`.
#[track_caller]
fn read_as(format: &str, content: &str) -> Workload {
    let workload = file("data", content);
    assert_contains(&workload.description(), &[&format!("({format},")]);
    workload
}

/// Each turn as `role:text|role:text`.
fn transcript(workload: &Workload) -> Vec<String> {
    let line = |turn| {
        messages(turn).iter().map(|it| format!("{}:{}", it.role, it.text)).collect::<Vec<_>>().join("|")
    };
    requests(workload, one_pass(workload)).iter().map(line).collect()
}

#[test]
fn a_tensorrt_delay_follows_its_request() {
    let workload = read_as("trtllm-json", TENSORRT);
    assert_eq!(outline(&workload), [(0.0, 2, 3), (600.0, 1, 4), (700.0, 1, 5)]);
    assert_eq!(sessions(&workload)[0].steps[0].payload, Payload::TokenIds(vec![5, 6]));
    assert!(
        workload.has_ids()
            && !file("w", r#"{"samples": [{"input_ids": [1], "output_len": 1, "delay": 0}]}"#).has_times()
    );
}

#[test]
fn a_task_id_picks_an_adapter_only_in_tensorrts_json() {
    let with = |names: &[&str]| Spec {
        adapters: names.iter().map(|name| name.to_string()).collect(),
        ..Spec::default()
    };
    let picked = |content| {
        sessions(&try_file("w", content, with(&["a", "b"])).unwrap()).into_iter().map(|it| it.adapter)
    };
    assert!(picked(TENSORRT).eq([Some("b".into()), None, Some("a".into())]));
    assert_contains(&try_file("w", TENSORRT, with(&["a"])).err().unwrap(), &["w:2: task_id", "-1 to 0"]);
    assert_contains(&file("w", TENSORRT).notices()[0], &["--adapters"]);

    let bench = r#"{"task_id": 7, "logits": [1, 2], "output_tokens": 3}"#;
    assert_eq!(outline(&read_as("trtllm-bench", bench)), [(-1.0, 2, 3)]);
    assert!(picked(bench).eq([Some("a".into())]));
}

#[test]
fn traces_have_their_own_units_of_time() {
    let mooncake = "{\"timestamp\":500,\"input_length\":9,\"output_length\":2,\"hash_ids\":[0]}\n\
                    {\"timestamp\":750,\"input_length\":8,\"output_length\":1,\"hash_ids\":[1]}";
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:59.9000000,9,2\r\n2023-11-17 00:00:00.1500000,8,1";
    let burst = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n\
                 70.5,s,3,GPT-4,9,2,11,Session log\n70.6,,1,GPT-4,5,0,5,API log\n70.75,s,2,GPT-4,8,1,9,API log\n";
    let unix = "time,prompt_tokens,completion_tokens\n1700000000000000,9,2\n1700000000250000,8,1";
    for (format, content) in [("mooncake", mooncake), ("azure", azure), ("burstgpt", burst), ("csv", unix)] {
        assert_eq!(outline(&read_as(format, content)), [(0.0, 9, 2), (250.0, 8, 1)], "{format}");
    }
    assert_contains(&file("b", burst).notices()[0], &["failed requests", "line 3"]);
}

#[test]
fn rows_of_one_session_are_one_conversation() {
    let workload = read_as(
        "mooncake",
        r#"{"session_id": "a", "timestamp": 0, "text_input": "One", "output_length": 1}
        {"session_id": "b", "timestamp": 5, "text_input": "Other", "output_length": 1}
        {"session_id": "a", "delay": 1500, "text_input": "Two", "output_length": 1}"#,
    );
    assert_eq!(transcript(&workload), ["user:One", "user:Two", "user:Other"]);
    assert_eq!(sessions(&workload)[0].steps[1].pause.ms(), 1500.0);
}

#[test]
fn a_stored_conversation_gives_its_first_turn_or_as_many_as_asked() {
    let sharegpt = r#"[{"id": "a", "conversations": [{"from": "gpt", "value": "Hello!"}, {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "One?"}, {"from": "gpt", "value": "Nine byte"},
        {"from": "human", "value": "Two?"}, {"from": "gpt", "value": "x"}]}, {"id": "b", "conversations": []}]"#;
    let benchmarker =
        sharegpt.replace("from", "role").replace("value", "content").replace("gpt", "assistant");
    for (format, content) in [("sharegpt", sharegpt), ("inference-benchmarker", &benchmarker)] {
        let workload = read_as(format, content);
        assert_eq!(transcript(&workload), ["system:Be brief.|user:One?"]);
        assert_eq!(outline(&workload)[0].2, 2, "the stored answer sets the length");
        assert_contains(&workload.notices()[0], &["left out", "line 3"]);
        for turns in [turns("5"), Some(Turns::All)] {
            let workload = try_file("c", content, Spec { turns, ..Spec::default() }).unwrap();
            assert_eq!(transcript(&workload), ["system:Be brief.|user:One?", "user:Two?"]);
        }
    }
}

#[test]
fn a_logged_request_is_sent_with_all_of_its_messages() {
    let list = r#"[{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}, {"role": "user", "content": [{"type": "text", "text": "C"}]}]"#;
    let request = format!(r#"{{"messages": {list}, "max_tokens": 9}}"#);
    assert_eq!(outline(&read_as("openai-messages", &request))[0].2, 9);
    for content in [format!(r#"{{"custom_id": "1", "body": {request}}}"#), request, list.into()] {
        assert_eq!(transcript(&file("w", content)), ["user:A|assistant:B|user:C"]);
    }
}

#[test]
fn any_table_with_a_prompt_column_is_read() {
    for (format, content) in [
        ("text", "[INST] Hi, you\n\nquestion\n"),
        ("csv", "prompt\n[INST] Hi, you\nquestion"),
        ("csv", "id\tQuestion\n1\t[INST] Hi, you\n2\tquestion"),
        ("json", r#"["[INST] Hi, you", "question"]"#),
        ("json", r#"{"data": [{"text": "[INST] Hi, you"}, {"text": "question"}]}"#),
        ("jsonl", r#"{"turns": ["[INST] Hi, you", "question"]}"#),
    ] {
        assert_eq!(
            transcript(&read_as(format, content)),
            ["user:[INST] Hi, you", "user:question"],
            "{content}"
        );
    }
    let alpaca = r#"{"system": "S", "instruction": "Add", "input": "1 1", "output": "2"}"#;
    assert_eq!(transcript(&file("w", alpaca)), ["system:S|user:Add\n\n1 1"]);
}

#[test]
fn prose_that_opens_like_a_header_is_still_prose() {
    let lines = ["Question, if I may: why?", "Time, what is it?"];
    assert_eq!(texts(&file("p.txt", lines.join("\n")), closed_loop(2)), lines);
}

#[test]
fn gzip_is_decompressed_even_with_several_members() {
    let member = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let both = [member("{\"prompt\": \"a\"}\n"), member("{\"prompt\": \"b\"}\n")].concat();
    assert_eq!(transcript(&file("w", &both)), ["user:a", "user:b"]);
    assert_contains(
        &try_file("w", &both[..both.len() - 9], Spec::default()).err().unwrap(),
        &["cannot be read"],
    );
}

#[test]
fn parquet_gives_its_prompts_times_and_nested_messages() {
    assert_eq!(outline(&file("d", flat_parquet([3, 4]))), [(0.0, 1, 3), (0.5, 1, 4)]);
    assert_contains(
        &try_file("d", flat_parquet([3, -4]), Spec::default()).err().unwrap(),
        &["d:2: max_tokens"],
    );

    let fields = ["role", "content"].map(|name| Field::new(name, DataType::Utf8, false));
    let mut lists = ListBuilder::new(StructBuilder::from_fields(fields.to_vec(), 1));
    for (index, value) in ["user", "Hi"].into_iter().enumerate() {
        lists.values().field_builder::<StringBuilder>(index).unwrap().append_value(value);
    }
    lists.values().append(true);
    lists.append(true);
    assert_eq!(transcript(&file("d", parquet(vec![("messages", Arc::new(lists.finish()))]))), ["user:Hi"]);
}

#[test]
fn images_come_from_beside_the_file_and_must_be_images() {
    let folder = tempfile::tempdir().unwrap();
    let with = |image: &str| {
        let path = folder.path().join("w.jsonl");
        std::fs::write(
            &path,
            format!(r#"{{"prompt": "See", "media_paths": ["{image}", "https://example.invalid/b.png"]}}"#),
        )
        .unwrap();
        Workload::open(vec![Spec { source: Source::File(path), ..Spec::default() }.into()])
    };
    std::fs::write(folder.path().join("a.bin"), b"GIF89a").unwrap();
    let workload = with("a.bin").unwrap();
    let turns = requests(&workload, one_pass(&workload));
    let inline = Image::Inline { media_type: "image/gif".into(), base64: "R0lGODlh".into() };
    assert_eq!(messages(&turns[0])[0].images, [inline, Image::Url("https://example.invalid/b.png".into())]);
    assert!(workload.has_images() && messages(&turns[0])[0].role == Role::User);
    assert_contains(&with("w.jsonl").err().unwrap().to_string(), &["w.jsonl:1: media_paths", "not a PNG"]);
    assert_contains(&with("gone.png").err().unwrap().to_string(), &["gone.png", "cannot be read"]);
}
