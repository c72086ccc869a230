//! Whole reports of made-up summaries. They pin the wording and the layout, not the statistics.

use analysis::compare::{Change, Noise, StageComparison, Verdict};
use analysis::detail::{PhaseRow, RequestRow};
use analysis::server::{Diagnosis, Energy, Finding, ServerSummary};
use analysis::summary::*;
use analysis::*;
use record::{By, Engine, Load, Phase, RunInfo, Stop, TokenSource};
use unicode_width::UnicodeWidthStr;

use tokometer_report::terminal::{self, Style};
use tokometer_report::{RunView, html, markdown};

use crate::support;

const PLAIN: Style = Style { colour: false, width: 80 };
const HOSTILE: &str = "</script><img src=x>|\x1b[2J";

fn around(median: f64) -> Option<Stat> {
    Stat::of([0.8 * median, median, 1.5 * median])
}

fn stage(index: u32, model: &str, streams: u32) -> StageSummary {
    let load = f64::from(streams);
    StageSummary {
        index,
        model: model.into(),
        load: (&support::stage(index, model, Load::Concurrency(streams)).plan).into(),
        requests: Requests { planned: 100, ok: 100, ..Requests::default() },
        duration_s: Some(30.0),
        requests_per_s: Some(load / 3.0),
        output_tokens_per_s: Some(load * 42.0),
        ttft_ms: around(40.0 * load),
        tpot_ms: around(20.0),
        itl_ms: around(19.0),
        e2e_ms: around(2540.0 + 40.0 * load),
        input_tokens: around(500.0),
        output_tokens: Stat::of([128.0]),
        ..StageSummary::default()
    }
}

fn run(stages: Vec<StageSummary>) -> Analysis {
    let mut summary = Summary { stages, workload: "synthetic".into(), ..Summary::default() };
    summary.target.engine = Engine::Vllm;
    Analysis { summary, detail: Detail::default() }
}

fn fail(stage: &mut StageSummary, message: &str, count: u64) {
    (stage.requests.ok, stage.requests.failed) = (stage.requests.ok - count, stage.requests.failed + count);
    stage.error_groups.push(ErrorGroup { kind: "http_503".into(), message: message.into(), count });
}

fn queue_bound(queue_ms: f64) -> Option<ServerSummary> {
    let mut server = ServerSummary::default();
    let phases = [(Phase::Queue, queue_ms), (Phase::Prefill, 50.0), (Phase::Decode, 2500.0)];
    server.timings.phases_ms = phases.map(|(phase, ms)| (phase, Stat::of([ms]))).into();
    server.gauges.queued = Stat::of([3.0]);
    server.gauges.kv_cache_use = Stat::of([0.5]);
    let message = format!("Queue-bound: {queue_ms} ms is spent in the server's queue.");
    server.diagnosis = vec![Finding { kind: Diagnosis::QueueBound, message }];
    Some(server)
}

/// One stage with everything that a stage can have.
fn rich() -> Analysis {
    let mut only = stage(0, "llama-8b", 8);
    fail(&mut only, "engine is overloaded", 3);
    only.intervals.insert("output_tokens_per_s".into(), Interval { low: 330.0, high: 342.0 });
    (only.reasoning_ttft_ms, only.reasoning_ms, only.ttfo_ms) =
        (only.ttft_ms, around(1000.0), around(1340.0));
    (only.reasoning_tokens, only.answer_tokens, only.answer_ms) =
        (around(50.0), around(78.0), around(1500.0));
    only.token_sources.reasoning.insert(TokenSource::Chunks, 97);
    only.finish_reasons.insert("length".into(), 97);
    only.prefix_hit_rate = PrefixHitRate { planned: Some(0.5), reported: Some(0.48) };
    only.model_load_ms = Some(2300.0);
    only.cost = Some(Cost { total: 0.025, per_million_output_tokens: Some(2.5), ..Cost::default() });
    let energy = Some(Energy { watts: 420.0, joules_per_output_token: Some(1.25), ..Energy::default() });
    only.server = queue_bound(270.0).map(|server| ServerSummary { energy, ..server });
    let figures = Figures { requests: only.requests, ttft_ms: only.ttft_ms, ..Figures::default() };
    only.by_turn = [1, 2].map(|turn| TurnSummary { turn, figures: figures.clone() }).into();
    only.by_class = vec![ClassSummary { class: "chat".into(), figures }];
    let target = SloVerdict {
        target: "ttft.p99<400ms".into(),
        figure: "ttft_ms.p99".into(),
        limit: 400.0,
        value: Some(477.0),
        within: Some(0.9),
        ..Default::default()
    };
    only.slo = Some(SloSummary { met: false, good_share: Some(0.9), targets: vec![target] });
    only.goodput_per_s = Some(2.4);
    let mut run = run(vec![only]);
    run.summary.simulated = true;
    run.summary.fail(Gate::Slo, "ttft.p99<400ms was missed");
    run
}

