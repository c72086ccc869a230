//! Other tools' results in their early layouts, unfinished ones, and those that only look like a known tool's.

use analysis::{StageSummary, WarningCode};
use record::Stop;
use serde_json::{Value, json};
use tokometer_store::collect::{self, Collected, Input, Tool};

/// The runs and the notices for a file with a line for each document. None may count as damaged.
fn read(documents: &[Value]) -> (Vec<Collected>, String) {
    let folder = tempfile::tempdir().unwrap();
    let lines: Vec<_> = documents.iter().map(Value::to_string).collect();
    std::fs::write(folder.path().join("r.json"), lines.join("\n")).unwrap();
    let found = collect::find(&[folder.path().into()]).unwrap();
    assert!(found.damaged.is_empty(), "{:?}", found.damaged);
    let figures = |input| if let Input::Figures(run) = input { Some(*run) } else { None };
    (found.inputs.into_iter().filter_map(figures).collect(), found.notices.join("\n"))
}

fn stage(document: Value) -> StageSummary {
    read(&[document]).0.remove(0).summary.stages.remove(0)
}

fn with(mut document: Value, changes: Value) -> Value {
    document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    document
}

fn early_guidellm(strategy: Value) -> Value {
    let distribution =
        |mean: f64| json!({"successful": {"mean": mean, "median": mean - 0.25, "percentiles": {}}});
    json!({"benchmarks": [{
        "type_": "generative_benchmark", "run_id": "r", "args": {"strategy": strategy}, "duration": 20.0,
        "worker": {"backend_model": "m"}, "extras": {"device": "L4"},
        "request_totals": {"successful": 30, "errored": 10, "incomplete": 2},
        "metrics": {
            "time_to_first_token_ms": distribution(41.0), "inter_token_latency_ms": distribution(9.0),
            "request_latency": distribution(0.75),
            "output_token_count": {"successful": {"total_sum": 1227.0000000000002}},
        },
    }]})
}

fn early_aiperf() -> Value {
    let figure = |unit: &str, value: f64| json!({"unit": unit, "avg": value});
    json!({
        "records": {
            "request_count": figure("requests", 60.0), "ttft": figure("ms", 130.0),
            "request_latency": figure("sec", 2.5), "benchmark_token_count": figure("tokens", 600.0),
        },
        "input_config": {"endpoint": {"model_names": ["m"]}, "loadgen": {"concurrency": 12}},
        "was_cancelled": false, "error_summary": [],
    })
}

fn vllm() -> Value {
    json!({"model_id": "m", "num_prompts": 9, "completed": 9, "request_throughput": 1.0})
}

#[test]
fn early_guidellm_is_read() {
    let run = read(&[early_guidellm(json!({"type_": "synchronous"}))]).0.remove(0);
    assert_eq!((run.tool, &*run.summary.run_id, &*run.summary.tags["device"]), (Tool::Guidellm, "r", "L4"));
    let stage = &run.summary.stages[0];
    assert_eq!((&*stage.model, stage.load.concurrency), ("m", Some(1)));
    assert_eq!((stage.requests.planned, stage.error_rate), (42, Some(0.25)));
    let latencies = [stage.ttft_ms, stage.tpot_ms, stage.e2e_ms].map(|stat| stat.map(|it| (it.mean, it.p50)));
    assert_eq!(latencies, [(41.0, 40.75), (9.0, 8.75), (750.0, 500.0)].map(Some));
    assert_eq!(stage.total_output_tokens, Some(1227));
}

#[test]
fn only_guidellms_throughput_strategy_is_an_unlimited_load() {
    let load = |strategy| stage(early_guidellm(strategy)).load;
    assert_eq!(load(json!({"type_": "concurrent", "streams": 8})).concurrency, Some(8));
    assert_eq!(load(json!({"type_": "poisson", "rate": 2.5, "max_concurrency": null})).rate, Some(2.5));
    assert_eq!(load(json!({"type_": "throughput"})).label, "unlimited");
    assert_eq!(load(json!({"type_": "constant"})).label, "constant");
}

#[test]
fn early_aiperf_is_read() {
    let stage = stage(early_aiperf());
    assert_eq!((&*stage.model, stage.load.concurrency, stage.requests.ok), ("m", Some(12), 60));
    assert_eq!([stage.ttft_ms, stage.e2e_ms].map(|stat| stat.unwrap().mean), [130.0, 2500.0]);
    assert_eq!((stage.total_output_tokens, stage.stop, stage.warnings), (Some(600), None, vec![]));
}

