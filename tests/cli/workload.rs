//! The `workload` command, and workloads run against the simulator.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stub::IdlePort;

use crate::support::{Scratch, number, warnings};

/// A Mooncake trace. Each hash id stands for 512 tokens, so half of the input repeats an earlier prefix.
const TRACE: &str = r#"{"timestamp": 0, "input_length": 1024, "output_length": 5, "hash_ids": [0, 1]}
{"timestamp": 2000, "input_length": 1200, "output_length": 6, "hash_ids": [0, 1, 2]}
{"timestamp": 4000, "input_length": 848, "output_length": 7, "hash_ids": [0, 3]}
"#;

/// A TensorRT-LLM data set. `task_id` picks a LoRA adapter, and -1 is the base model.
const TENSORRT: &str = r#"{"samples": [{"input_ids": [100, 7, 9], "output_len": 3, "task_id": 1},
    {"input_ids": [101, 7], "output_len": 4, "task_id": -1}]}"#;

/// Runs `flags` against a simulator that answers at once, and returns the stage. The run's folder is `runN`, where N
/// counts the files that `scratch` held before.
fn run(scratch: &Scratch, sim_flags: &str, flags: &str) -> Value {
    let sim = scratch.sim(&format!("--instant {sim_flags}"));
    let folder = format!("run{}", scratch.path("").read_dir().unwrap().count());
    scratch.call(&format!("run {} --out {folder} {flags}", sim.url)).exits(0);
    scratch.stage(&folder)
}

#[test]
fn a_file_is_described_for_people_and_for_programs() {
    let scratch = Scratch::new();
    scratch.write("t.jsonl", TRACE);
    scratch.call("workload t.jsonl").exits(0).says("mooncake").says("50.0% at best").says("3072 in all");
    let profile: Value =
        serde_json::from_str(&scratch.call("workload t.jsonl --speed 2 --json").exits(0).stdout).unwrap();
    assert_eq!(
        [&profile["requests"], &profile["span_s"], &profile["output_tokens"]["total"]],
        [&json!(3), &json!(2.0), &json!(18)]
    );
}

#[test]
fn one_seed_writes_one_file_which_reads_back_also_compressed() {
    let scratch = Scratch::new();
    let flags = "workload --preset chat --requests 20 --rate 1..5";
    let text =
        scratch.call(&format!("{flags} --out -")).exits(0).says("--preset chat stands for --input").stdout;
    scratch.call(&format!("{flags} --out sub/w.jsonl.gz")).exits(0).says("Wrote 20 requests");
    assert!(std::fs::read(scratch.path("sub/w.jsonl.gz")).unwrap().starts_with(b"\x1f\x8b"));
    assert_ne!(scratch.call(&format!("{flags} --seed 1 --out -")).stdout, text);

    scratch.write("w.jsonl", text);
    let converted = |name| scratch.call(&format!("workload {name} --out -")).exits(0).stdout;
    assert_eq!(converted("sub/w.jsonl.gz"), converted("w.jsonl"));
}

#[test]
fn a_file_is_replaced_only_when_asked_and_never_by_a_failed_write() {
    let scratch = Scratch::new();
    scratch.write("w.json", "mine");
    scratch.call("workload --requests 2 --out w.json --format jsonl").exits(2).says("--force");
    scratch.call("workload --requests 2 --out w.json --force").exits(2).says("--tokenizer");
    assert_eq!((scratch.read("w.json").as_str(), scratch.path("").read_dir().unwrap().count()), ("mine", 1));
    scratch.call("workload --requests 2 --out w.json --format jsonl --force").exits(0);
    assert_eq!(scratch.read("w.json").lines().count(), 2);
}

#[test]
fn flags_that_make_no_workload_are_explained() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("", "--requests"),
        ("missing.csv", "missing.csv: the file cannot be read"),
        ("--requests 1 --input-tokens -5", "from 1 to"),
        ("--requests 1 --input-tokens 5,6", "not a list"),
        ("--requests 1 --speed 2", "--speed needs --workload"),
        ("--requests 1 --prefix-groups 2", "--prefix-groups needs --prefix-tokens"),
        ("--requests 1 --preset chats", "chat"),
        ("--requests 1 --out w.csv", ".jsonl"),
        ("--duration 1m", "--rate"),
    ] {
        scratch.call(&format!("workload {flags}")).exits(2).says(message);
    }
}

#[test]
fn a_bad_row_is_named_before_the_server_is_contacted() {
    let (scratch, port) = (Scratch::new(), IdlePort::open());
    scratch.write("t.jsonl", TRACE.replace("\"output_length\": 7", "\"output_length\": -7"));
    let line = format!("run {} --workload t.jsonl", port.address);
    scratch.call(&line).exits(2).says("t.jsonl:3: output_length");
    assert!(!port.was_contacted());
}