fn sweep() -> Analysis {
    let mut stages: Vec<_> = (0..4).map(|index| stage(index, "llama-8b", 4u32.pow(index))).collect();
    for stage in &mut stages[2..] {
        stage.server = queue_bound(f64::from(stage.index) * 500.0);
        stage.warnings = vec![Warning::new(
            WarningCode::NotSteady,
            format!("It drifted in stage {}.", stage.index),
            "Run for longer.",
        )];
    }
    fail(&mut stages[2], "queue of 12 is full", 2);
    fail(&mut stages[3], "queue of 60 is full", 5);
    let mut run = run(stages);
    run.summary.knee = Some(Knee { stage: 2, by: By::Concurrency, value: 16.0 });
    run
}

fn shown(analysis: &Analysis) -> String {
    terminal::summary(analysis, &RunInfo::default(), PLAIN)
}

#[test]
fn a_plain_run_is_one_table_and_its_totals() {
    insta::assert_snapshot!("plain", shown(&run(vec![stage(0, "llama-8b", 8)])));
}

#[test]
fn each_extra_shows_where_it_applies() {
    insta::assert_snapshot!("rich", shown(&rich()));
    insta::assert_snapshot!("rich_markdown", markdown::summary(&rich(), &RunInfo::default()));
}

#[test]
fn sessions_show_their_path_their_cache_and_their_calls() {
    let mut only = stage(0, "llama-8b", 8);
    only.load.unit = record::LoadUnit::Sessions;
    only.sessions = Some(Sessions { planned: 12, ok: 9, failed: 1, cancelled: 2 });
    (only.sessions_per_s, only.mean_open_sessions) = (Some(0.3), Some(7.9));
    (only.session_ms, only.tool_call_ms) = (around(20_000.0), around(1500.0));
    let (prefill_ms, decode_ms) = (Some(2000.0), Some(8000.0));
    only.session_path = Some(SessionPath {
        steps: 6.5,
        prefill_ms,
        decode_ms,
        pause_ms: 11_990.0,
        client_ms: 10.0,
        ..Default::default()
    });
    only.pauses = Some(Pauses { total_s: 600.0, cut: 3, cut_s: 9000.0 });
    only.tool_calls = Some(ToolCallSummary { replies: 80, count: 100, parsed: 97, parsed_share: 0.97 });
    only.prefilled_again =
        Some(PrefilledAgain { requests: 4, tokens: 400_000, share: 0.8, time_s: Some(20.0) });
    let bins = [(0.0, Some(0.1), 0.97), (30.0, Some(60.0), 0.6), (3600.0, None, 0.1)];
    let bin = |(from_s, to_s, hits)| PauseBin {
        from_s,
        to_s,
        requests: 4,
        planned: Some(0.98),
        reported: Some(hits),
        ..Default::default()
    };
    only.cache_by_pause = bins.map(bin).into();
    let figures = Figures { requests: only.requests, ttft_ms: only.ttft_ms, ..Figures::default() };
    let range =
        |(first_turn, last_turn)| TurnRangeSummary { first_turn, last_turn, figures: figures.clone() };
    only.by_turn_range = [(1, 1), (513, 1000)].map(range).into();
    insta::assert_snapshot!("sessions", shown(&run(vec![only])));
}

#[test]
fn a_sweep_has_a_row_for_each_stage_and_says_each_thing_once() {
    insta::assert_snapshot!("sweep", shown(&sweep()) + "\n" + &terminal::warnings(&sweep(), PLAIN));
}

#[test]
fn a_capacity_search_is_sorted_by_load_and_opens_with_its_answer() {
    let mut search = run([(0, 8, true), (1, 32, false), (2, 16, true)]
        .map(|(index, streams, met)| StageSummary {
            slo: Some(SloSummary { met, ..SloSummary::default() }),
            ..stage(index, "llama-8b", streams)
        })
        .into());
    let answer = serde_json::json!({"by": "concurrency", "value": 16, "low": 16, "high": 32, "binding": "ttft.p99<1s",
        "evidence": ["The KV cache is full."], "demand": 40, "replicas": 3});
    search.summary.capacity = Some(serde_json::from_value(answer).unwrap());
    insta::assert_snapshot!("capacity", shown(&search));
}

