//! What a front end gets from a specification: figures, files, entries and errors.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use record::{Api, ArrivalProcess, Entry, Load, Stop};
use serde_json::json;
use tokometer_runner::{Benchmark, Error, Outcome, RunSpec, Sink, Status, Tokens, Verdict, saved};
use workload::{Lengths, Preset, Turns};

use crate::support::{Log, run, simulator, spec};

#[test]
fn a_specification_gives_figures_a_saved_folder_and_a_stream_of_entries() {
    let ((server, folder), mut log) = (simulator(), Log::default());
    let loads =
        [Load::Concurrency(2), Load::Rate { rate: 200.0, arrival: ArrivalProcess::Constant, ramp_to: None }];
    let outcome = run(spec(server.url(), folder.path(), &loads, 6), &mut log).unwrap();

    assert_eq!(outcome.verdict, Verdict::Passed);
    let stages = &outcome.analysis.summary.stages;
    let counts: Vec<_> = stages.iter().map(|stage| (stage.requests.ok, stage.total_output_tokens)).collect();
    assert_eq!(counts, [(6, Some(6 * 5)); 2]);
    assert!(outcome.report.unwrap().is_file());
    let (_, reloaded) = saved::load(&folder.path().join("run"), |notice| panic!("{notice}")).unwrap();
    assert_eq!(reloaded.summary, outcome.analysis.summary);

    assert_eq!(log.entries.iter().filter(|entry| matches!(entry, Entry::Request(_))).count(), 12);
    assert!(matches!(
        log.statuses[..],
        [Status::ServerFound { .. }, Status::ExpectStages(2), Status::Finished]
    ));
}

#[test]
fn each_turn_of_a_conversation_carries_the_ones_before() {
    let (server, folder) = simulator();
    let mut spec = spec(server.url(), folder.path(), &[Load::Concurrency(2)], 6);
    spec.workload.classes[0].spec.turns = Some(Turns::Drawn(Lengths::exact(3)));
    let stage = run(spec, &mut Log::default()).unwrap().analysis.summary.stages.remove(0);
    let input = stage.input_tokens.unwrap();
    // Each turn adds an answer and a prompt, and the simulator's template has three tokens for each message.
    assert_eq!((input.count, input.max - input.min), (6, 2.0 * f64::from(5 + 20 + 2 * 3)));
}

#[test]
fn documents_choose_the_rerank_api_and_are_counted() {
    let (server, folder) = simulator();
    let mut spec = spec(server.url(), folder.path(), &[Load::Concurrency(1)], 4);
    spec.workload.classes[0].spec.documents = Some(7);
    let planned = Benchmark::new(spec.clone()).unwrap().estimates()[0].tokens;
    let stage = run(spec, &mut Log::default()).unwrap().analysis.summary.stages.remove(0);

    // A query of 16 tokens is read with each document.
    assert_eq!(planned, Some(Tokens { input: 4 * 7 * (16 + 20), output: 0 }));
    assert_eq!(
        (stage.api, stage.total_input_tokens, stage.ttft_ms),
        (Some(Api::Rerank), Some(4 * 7 * 36), None)
    );
    assert!((stage.documents_per_s.unwrap() / stage.requests_per_s.unwrap() - 7.0).abs() < 1e-9);
}

#[test]
fn a_sink_can_interrupt_the_run_which_still_saves() {
    struct Interrupt(Arc<AtomicBool>);
    impl Sink for Interrupt {
        fn entry(&mut self, entry: &Entry) {
            self.0.fetch_or(matches!(entry, Entry::Request(_)), Ordering::SeqCst);
        }
    }
    let ((server, folder), interrupted) = (simulator(), Arc::<AtomicBool>::default());
    let slow = Load::Rate { rate: 10.0, arrival: ArrivalProcess::Constant, ramp_to: None };
    let benchmark = Benchmark::new(spec(server.url(), folder.path(), &[slow, slow], 600)).unwrap();
    let outcome =
        benchmark.run(Arc::clone(&interrupted), &mut [&mut Interrupt(interrupted.clone())]).unwrap();
    let stops: Vec<_> = outcome.analysis.summary.stages.iter().map(|stage| stage.stop).collect();
    assert_eq!((outcome.verdict, stops), (Verdict::Interrupted, vec![Some(Stop::Interrupted)]));
    assert!(outcome.report.unwrap().is_file());
}

