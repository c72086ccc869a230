//! Other tools' results as a side of `compare`.

use serde_json::{Value, json};

use super::fake_run::{FakeRun, assert_near};
use crate::support::Scratch;

const COUNT: usize = 60;

/// Request `index` of every tool here is sent at `index` seconds, and has 11 tokens that come 10 ms apart.
fn ttft_ms(index: usize) -> f64 {
    100.0 + (index * 7 % 5) as f64
}

fn each(value: impl Fn(usize) -> Value) -> Value {
    (0..COUNT).map(value).collect()
}

fn joined(parts: [Value; 2]) -> String {
    Value::Object(parts.iter().flat_map(|part| part.as_object().unwrap().clone()).collect()).to_string()
}

/// Writes the same requests as each tool would, and returns what to give `compare`.
fn write_results(scratch: &Scratch) -> [&'static str; 5] {
    let lists = json!({
        "completed": COUNT, "duration": 59.203, "request_throughput": 1.0, "max_concurrency": 2,
        "input_lens": each(|_| json!(64)), "output_lens": each(|_| json!(11)), "errors": each(|_| json!("")),
        "ttfts": each(|index| json!(ttft_ms(index) / 1e3)), "itls": each(|_| json!(vec![0.01; 10])),
    });
    scratch.write(
        "vllm.json",
        joined([
            lists.clone(),
            json!({"num_prompts": COUNT, "start_times": each(|index| json!(5000 + index))}),
        ]),
    );
    scratch.write(
        "sglang.jsonl",
        joined([lists, json!({"mean_e2e_latency_ms": 202.0})]).replacen(
            '{',
            r#"{"request_rate": Infinity, "#,
            1,
        ),
    );

    // GuideLLM's own TPOT holds the wait for the first token, and its latency runs to the end of the stream.
    let request = |index| {
        json!({"request_start_time": 1.7e9 + index as f64, "time_to_first_token_ms": ttft_ms(index), "request_latency": 0.9,
               "inter_token_latency_ms": 10.0, "time_per_output_token_ms": 18.4, "prompt_tokens": 64, "output_tokens": 11})
    };
    let benchmark = json!({
        "type_": "generative_benchmark", "config": {"strategy": {"streams": 2}}, "requests": {"successful": each(request)},
        "metrics": {"request_totals": {"successful": COUNT, "errored": 0}},
    });
    scratch.write("guidellm.json", json!({"benchmarks": [benchmark]}).to_string());

    let summary = json!({"request_count": {"unit": "requests", "avg": COUNT}, "input_config": {"loadgen": {"concurrency": 2}}});
    scratch.write("profile_export_aiperf.json", summary.to_string());
    let line = |index| {
        let ms = |value| json!({"value": value, "unit": "ms"});
        let metrics = json!({"time_to_first_token": ms(ttft_ms(index)), "request_latency": ms(ttft_ms(index) + 100.0),
                             "input_sequence_length": {"value": 64}, "output_sequence_length": {"value": 11}});
        format!("{}\n", json!({"metadata": {"request_start_ns": index * 1_000_000_000}, "metrics": metrics}))
    };
    scratch.write("profile_export.jsonl", (0..COUNT).map(line).collect::<String>());

    // An earlier stage of one slow request is in the same list.
    let record = |start: f64, ttft_s: f64| {
        let reply = json!({"output_tokens": 11, "chunk_times": [start + ttft_s, start + ttft_s + 0.1]});
        json!({"start_time": start, "end_time": start + 0.5, "error": null,
               "info": {"request_metrics": {"text": {"input_tokens": 64}}, "response_metrics": reply}})
    };
    let records = [record(0.25, 0.3)]
        .into_iter()
        .chain((0..COUNT).map(|it| record(10.0 + it as f64, ttft_ms(it) / 1e3)));
    scratch.write("per_request_lifecycle_metrics.json", records.collect::<Value>().to_string());
    let stage = json!({"benchmark_time_seconds": 59.5, "load_summary": {"concurrency": 2, "requested_rate": 60},
                       "successes": {"count": COUNT}, "failures": {"count": 0}});
    scratch.write("stage_1_lifecycle_metrics.json", stage.to_string());
    ["vllm.json", "sglang.jsonl", "guidellm.json", "profile_export.jsonl", "stage_1_lifecycle_metrics.json"]
}

fn save_ours(scratch: &Scratch, name: &str, slower_ms: i64) {
    let add =
        |run: FakeRun, index| run.reply(index as u64, 1000 * index as i64, ttft_ms(index) as i64 + slower_ms);
    (0..COUNT).fold(FakeRun::new(name), add).save(scratch, name);
}

#[test]
fn the_same_requests_give_the_same_figures_whichever_tool_recorded_them() {
    let scratch = Scratch::new();
    save_ours(&scratch, "same", 0);
    save_ours(&scratch, "slower", 30);
    for baseline in write_results(&scratch) {
        let output = scratch
            .call(&format!("compare {baseline} same --format json"))
            .exits(0)
            .says("Tokometer's definitions");
        let comparison: Value = serde_json::from_str(&output.stdout).unwrap();
        let changes = comparison["stages"][0]["changes"].as_array().unwrap();
        assert_eq!(comparison["stages"][0]["label"], "concurrency 2");
        assert_eq!(changes.iter().filter(|change| change["gated"] == true).count(), 5, "{baseline}");
        changes.iter().for_each(|change| assert_near(&change["change"], 0.0));
        assert!(!output.stdout.contains(" differ") && !output.stdout.contains("itl_ms"), "{}", output.stdout);
        scratch.call(&format!("compare {baseline} slower")).exits(1).says("TTFT p50");
    }
}

#[test]
fn a_result_without_all_of_its_requests_or_with_other_lengths_is_pointed_out() {
    let scratch = Scratch::new();
    save_ours(&scratch, "ours", 0);
    write_results(&scratch);
    let mut result = scratch.json("vllm.json");
    result["input_lens"] = each(|_| json!(640));
    scratch.write("longer.json", result.to_string());
    scratch.call("compare longer.json ours").says("640 tokens");
    result["ttfts"].as_array_mut().unwrap().truncate(10);
    scratch.write("partial.json", result.to_string());
    scratch.call("compare partial.json ours").exits(2).says("--save-detailed");
}

#[test]
fn aiperfs_warm_up_is_no_result() {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.path("a/phases/warmup")).unwrap();
    for (folder, count) in [("a", 60), ("a/phases/warmup", 1)] {
        let summary = json!({"request_count": {"unit": "requests", "avg": count}});
        scratch.write(&format!("{folder}/profile_export_aiperf.json"), summary.to_string());
    }
    let summary: Value =
        serde_json::from_str(&scratch.call("report a --format json").exits(0).stdout).unwrap();
    assert_eq!(summary["stages"][0]["requests"]["ok"], 60);
}