#[test]
fn a_prompt_run_compares_models_and_lists_each_request() {
    let phase = |first_ms: f64, tokens: u32| PhaseRow {
        first_token_ms: Some(first_ms),
        duration_ms: Some(f64::from(tokens) * 20.0),
        tokens: Some(tokens),
        tokens_per_s: Some(50.0),
        chars: tokens * 4,
    };
    let thought = RequestRow {
        outcome: "ok".into(),
        e2e_ms: Some(2600.0),
        reasoning: phase(40.0, 50),
        answer: phase(1040.0, 78),
        finish_reason: Some("stop".into()),
        ..RequestRow::default()
    };
    let failed = RequestRow {
        outcome: "http_500".into(),
        error: Some("out of memory".into()),
        ..RequestRow::default()
    };
    let requests = Requests { planned: 2, ok: 1, failed: 1, cancelled: 0 };
    let first = StageSummary {
        requests,
        reasoning_ttft_ms: around(40.0),
        ttfo_ms: around(1040.0),
        ..stage(0, "qwen3:4b", 1)
    };
    let error = Some("HTTP 401: sign in to use cloud models".into());
    let second = StageSummary { error, requests: Requests::default(), ..stage(1, "gpt-oss:120b-cloud", 1) };
    let mut analysis = run(vec![first, second]);
    analysis.detail.stages = vec![StageDetail { requests: vec![thought, failed], ..StageDetail::default() }];
    let mut info = RunInfo::default();
    info.settings.insert("prompt".into(), "Why is the sky blue?".into());
    insta::assert_snapshot!("prompt", terminal::summary(&analysis, &info, PLAIN));
}

#[test]
fn a_comparison_opens_with_its_verdict() {
    let change = |label: &str, unit: &str, base: f64, new: f64, change: f64, verdict, regression| Change {
        figure: String::new(),
        label: label.into(),
        unit: unit.into(),
        difference: None,
        difference_interval: None,
        threshold: 0.05,
        inconclusive: false,
        base: Some(base),
        new: Some(new),
        change: Some(change),
        interval: Some(Interval { low: change - 0.02, high: change + 0.02 }),
        verdict,
        gated: unit != "tokens/s",
        regression,
    };
    let changes = vec![
        change("TTFT p50", "ms", 100.0, 120.0, 0.2, Verdict::Worse, true),
        change("Output tokens/s", "tokens/s", 1000.0, 1100.0, 0.1, Verdict::Better, false),
        change("Error rate", "share", 0.0, 0.01, 0.01, Verdict::NoClearChange, false),
    ];
    let label = "llama-8b, concurrency 8".into();
    let comparison = Comparison {
        undecided: None,
        base: vec!["main".into()],
        new: vec!["branch".into()],
        threshold: 0.05,
        regressed: true,
        inconclusive: false,
        stages: vec![StageComparison { label, base_runs: 1, new_runs: 1, noise: Noise::WithinRuns, changes }],
        notes: vec!["Noise between runs is left out.".into()],
    };
    insta::assert_snapshot!("comparison", terminal::comparison(&comparison, PLAIN));
    insta::assert_snapshot!("comparison_markdown", markdown::comparison(&comparison));
    assert!(terminal::comparison(&Comparison::default(), PLAIN).starts_with("No verdict"));
}

#[test]
fn a_restatement_has_the_other_tools_names_and_formulas() {
    let mut restater = definitions::Restater::new(definitions::Tool::Vllm, &Default::default());
    restater.push(&record::Entry::Stage(support::stage(0, "m", Load::Concurrency(1))));
    restater.push(&record::Entry::Request(support::reply(0, 0, 0, 200, 20, 41)));
    let restated = restater.finish(&RunInfo::default());
    assert!(markdown::restatement(&[("a", &restated)]).contains("| e2el | 1.00 s | 1.00 s |"));
    let text = terminal::restatement(&[("a", &restated)], PLAIN);
    assert!(text.contains("41.0 output tokens/s") && text.contains("ttft: first token − send"), "{text}");
}

#[test]
fn an_interrupted_run_says_so() {
    let stopped = |stop| shown(&run(vec![StageSummary { stop: Some(stop), ..stage(0, "m", 1) }]));
    assert!(
        stopped(Stop::Interrupted).contains("Interrupted:") && !stopped(Stop::Done).contains("Interrupted")
    );
}

