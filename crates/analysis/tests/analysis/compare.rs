//! The verdicts of `compare`, and what it says beside them.

use record::{ErrorKind, Exchange, Load};
use tokometer_analysis::Comparison;
use tokometer_analysis::compare::{self, Change, Noise, Verdict};

use crate::support::*;

fn against(base: &TestRun, new: &TestRun) -> Comparison {
    compared(&[base.analyse()], &[new.analyse()], &[]).unwrap()
}

/// Replies whose TTFT varies by a thousandth around `ttft`.
fn replies(count: u32, ttft: f64) -> Vec<Exchange> {
    let varied = |at: u32| ttft * (1.0 + f64::from(at * 7 % 11) * 2e-4 - 1e-3);
    (0..count).map(|at| reply(f64::from(at) * (ttft + 2000.0), varied(at), 3, 1000.0)).collect()
}

fn run(ttft: f64) -> TestRun {
    TestRun::of(ONE_STREAM, replies(44, ttft))
}

fn change<'a>(comparison: &'a Comparison, figure: &str) -> &'a Change {
    comparison.stages[0].changes.iter().find(|change| change.figure == figure).unwrap()
}

fn says(comparison: &Comparison, text: &str) -> bool {
    comparison.notes.iter().any(|note| note.contains(text))
}

#[test]
fn a_regression_is_beyond_both_the_noise_and_the_threshold() {
    let outcome = |ttft| {
        let comparison = against(&run(100.0), &run(ttft).set(|info| info.seed = 1));
        (change(&comparison, "ttft_ms.p50").verdict, comparison.regressed)
    };
    let wanted = [
        (Verdict::Better, false),
        (Verdict::NoClearChange, false),
        (Verdict::Worse, false),
        (Verdict::Worse, true),
    ];
    assert_eq!([80.0, 100.0, 104.0, 110.0].map(outcome), wanted);
    let slower = against(&run(100.0), &run(400.0));
    near(change(&slower, "ttft_ms.p50").change, 3.0);
    assert!(change(&slower, "output_tokens_per_s").regression && says(&slower, "run-to-run noise"));
}

#[test]
fn only_gated_figures_can_fail() {
    let regressed =
        |gates| compared(&[run(100.0).analyse()], &[run(120.0).analyse()], gates).unwrap().regressed;
    assert_eq!(
        [&["tpot", "throughput"][..], &["ttft.mean"], &["TTFT_ms.p90"]].map(regressed),
        [false, true, true]
    );
    assert!(compare::parse_gate("ttft.p42").unwrap_err().contains("p95"));
    assert!(compare::parse_gate("speed").unwrap_err().contains("ttft"));
}

#[test]
fn repeats_are_judged_by_the_noise_between_them() {
    let side = |ttfts: [f64; 3]| ttfts.map(|ttft| run(ttft).analyse());
    let noisy = compared(&side([100.0, 130.0, 80.0]), &side([110.0, 140.0, 90.0]), &[]).unwrap();
    assert_eq!(
        (noisy.stages[0].noise, noisy.regressed, says(&noisy, "run-to-run")),
        (Noise::BetweenRuns, false, false)
    );

    // The logarithms have a pooled deviation of 0.01, and the one-sided t is 2.131847 with four degrees of freedom.
    let stages = |centre: f64| {
        let repeat = |run: TestRun, step: f64| run.then("m", ONE_STREAM, replies(44, centre * step.exp()));
        [[-0.01, 0.0, 0.01].into_iter().fold(TestRun::default(), repeat).analyse()]
    };
    let steady = compared(&stages(100.0), &stages(110.0), &["ttft"]).unwrap();
    let high = change(&steady, "ttft_ms.p50").interval.unwrap().high;
    near(1.0 + high, 1.1 * (2.131847 * 0.01 * (2.0f64 / 3.0).sqrt()).exp());
    assert_eq!((steady.regressed, steady.stages[0].base_runs), (true, 3));
}

#[test]
fn more_errors_are_a_regression_once_chance_cannot_explain_them() {
    let failing = |every: usize| {
        let mut exchanges = replies(400, 100.0);
        for exchange in exchanges.iter_mut().step_by(every) {
            *exchange = failure(exchange.request.due.ms(), ErrorKind::Http(500), "");
        }
        TestRun::of(ONE_STREAM, exchanges)
    };
    let regression = |every| change(&against(&failing(400), &failing(every)), "error_rate").regression;
    assert_eq!([200, 25].map(regression), [false, true]);
}

#[test]
fn a_new_side_that_serves_nothing_is_a_regression() {
    let refused =
        TestRun::of(ONE_STREAM, []).set(|info| info.stages[0].error = Some("the model is gone".into()));
    let comparison = against(&run(100.0), &refused);
    assert!(comparison.regressed && says(&comparison, "the model is gone"));
    assert!(against(&run(100.0), &TestRun::of(ONE_STREAM, [failure(0.0, ErrorKind::Empty, "")])).regressed);
}