#[test]
fn a_trace_replays_with_its_totals_and_its_planned_hits() {
    let scratch = Scratch::new();
    scratch.write("t.jsonl", TRACE);
    let stage = run(&scratch, "", "--workload t.jsonl --speed 8 --max-in-flight 1 --warmup 2");
    // The simulator's chat template adds five tokens to a prompt.
    assert_eq!(
        [&stage["requests"]["ok"], &stage["total_input_tokens"], &stage["total_output_tokens"]],
        [3, 3072 + 3 * 5, 18]
    );
    assert_eq!(stage["prefix_hit_rate"]["planned"], 0.5);
    assert_eq!(stage["prefix_hit_rate"]["reported"], 1536.0 / (3072.0 + 15.0));
    let due: Vec<_> = scratch.requests("run1").iter().map(|exchange| exchange.request.due).collect();
    assert_eq!([due[1] - due[0], due[2] - due[0]].map(|after| after.ms()), [2000.0 / 8.0, 4000.0 / 8.0]);

    assert_eq!(run(&scratch, "", "--workload t.jsonl --concurrency 1 --cold")["cached_tokens"]["max"], 0.0);
}

#[test]
fn only_a_planned_prefix_is_found_in_the_cache() {
    let (scratch, flags) =
        (Scratch::new(), "--concurrency 1 --requests 10 --input-tokens 64 --output-tokens 2");
    assert_eq!(run(&scratch, "", flags)["cached_tokens"]["max"], 0.0);
    let stage = run(&scratch, "", &format!("{flags} --prefix-tokens 160 --prefix-groups 2"));
    assert_eq!(stage["cached_tokens"]["mean"], 160.0 * 0.8);
    assert!(!warnings(&stage).contains(&"unplanned_cache_hits"));
}

#[test]
fn each_turn_carries_the_prompts_and_answers_before_it() {
    let flags =
        "--turns 3 --think-time 10ms --concurrency 2 --requests 6 --input-tokens 40 --output-tokens 10";
    let stage = run(&Scratch::new(), "", flags);
    let inputs: Vec<_> = stage["by_turn"]
        .as_array()
        .unwrap()
        .iter()
        .map(|turn| number(&turn["input_tokens"]["mean"]))
        .collect();
    // The simulator's template adds three tokens for each message, and two for the reply.
    let (first, each_further) = (40.0 + 3.0 + 2.0, (10.0 + 3.0) + (40.0 + 3.0));
    assert_eq!(inputs, [first, first + each_further, first + 2.0 * each_further]);
}

#[test]
fn rows_beyond_the_context_stop_the_run_until_the_user_chooses() {
    let scratch = Scratch::new();
    scratch.write("t.jsonl", TRACE);
    let sim = scratch.sim("--instant --context 1100");
    let flags = "--workload t.jsonl --concurrency 1";
    scratch.call(&format!("run {} {flags}", sim.url)).exits(2).says("1 of 3 rows").says("t.jsonl:2");
    assert_eq!(
        run(&scratch, "--context 1100", &format!("{flags} --too-long skip"))["requests"]["planned"],
        2
    );
    let clipped = run(&scratch, "--context 1100", &format!("{flags} --too-long clip"));
    assert_eq!(
        [number(&clipped["requests"]["ok"]), number(&clipped["input_tokens"]["max"])],
        [3.0, 1100.0 - 6.0]
    );
}

#[test]
fn ids_go_as_ids_to_their_adapter_or_as_text_with_a_notice() {
    let scratch = Scratch::new();
    scratch.write("w.json", TENSORRT);
    let sim = scratch.sim("--instant --model base,a,b --log log");
    let line = format!("run {} --workload w.json --model base --adapters a,b", sim.url);
    scratch.call(&format!("{line} --out ids")).exits(0);
    assert_eq!(
        [&scratch.stage("ids")["api"], &scratch.stage("ids")["total_input_tokens"]],
        [&json!("completions"), &json!(5)]
    );
    scratch.call(&format!("{line} --api chat --out text")).exits(0).says("sent as text");

    sim.stop();
    let log = scratch.json_lines("log");
    let models: BTreeSet<_> = log.iter().map(|request| request["model"].as_str().unwrap()).collect();
    assert_eq!(models, ["b", "base"].into());
}

#[test]
fn planned_cancels_are_counted_as_such() {
    let flags =
        "--cancel 100% --cancel-after 2 --concurrency 2 --requests 4 --input-tokens 8 --output-tokens 500";
    let scratch = Scratch::new();
    let sim = scratch.sim("--instant --itl 5ms");
    scratch.call(&format!("run {} --out run {flags}", sim.url));
    assert_eq!(scratch.stage("run")["requests"], json!({"planned": 4, "ok": 0, "failed": 0, "cancelled": 4}));
}

#[test]
fn images_and_batches_reach_the_server() {
    let (scratch, flags) = (Scratch::new(), "--concurrency 1 --requests 2 --input-tokens 10");
    let plain = run(&scratch, "", &format!("{flags} --output-tokens 2"));
    let with_images = run(&scratch, "", &format!("{flags} --output-tokens 2 --image-size 32x32"));
    // The simulator counts 576 tokens for an image.
    assert_eq!(
        number(&with_images["total_input_tokens"]) - number(&plain["total_input_tokens"]),
        2.0 * 576.0
    );
    assert_eq!(run(&scratch, "", &format!("{flags} --batch-size 3"))["total_input_tokens"], 2 * 3 * 10);
}
