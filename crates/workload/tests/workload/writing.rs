//! Written files read back as the workload that they were made from, and descriptions match arithmetic.

use record::{ArrivalProcess, Nanos};
use serde_json::{Value, json};
use session::{Graph, Session, Step};
use tokometer_workload::{Class, OutputFormat, PromptForm, Spec, Workload};

use crate::support::*;

fn adapters() -> Spec {
    Spec { adapters: vec!["a".into(), "b".into()], ..Spec::default() }
}

/// A mix that uses every feature that a written file must keep.
fn full_mix() -> Workload {
    let chat = Spec {
        turns: turns("1..3"),
        think_time: Some((Nanos(1), Nanos(2_000_000_000))),
        prefix_tokens: vec![12],
        prefix_groups: Some(2),
        cancel_share: 0.3,
        adapters: adapters().adapters,
        ..sized("5..60", "2..9")
    };
    let class = |name: &str, spec| Class { name: Some(name.into()), weight: 1.0, spec };
    Workload::open(vec![class("chat", chat), class("plain", sized("40", "3"))]).unwrap()
}

#[test]
fn lengths_round_trip_to_the_same_requests() {
    let settings = at_rate(3.0, ArrivalProcess::Poisson, 60);
    let text = written(&full_mix(), &settings, OutputFormat::Jsonl, Some(PromptForm::Lengths));
    let again = file("w", &text);
    assert_eq!(sessions(&again), as_saved(&full_mix(), settings));
    assert_eq!(written(&again, &one_pass(&again), OutputFormat::Jsonl, None), text);
}

#[test]
fn text_and_images_round_trip_to_the_same_requests() {
    let with_images = open(Spec { images: 2, image_size: Some("8x8".parse().unwrap()), ..sized("9", "2") });
    // A file of text does not record which prefixes were shared on purpose.
    let sent = |session: Session| {
        let steps = session.steps.iter().map(|step| Step { shared_tokens: None, ..step.clone() });
        Session { steps: Graph::chain(steps), ..session }
    };
    for workload in [full_mix(), with_images] {
        let settings = at_rate(3.0, ArrivalProcess::Poisson, 30);
        let again =
            sessions(&file("w", written(&workload, &settings, OutputFormat::Jsonl, Some(PromptForm::Text))));
        assert_eq!(
            again.into_iter().map(sent).collect::<Vec<_>>(),
            as_saved(&workload, settings).into_iter().map(sent).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_traces_blocks_survive_conversion_also_behind_a_prefix() {
    let trace = "{\"timestamp\":0,\"input_length\":700,\"output_length\":2,\"hash_ids\":[4,9]}\n\
                 {\"timestamp\":8,\"input_length\":1300,\"output_length\":3,\"hash_ids\":[4,5]}";
    for prefix_tokens in [0, 30] {
        let workload =
            try_file("t", trace, Spec { prefix_tokens: vec![prefix_tokens], ..Spec::default() }).unwrap();
        assert_eq!(
            sessions(&file("w", written(&workload, &one_pass(&workload), OutputFormat::Jsonl, None))),
            sessions(&workload)
        );
    }
}

#[test]
fn tensorrts_json_has_its_keys_and_round_trips() {
    let workload = open(Spec { adapters: adapters().adapters, ..sized("4..9", "2..6") });
    let settings = with_tokenizer(test_tokenizer(|_| false), at_rate(4.0, ArrivalProcess::Poisson, 20));
    let text = written(&workload, &settings, OutputFormat::TrtllmJson, None);
    let document: Value = serde_json::from_str(&text).unwrap();
    assert!(document["samples"][1].as_object().unwrap().keys().eq([
        "input_ids",
        "output_len",
        "delay",
        "task_id"
    ]));
    assert_contains(
        document["metadata"]["workload_name"].as_str().unwrap(),
        &["__num_requests:20__", "max_input_len:9"],
    );

    let again = try_file("w", &text, adapters()).unwrap();
    let plan = |it: Session| (it.due, it.adapter, it.steps[0].input_tokens, it.steps[0].output_tokens);
    assert!(sessions(&again).into_iter().map(plan).eq(workload.stream(settings).map(plan)));
    let twice: Value =
        serde_json::from_str(&written(&again, &one_pass(&again), OutputFormat::TrtllmJson, None)).unwrap();
    assert_eq!(twice["samples"], document["samples"]);
}

#[test]
fn tensorrts_delays_are_constant_or_none_as_asked() {
    for (settings, delay) in [(at_rate(4.0, ArrivalProcess::Constant, 3), 0.25), (closed_loop(3), 0.0)] {
        let text = written(
            &open(sized("2", "2")),
            &with_tokenizer(test_tokenizer(|_| false), settings),
            OutputFormat::TrtllmJson,
            None,
        );
        let document: Value = serde_json::from_str(&text).unwrap();
        assert!(
            document["samples"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["delay"] == delay && it["task_id"] == -1)
        );
    }
}

#[test]
fn trtllm_bench_numbers_its_rows_round_trips_and_names_what_it_drops() {
    let source = file("w", TENSORRT);
    let mut bytes = Vec::new();
    let notices = source.write(&one_pass(&source), OutputFormat::TrtllmBench, None, &mut bytes).unwrap();
    assert_contains(&notices.concat(), &["times", "adapters"]);
    let text = String::from_utf8(bytes).unwrap();
    assert_eq!(
        text.lines().last().unwrap(),
        json!({"task_id": 2, "input_ids": [8], "output_tokens": 5}).to_string()
    );
    let again = file("w", &text);
    assert_eq!(written(&again, &one_pass(&again), OutputFormat::TrtllmBench, None), text);
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let refusal = |workload: Workload| {
        workload.write(&closed_loop(2), OutputFormat::TrtllmJson, None, &mut Vec::new()).unwrap_err()
    };
    assert_contains(&refusal(open(sized("5", "5"))).to_string(), &["--tokenizer"]);
    assert_contains(&refusal(full_mix()).to_string(), &["turns"]);
}

#[test]
fn a_description_has_the_files_figures() {
    let rows: String = (0..8).map(|row| format!("{},{},1\n", row * row, 10 << row)).collect();
    let workload = file("t.csv", format!("at_s,input_tokens,output_tokens\n{rows}"));
    let profile = workload.profile(&one_pass(&workload)).unwrap();
    let input = profile.input_tokens.unwrap();
    assert_eq!((input.total, input.min, input.p50, input.max), (2550, 10, 120.0, 1280));
    assert!(input.histogram.len() == 8 && input.histogram.iter().all(|bin| bin.count == 1));
    // Five rows start in the first 24.5 s, and three in the second.
    assert_near(profile.rate_over_time[0], 5.0 / 24.5, 0.0);
    assert_near(profile.rate_over_time[1], 3.0 / 24.5, 0.0);
}

#[test]
fn the_best_hit_rate_is_found_in_the_users_own_prompts() {
    let ids = |tail: u32| json!({ "input_ids": (0..32).chain(tail..tail + 32).collect::<Vec<_>>() });
    let text = |tail: &str| json!({ "prompt": "x".repeat(576) + &tail.repeat(576) });
    for rows in [[ids(100), ids(200)], [text("a"), text("b")]] {
        let workload = file("w", json!(rows).to_string());
        assert_near(workload.profile(&one_pass(&workload)).unwrap().prefix_hit_rate, 0.25, 0.0);
    }
}