#[test]
fn one_model_of_several_that_stops_working_is_a_regression() {
    let base = run(100.0).then("b", Load::Concurrency(2), replies(44, 100.0));
    let base = base.set(|info| info.stages[1].plan.input_tokens = Some("512".into()));
    let new = run(100.0).then("b", ONE_STREAM, []).set(|info| info.stages[1].error = Some("gone".into()));
    assert!(against(&base, &new).regressed);
}

#[test]
fn a_gate_that_cannot_be_checked_does_not_pass() {
    let base = run(100.0).then("m", Load::Concurrency(2), replies(44, 100.0));
    assert_eq!(against(&base, &run(100.0)).undecided, None);
    let killed = run(100.0)
        .set(|info| info.stages[0].end.iter_mut().for_each(|end| end.stop = record::Stop::Interrupted));
    assert!(against(&base, &killed).undecided.unwrap().contains("ended before"));
    let sides = [run(100.0).analyse()];
    assert!(compared(&sides, &sides, &["goodput"]).unwrap().undecided.unwrap().contains("Goodput"));
}

#[test]
fn too_few_requests_give_no_verdict() {
    let comparison =
        against(&TestRun::of(ONE_STREAM, replies(3, 100.0)), &TestRun::of(ONE_STREAM, replies(3, 200.0)));
    assert_eq!(change(&comparison, "ttft_ms.p50").verdict, Verdict::Unknown);
    assert!(!comparison.regressed && says(&comparison, "too little data"));
}

#[test]
fn stages_match_by_load_and_differences_are_named() {
    let [two, four] = [2, 4].map(Load::Concurrency);
    let base = run(100.0).then("m", two, replies(44, 500.0));
    let new = TestRun::default().then("q4", four, replies(44, 900.0)).then("q4", two, replies(44, 500.0));
    let comparison = against(&base, &new.set(|info| info.workload = "longer prompts".into()));
    assert_eq!(
        (comparison.stages.len(), comparison.stages[0].label.as_str(), comparison.regressed),
        (1, "concurrency 2", false)
    );
    for text in [
        "workloads differ",
        "model: m against q4",
        "base side, and not compared: concurrency 1",
        "concurrency 4",
    ] {
        assert!(says(&comparison, text), "{text}: {:?}", comparison.notes);
    }
    let error = compared(&[run(100.0).analyse()], &[TestRun::of(two, []).analyse()], &[]).unwrap_err();
    assert!(error.to_string().contains("m, concurrency 2"), "{error}");
}

#[test]
fn an_interval_that_reaches_past_the_threshold_is_inconclusive() {
    let side = |ttfts: [f64; 3]| ttfts.map(|ttft| run(ttft).analyse());
    let is_inconclusive = |new| compared(&side([100.0; 3]), &side(new), &["ttft"]).unwrap().inconclusive;
    let sides = [[80.0, 100.0, 130.0], [99.0, 100.0, 101.0], [40.0, 50.0, 65.0], [199.0, 200.0, 201.0]];
    assert_eq!(sides.map(is_inconclusive), [true, false, false, false]);
}

#[test]
fn a_goodput_near_zero_changes_by_a_difference() {
    let with_good = |every: usize| {
        let mut exchanges = replies(400, 100.0);
        for exchange in exchanges.iter_mut().step_by(every) {
            *exchange = reply(exchange.request.due.ms(), 10.0, 3, 1000.0);
        }
        TestRun::of(ONE_STREAM, exchanges).set(|info| info.slo = Some("ttft.p50<50ms".into()))
    };
    // Two and then 200 of the requests are good, in 840 s.
    let comparison = against(&with_good(200), &with_good(2));
    let goodput = change(&comparison, "goodput_per_s");
    let (difference, interval) = (goodput.difference.unwrap(), goodput.difference_interval.unwrap());
    assert!(
        (difference - 198.0 / 840.0).abs() < 1e-3 && interval.low > 0.18 && interval.high < 0.3,
        "{goodput:?}"
    );
    assert_eq!(change(&against(&with_good(3), &with_good(2)), "goodput_per_s").difference, None);
}

#[test]
fn cost_is_compared_and_can_be_gated() {
    let priced = |per_hour| [run(100.0).set(|info| info.prices.per_hour = Some(per_hour)).analyse()];
    let comparison = compared(&priced(2.0), &priced(3.0), &["cost"]).unwrap();
    near(change(&comparison, "cost.per_million_tokens").change, 0.5);
    assert!(comparison.regressed && !compared(&priced(2.0), &priced(3.0), &[]).unwrap().regressed);
}