#[test]
fn no_line_is_wider_than_the_terminal() {
    let name = |size| format!("meta-llama/Meta-Llama-3.1-世界-Instruct-Turbo-FP8-{size}");
    let long_names = run(vec![stage(0, &name("8B"), 8), stage(1, &name("70B"), 8)]);
    for analysis in [rich(), sweep(), long_names.clone()] {
        for width in 66..130 {
            let text = terminal::summary(&analysis, &RunInfo::default(), Style { colour: false, width });
            assert!(text.lines().all(|line| line.width() <= width), "{width}:\n{text}");
        }
    }
    assert!(shown(&long_names).contains("FP8-70B"));
}

#[test]
fn colour_changes_nothing_but_colour() {
    let coloured = terminal::summary(&rich(), &RunInfo::default(), Style { colour: true, ..PLAIN });
    let mut pieces = coloured.split('\x1b');
    let start = pieces.next().unwrap().to_owned();
    assert_eq!(pieces.fold(start, |text, piece| text + piece.split_once('m').unwrap().1), shown(&rich()));
    assert!(coloured.contains("\x1b[31mFAILED:") && !shown(&rich()).contains('\x1b'));
}

#[test]
fn names_and_messages_stay_text() {
    let mut stages =
        vec![stage(0, HOSTILE, 1), StageSummary { error: Some(HOSTILE.into()), ..stage(1, "b", 1) }];
    fail(&mut stages[0], HOSTILE, 1);
    stages[0].warnings = vec![Warning::new(WarningCode::NotSteady, HOSTILE, HOSTILE)];
    for stages in [stages.clone(), stages[..1].to_vec()] {
        let mut analysis = run(stages);
        analysis.summary.tags.insert(HOSTILE.into(), HOSTILE.into());
        let info = RunInfo { command: HOSTILE.into(), ..RunInfo::default() };
        let text = shown(&analysis) + &terminal::warnings(&analysis, PLAIN);
        assert!(text.contains(r"\u{1b}[2J") && !text.contains('\x1b'));
        let text = markdown::summary(&analysis, &info);
        assert!(text.contains(r"&lt;img src=x&gt;\|") && !text.contains('<'));
        let page = html::render(&[RunView::new(HOSTILE, &analysis, &info)]);
        assert!(!page.contains("<img") && !page.contains('\x1b'));
        assert_eq!(page.matches("</script>").count(), 3);
    }
}

#[test]
fn runs_with_only_a_summary_or_no_stage_are_shown() {
    let (first, empty) = (sweep().summary, Summary::default());
    let views = [("a", &first), ("b", &first), ("c", &empty)];
    let views =
        views.map(|(name, summary)| RunView { name, summary, detail: None, info: None, started_ms: None });
    assert_eq!(markdown::overlay(&views).lines().filter(|line| line.starts_with("| b |")).count(), 4);
    assert!(terminal::overlay(&views[2..], PLAIN).contains("No stage ran."));
    assert!(html::render(&views).contains("<title>3 runs") && html::render(&[]).contains("<title>0 runs"));
}

fn page_size(requests: u64) -> usize {
    let record = support::stage(0, "m", Load::Concurrency(8));
    let info = RunInfo { stages: vec![record.clone()], ..RunInfo::default() };
    let mut analyzer = Analyzer::new(&info, &Default::default());
    analyzer.push(&record::Entry::Stage(record));
    for index in 0..requests {
        let at = index as i64;
        analyzer.push(&record::Entry::Request(support::reply(
            0,
            index,
            at * 10,
            20 + at * 7 % 31,
            1 + at % 9,
            3,
        )));
        if index % 2 == 0 {
            analyzer.push(&support::gauges(0, at * 10, (at % 5) as f64, 0.5));
        }
    }
    html::render(&[RunView::new("", &analyzer.finish(&info), &info)]).len()
}

#[test]
#[ignore = "needs about a minute"]
fn a_million_requests_make_a_report_under_5_mb() {
    let size = page_size(1_000_000);
    println!("{size} bytes");
    assert!(size < 5_000_000, "{size} bytes");
}

#[test]
fn a_report_does_not_grow_with_its_requests() {
    let (small, large) = (page_size(2_000), page_size(20_000));
    assert!(large < small * 11 / 10 && large < 250_000, "{small} and {large} bytes");
}
