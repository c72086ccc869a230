//! What the slow requests of a stage are found to share, and the opening burst of a closed loop.

use record::{Exchange, Load, Search};
use tokometer_analysis::summary::{MissCause, TraitKind};
use tokometer_analysis::{Level, WarningCode};

use crate::support::*;

/// 300 requests a second apart. Those that are `slow` wait 2 s more for their first token, and are `marked`.
fn shared(slow: impl Fn(u32) -> bool, mark: impl Fn(&mut Exchange, bool)) -> Vec<TraitKind> {
    let request = |at: u32| {
        let ttft = 50.0 + f64::from(at * 7 % 11) + if slow(at) { 2000.0 } else { 0.0 };
        let mut exchange = reply(f64::from(at) * 1e3, ttft, 5, 10.0);
        exchange.request.input_tokens = usage(100 + at * 13 % 17);
        mark(&mut exchange, slow(at));
        exchange
    };
    let stage = TestRun::of(rate(1.0), (0..300).map(request)).stage();
    let (tail, count) = (stage.tail.unwrap(), (0..300).filter(|&at| slow(at)).count());
    assert_eq!((&*tail.figure, tail.requests), ("ttft_ms", count as u64));
    assert!(stage.slowest[..count.min(10)].iter().all(|request| slow(request.due_s.round() as u32)));
    tail.shared.iter().map(|shared| shared.kind).collect()
}

#[test]
fn each_thing_that_slow_requests_share_is_found_and_nothing_else() {
    let scattered = |at: u32| at % 37 == 20;
    assert_eq!(shared(scattered, |_, _| {}), []);
    assert_eq!(shared(|at| (100..108).contains(&at), |_, _| {}), [TraitKind::Moment]);
    type Mark = fn(&mut Exchange, bool);
    let marks: [(Mark, _); 5] = [
        (|it, slow| it.request.input_tokens = usage(if slow { 4000 } else { 100 }), TraitKind::LongPrompt),
        (|it, slow| it.request.cached_tokens = Some(if slow { 0 } else { 96 }), TraitKind::CacheMiss),
        (|it, slow| it.request.plan.class = Some(if slow { "a" } else { "b" }.into()), TraitKind::Class),
        (
            |it, slow| it.request.plan.replica = if slow { 1 } else { it.request.due.secs() as u32 % 3 },
            TraitKind::Replica,
        ),
        (|it, slow| it.request.plan.shortening.skipped_turns = u32::from(slow), TraitKind::Turn),
    ];
    for (mark, kind) in marks {
        assert_eq!(shared(scattered, mark), [kind]);
    }
}

#[test]
fn short_requests_that_waited_behind_a_long_prompt_are_traced_to_it() {
    let mark = |it: &mut Exchange, _| {
        if it.request.due.secs().round() as u32 % 50 == 20 {
            it.request.input_tokens = usage(4000);
        }
    };
    assert_eq!(shared(|at| (20..23).contains(&(at % 50)), mark), [TraitKind::BehindLongPrompt]);
}

/// Eight streams, whose first requests wait 547 ms and whose later ones wait 64.
fn burst(slo: Option<&str>) -> TestRun {
    let request = |at: u32| reply(f64::from(at / 8) * 1e3, if at < 8 { 547.0 } else { 64.0 }, 5, 10.0);
    TestRun::of(Load::Concurrency(8), (0..120).map(request)).set(|info| info.slo = slo.map(str::to_owned))
}

#[test]
fn an_opening_burst_is_a_warning_where_it_moves_a_target_and_otherwise_a_note() {
    let level = |slo| {
        let warnings = burst(slo).stage().warnings;
        warnings.iter().find(|warning| warning.code == WarningCode::OpeningBurst).map(|warning| warning.level)
    };
    assert_eq!(
        [Some("ttft.p95<500ms"), Some("ttft.p50<500ms"), None].map(level),
        [Some(Level::Warning), Some(Level::Note), Some(Level::Note)]
    );
}

#[test]
fn a_sweep_leaves_the_opening_burst_out_of_its_latencies_but_not_its_counts() {
    let stage = burst(Some("ttft.p95<500ms")).set(|info| info.search = Some(Search::Sweep)).stage();
    assert_eq!((stage.opening_requests, stage.requests.ok, stage.slo.unwrap().met), (8, 120, true));
    near(stage.ttft_ms.unwrap().max, 64.0);
    near(stage.goodput_per_s, stage.requests_per_s.unwrap());
    assert!(stage.warnings.iter().all(|warning| warning.code != WarningCode::OpeningBurst));
}

#[test]
fn a_missed_target_says_whether_latency_or_failures_missed_it() {
    let missed_by = |slo: &str| {
        let request = |at: u32| match at % 10 {
            0 => failure(f64::from(at) * 1e3, record::ErrorKind::Http(429), ""),
            _ => reply(f64::from(at) * 1e3, 196.0, 5, 10.0),
        };
        let stage =
            TestRun::of(ONE_STREAM, (0..100).map(request)).set(|info| info.slo = Some(slo.into())).stage();
        stage.slo.unwrap().targets[0].missed_by
    };
    let causes = ["ttft.p50<500ms", "ttft.p95<500ms", "ttft.p95<100ms", "error_rate<1%"].map(missed_by);
    assert_eq!(
        causes,
        [None, Some(MissCause::Failures), Some(MissCause::Latency), Some(MissCause::Failures)]
    );
}
