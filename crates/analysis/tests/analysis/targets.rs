//! SLO verdicts, goodput, and the gates behind the exit code.

use record::{By, ErrorKind, Outcome, Search};
use tokometer_analysis::summary::{Gate, SloSummary};

use crate::support::*;

fn judged(run: &TestRun, slo: &str) -> SloSummary {
    run.clone().set(|info| info.slo = Some(slo.into())).stage().slo.unwrap()
}

fn gates(run: TestRun) -> Vec<Gate> {
    run.analyse().summary.failures.iter().map(|failure| failure.gate).collect()
}

fn one_in_ten_fails() -> TestRun {
    let fail = |at, it: &mut _| {
        if at % 10 == 5 {
            *it = failure(f64::from(at) * 300.0, ErrorKind::Timeout, "no reply");
        }
    };
    TestRun::of(ONE_STREAM, back_to_back(100, fail))
}

#[test]
fn goodput_counts_requests_within_every_limit() {
    // TTFTs of 10, 20, … 100 ms; the first two have a TPOT of 40 ms.
    let pace = |at| if at < 2 { 40.0 } else { 10.0 };
    let replies = (0..10).map(|at| reply(f64::from(at) * 200.0, f64::from(at + 1) * 10.0, 11, pace(at)));
    let run =
        TestRun::of(ONE_STREAM, replies).set(|info| info.slo = Some("ttft.p50<70ms,tpot.p90<30ms".into()));
    let stage = run.stage();
    let slo = stage.slo.unwrap();
    let verdicts: Vec<_> = slo.targets.iter().map(|it| (it.value, it.within, it.met)).collect();
    assert_eq!(verdicts, [(Some(55.0), Some(0.6), true), (Some(40.0), Some(0.8), false)]);
    assert_eq!((slo.met, slo.good_share), (false, Some(0.4)));
    near(stage.goodput_per_s, 4.0 / 2.0);
    let summary = run.analyse().summary;
    assert_eq!(
        summary.reasons().collect::<Vec<_>>(),
        ["m at concurrency 1: tpot.p90<30ms was missed: tpot_ms.p90 is 40 ms"]
    );
}

#[test]
fn a_failed_request_misses_every_target() {
    let run = one_in_ten_fails();
    for metric in ["ttft", "tpot", "itl", "e2e", "stall"] {
        assert!(judged(&run, &format!("{metric}.p85<1s")).met, "{metric}");
        for statistic in ["p95", "mean", "max"] {
            let verdict = judged(&run, &format!("{metric}.{statistic}<1s")).targets.remove(0);
            assert_eq!((verdict.met, verdict.value, verdict.within), (false, None, Some(0.9)), "{metric}");
        }
    }
    assert_eq!(["error_rate<10%", "error_rate<=10%"].map(|slo| judged(&run, slo).met), [false, true]);
}

#[test]
fn a_cancelled_request_is_neither_good_nor_bad() {
    let cancel = |at, it: &mut record::Exchange| {
        if at == 0 {
            it.request.outcome = Outcome::Cancelled;
        }
    };
    let slo = judged(&TestRun::of(ONE_STREAM, back_to_back(4, cancel)), "ttft.max<1s,error_rate<=0");
    assert_eq!((slo.met, slo.good_share), (true, Some(1.0)));
}

#[test]
fn an_open_loop_is_judged_from_the_due_time() {
    let late = back_to_back(4, |_, it| it.request.due = it.request.due - ms(450.0));
    assert!(judged(&TestRun::of(ONE_STREAM, late.clone()), "ttft.p99<500ms").met);
    let verdict = judged(&TestRun::of(rate(3.0), late), "ttft.p99<500ms").targets.remove(0);
    assert_eq!(
        (verdict.figure.as_str(), verdict.value, verdict.met),
        ("ttft_from_due_ms.p99", Some(550.0), false)
    );
}

#[test]
fn what_was_not_measured_meets_no_target() {
    let unstreamed = TestRun::of(ONE_STREAM, back_to_back(4, |_, it| it.chunks.clear()));
    assert_eq!(["ttft.p50<1s", "e2e.p50<1s"].map(|slo| judged(&unstreamed, slo).met), [false, true]);
    let unanswered =
        TestRun::of(ONE_STREAM, back_to_back(4, |at, it| think(it, if at == 0 { 1 } else { 21 })));
    assert_eq!(judged(&unanswered, "ttfo.p50<1s").targets[0].within, Some(0.25));
}

#[test]
fn each_gate_fails_for_its_own_cause() {
    let limited = |limit| one_in_ten_fails().set(|info| info.max_error_rate = limit);
    assert_eq!(
        [None, Some(0.1), Some(0.05)].map(|limit| gates(limited(limit))),
        [vec![], vec![], vec![Gate::ErrorRate]]
    );
    let all_fail = || [failure(0.0, ErrorKind::Http(500), "out of memory")];
    assert_eq!(gates(TestRun::of(ONE_STREAM, all_fail())), [Gate::NoSuccess]);
    assert_eq!(gates(one_in_ten_fails().then("other", ONE_STREAM, all_fail())), [Gate::NoSuccess]);
    let refused =
        one_in_ten_fails().then("other", ONE_STREAM, []).set(|it| it.stages[1].error = Some("no".into()));
    assert_eq!(gates(refused), [Gate::ModelFailed]);
}

#[test]
fn a_search_is_judged_by_its_answer_and_not_by_each_trial() {
    let run = one_in_ten_fails().set(|info| info.slo = Some("ttft.p99<1s".into()));
    assert_eq!(gates(run.clone()), [Gate::Slo]);
    assert_eq!(
        gates(run.set(|info| info.search = Some(Search::Capacity {
            by: By::Rate,
            demand: None,
            demand_in_requests: false,
            session_steps: None
        }))),
        [Gate::Capacity]
    );
}

#[test]
fn a_reply_that_came_as_one_body_waited_for_all_of_it() {
    let run = TestRun::of(ONE_STREAM, [reply(0.0, 10.0, 2, 10.0), reply(100.0, 400.0, 0, 0.0)]);
    let slo = judged(&run, "ttft.max<100ms");
    assert_eq!((slo.met, slo.targets[0].value, slo.good_share), (false, Some(400.0), Some(0.5)));
}