#[test]
fn aiperfs_own_cancellations_are_not_failures() {
    let group = |kind: &str, count: u64| json!({"error_details": {"type": kind}, "count": count});
    let errors = json!({"error_summary": [group("RequestCancellationError", 11), group("Bad Gateway", 20)]});
    let some_failed = with(early_aiperf(), errors);
    let counts = |stage: StageSummary| (stage.requests.failed, stage.requests.cancelled, stage.error_rate);
    assert_eq!(counts(stage(some_failed.clone())), (20, 11, Some(0.25)));
    assert_eq!(counts(stage(with(some_failed, json!({"records": {}})))), (20, 11, Some(1.0)));
}

#[test]
fn aiperfs_load_is_never_taken_for_unlimited() {
    let label = |config| stage(with(early_aiperf(), json!({"input_config": config}))).load.label;
    let replay = record::Load::Replay.to_string();
    assert_eq!(label(json!({"input": {"fixed_schedule": true}})), replay);
    assert_eq!(label(json!({"phases": [{"type": "fixed_schedule"}]})), replay);
    assert_eq!(label(json!({})), "unknown");
}

#[test]
fn an_unfinished_aiperf_run_says_so() {
    for (marks, said) in [
        (json!({"was_cancelled": true}), "as cancelled,"),
        (
            json!({"is_complete": false, "incomplete_reason": "records stalled"}),
            "as incomplete (records stalled)",
        ),
    ] {
        let (runs, notices) = read(&[with(early_aiperf(), marks)]);
        let stage = &runs[0].summary.stages[0];
        assert_eq!(
            (stage.stop, stage.warnings[0].code),
            (Some(Stop::Interrupted), WarningCode::StoppedEarly)
        );
        assert!(notices.contains("r.json") && notices.contains(said), "{notices}");
    }
    assert_eq!(read(&[with(early_aiperf(), json!({"is_complete": true}))]).1, "");
}

#[test]
fn a_lookalike_is_skipped_by_name_and_its_neighbours_are_read() {
    let genai_perf =
        |config| json!({"request_count": {"avg": 40}, "request_latency": {}, "input_config": config});
    for (document, tool) in [
        (genai_perf(json!({"perf_analyzer": {"stimulus": {"concurrency": 8}}})), "GenAI-Perf"),
        (genai_perf(json!({"service_kind": "openai", "concurrency": 8})), "GenAI-Perf"),
        (json!({"request_count": {"unit": "count", "avg": 40}}), "GenAI-Perf"),
    ] {
        let (runs, notices) = read(std::slice::from_ref(&document));
        assert!(runs.is_empty() && notices.contains(&format!("skipped, as results of {tool}")), "{notices}");
        let (runs, notices) = read(&[document.clone(), vllm(), document]);
        assert!(runs.len() == 1 && notices.matches("skipped in part").count() == 1, "{notices}");
    }
}

#[test]
fn sglangs_failures_are_unknown_unless_it_lists_them() {
    let sglang =
        json!({"completed": 3, "request_throughput": 5.0, "mean_e2e_latency_ms": 1500.0, "num_prompts": 4});
    let figures = |document| {
        let run = read(&[document]).0.remove(0);
        (run.tool, run.summary.stages[0].e2e_ms.unwrap().mean, run.summary.stages[0].error_rate)
    };
    assert_eq!(figures(sglang.clone()), (Tool::Sglang, 1500.0, None));
    assert_eq!(
        figures(with(sglang, json!({"errors": ["", "", "reset", ""]}))),
        (Tool::Sglang, 1500.0, Some(0.25))
    );
}

#[test]
fn inference_perfs_seconds_become_milliseconds() {
    let latency =
        json!({"time_to_first_token": {"mean": 0.25, "median": 0.125}, "inter_token_latency": {"mean": 0.5}});
    let report = json!({"load_summary": {"requested_rate": 2.0}, "successes": {"count": 9, "latency": latency}, "failures": {"count": 1}});
    let run = read(&[report]).0.remove(0);
    let stage = &run.summary.stages[0];
    assert_eq!((run.tool, &*stage.load.label, stage.error_rate), (Tool::InferencePerf, "2 req/s", Some(0.1)));
    assert_eq!((stage.ttft_ms.unwrap().p50, stage.itl_ms.unwrap().mean), (125.0, 500.0));
}

#[test]
fn vllm_is_known_by_its_own_keys_and_not_by_the_server_it_measured() {
    let against_sglang = with(vllm(), json!({"backend": "sglang", "dataset_name": "random"}));
    assert_eq!(read(&[against_sglang]).0[0].tool, Tool::Vllm);
    let (runs, notices) = read(&[json!({"completed": 9, "request_throughput": 1.0})]);
    assert!(runs.is_empty() && notices.contains("not a benchmark result of a known tool"), "{notices}");
}