#[test]
fn a_sink_never_sees_the_key() {
    let ((server, folder), mut log) = (simulator(), Log::default());
    let mut spec = spec(server.url(), folder.path(), &[Load::Concurrency(1)], 2);
    spec.arms.server.api_key = Some("sk-made-up".into());
    spec.workload.classes[0].name = Some("of sk-made-up".into());
    let outcome = run(spec, &mut log).unwrap();
    let seen = format!("{:?} {:?}", log.entries, outcome.info);
    assert!(seen.contains("of [hidden]") && !seen.contains("sk-made-up"), "{seen}");
}

#[test]
fn each_kind_of_error_has_its_variant() {
    let (mut server, folder) = simulator();
    let url = server.url().to_owned();
    let error = |load| run(spec(&url, folder.path(), &[load], 1), &mut Log::default()).err().unwrap();
    let rate = |rate, arrival| Load::Rate { rate, arrival, ramp_to: None };
    for load in [
        Load::Concurrency(0),
        rate(f64::NAN, ArrivalProcess::Poisson),
        rate(1.0, ArrivalProcess::Gamma(0.0)),
        Load::Replay,
    ] {
        assert!(matches!(error(load), Error::Input(_)), "{load:?}");
    }
    server.stop().unwrap();
    assert!(matches!(error(Load::Concurrency(1)), Error::Unreachable(_)));
    assert!(!folder.path().join("run").exists());
}

#[test]
fn a_specification_reads_back_from_json_and_needs_only_what_differs() {
    let mut full = spec("gpu:8000", Path::new("out"), &[Load::Concurrency(4)], 9);
    full.workload.classes.push(Preset::Agent.spec().into());
    full.gates.slo = "ttft.p99<500ms,error_rate<1%".parse().ok();
    full.arms.request.think = "low".parse().ok();
    assert!(serde_json::from_value::<RunSpec>(json!(full)).unwrap() == full);

    let brief =
        json!({"load": {"strategy": {"fixed": {"loads": [{"concurrency": 4}], "length": {"requests": 10}}}}});
    let estimate = Benchmark::new(serde_json::from_value(brief).unwrap()).unwrap().estimates().remove(0);
    assert_eq!(estimate.tokens, Some(Tokens { input: 10 * 512, output: 10 * 128 }));
    assert!(serde_json::from_value::<RunSpec>(json!({"laod": {}})).is_err());
}

#[test]
fn the_token_budget_allows_for_what_a_reranker_adds_to_each_pair() {
    const ADDED: usize = 70;
    let server = stub::Server::start(|request| {
        let Some(documents) = request.body["documents"].as_array() else { return stub::Reply::not_found() };
        let words = |text: &serde_json::Value| text.as_str().unwrap().split_whitespace().count();
        let tokens: usize =
            documents.iter().map(|text| ADDED + words(&request.body["query"]) + words(text)).sum();
        let results = vec![json!({"relevance_score": 1}); documents.len()];
        stub::Reply::ok(json!({"results": results, "usage": {"total_tokens": tokens}}))
    });
    let folder = tempfile::tempdir().unwrap();
    let mut spec = spec(&server.url, folder.path(), &[Load::Concurrency(8)], 40);
    (spec.arms.models, spec.workload.classes[0].spec.documents) = (vec!["m".into()], Some(10));
    spec.gates.token_budget = Some(6000);
    let Outcome { info, analysis, .. } = run(spec, &mut Log::default()).unwrap();
    assert_eq!(info.preflight["m"].template_tokens, Some(ADDED as u32));
    // Five requests of ten pairs fit, and a sixth does not.
    assert_eq!(analysis.summary.stages[0].total_input_tokens, Some(5 * 10 * (70 + 16 + 20)));
}
