//! The server's figures beside the client's, and the pages that cannot be trusted.

use record::Quantity::*;

use super::*;
use crate::{Level, Warning};

/// Ten requests of 20 tokens, and a page whose histograms have these means in milliseconds.
fn stage(times: ClientTimes, means: &[(Quantity, f64)]) -> Stage {
    let mut stage = Stage::default().histograms("x", 10.0, means).requests(10, |_, _| {});
    stage.client.times = times;
    stage
}

fn times(ttft: f64, tpot: f64) -> ClientTimes {
    let e2e = Some(ttft + 19.0 * tpot);
    ClientTimes { ttft: Some(ttft), tpot: Some(tpot), pooled_tpot: Some(tpot), e2e, ..ClientTimes::default() }
}

fn means(ttft: f64, tpot: f64) -> [(Quantity, f64); 3] {
    [(TtftSeconds, ttft), (TpotSeconds, tpot), (E2eSeconds, ttft + 19.0 * tpot)]
}

#[track_caller]
fn disagreement(stage: Stage, level: Level, words: &str) -> ServerSummary {
    let (summary, _, warnings) = stage.analyzer.finish(&stage.client);
    let [Warning { code: WarningCode::ServerDisagrees, level: found, message, .. }] = &warnings[..] else {
        panic!("{warnings:?}")
    };
    assert!(*found == level && message.contains(words), "{found}: {message}");
    summary.unwrap()
}

#[test]
fn figures_within_3_ms_or_5_percent_agree() {
    for (ours, theirs) in [(times(24.9, 5.9), means(22.0, 5.8)), (times(1040.0, 31.0), means(1000.0, 30.0))] {
        let (summary, codes) = stage(ours, &theirs).finish();
        assert_eq!(codes, []);
        assert!((summary.cross_check.tpot_mean_ms.unwrap().server - theirs[1].1).abs() < 1e-9);
    }
}

#[test]
fn a_first_token_that_alone_is_late_is_a_warning() {
    let summary =
        disagreement(stage(times(46.0, 4.5), &means(22.0, 5.8)), Level::Warning, "46 ms here and 22 ms");
    assert_eq!(kinds(&summary), []);
}

#[test]
fn a_pace_faster_than_the_servers_is_a_warning() {
    disagreement(
        stage(times(100.0, 4.0), &[(TpotSeconds, 30.0)]),
        Level::Warning,
        "TPOT is 4 ms here and 30 ms",
    );
}

#[test]
fn gaps_counted_for_each_step_give_the_pace_for_each_token() {
    // Three tokens to a step of 30 ms: the 190 later tokens took 1.9 s.
    let mut stage =
        Stage::default().histograms("x", 190.0 / 3.0, &[(ItlSeconds, 30.0)]).requests(10, |_, _| {});
    stage.client.times = times(100.0, 10.0);
    let (summary, codes) = stage.finish();
    assert!(codes.is_empty() && (summary.cross_check.tpot_mean_ms.unwrap().server - 10.0).abs() < 0.1);
}

#[test]
fn a_small_or_explained_delay_is_a_note_that_says_why() {
    disagreement(stage(times(48.0, 20.0), &means(40.0, 20.0)), Level::Note, "its HTTP server");
    let far = ClientTimes { round_trip: 78.0, ..times(120.0, 20.0) };
    disagreement(stage(far, &means(40.0, 20.0)), Level::Note, "round trip over the network takes 78 ms");
}

#[test]
fn tokens_that_a_parser_holds_back_are_not_blamed_on_the_network() {
    let held = ClientTimes { e2e: Some(420.0), ..times(100.0, 20.0) };
    let counted = stage(ClientTimes { held_back: 60.0, ..held }, &means(40.0, 20.0));
    assert_eq!(kinds(&disagreement(counted, Level::Note, "parser")), []);
    assert_eq!(kinds(&disagreement(stage(held, &means(40.0, 20.0)), Level::Warning, "parser")), []);

    let proxied = disagreement(stage(times(400.0, 20.0), &means(40.0, 20.0)), Level::Warning, "a proxy");
    assert_eq!(kinds(&proxied), [Diagnosis::OutsideServer]);
}

#[test]
fn a_histogram_of_other_requests_is_not_compared() {
    let mut stage = Stage::default().histograms("x", 20.0, &means(10.0, 1.0)).requests(10, |_, _| {});
    stage.client.times = times(400.0, 20.0);
    let (summary, codes) = stage.finish();
    assert_eq!((summary.cross_check.ttft_mean_ms, kinds(&summary), codes), (None, vec![], vec![]));
}

#[test]
fn counts_that_differ_without_other_requests_are_a_disagreement() {
    let counted = |requests, tokens| {
        Stage::default()
            .series("x", &[(Requests, &[0.0, requests]), (OutputTokens, &[0.0, tokens])])
            .requests(4, |_, _| {})
    };
    disagreement(counted(2.0, 40.0), Level::Warning, "leave out some workers");
    disagreement(counted(4.0, 160.0), Level::Warning, "160 output tokens against this run's 80");
    disagreement(counted(4.0, 40.0), Level::Warning, "do not count alike");
    assert_eq!(counted(4.0, 80.0).finish().1, []);
}

#[test]
fn counters_show_a_warm_cache_that_replies_do_not() {
    let codes = |hits, expected| {
        let rows: &[(Quantity, &[f64])] = &[(PrefixHits, &[0.0, hits]), (PrefixQueries, &[0.0, 100.0])];
        let mut stage = Stage::default().series("x", rows);
        stage.client.expected_cache_share = Some(expected);
        stage.finish().1
    };
    assert_eq!(codes(97.0, 0.1), [WarningCode::UnplannedCacheHits]);
    assert_eq!([codes(12.0, 0.1), codes(97.0, 0.95)], [[], []]);
}

#[test]
fn a_page_that_several_servers_answer_gives_nothing() {
    let pages: [&[(Quantity, &[f64])]; 3] = [
        &[(OutputTokens, &[9000.0, 50.0, 9040.0, 90.0]), (Preemptions, &[40.0, 0.0, 40.0, 0.0])],
        &[(OutputTokens, &[9000.0, 9010.0, 5000.0])],
        &[(OutputTokens, &[10.0, 20.0, 70.0]), (StartTime, &[7.0, 7.0, 5.0])],
    ];
    for rows in pages {
        let stage = Stage::default().series("x", rows).requests(4, |_, _| {});
        let (summary, _, warnings) = stage.analyzer.finish(&stage.client);
        assert_eq!(
            (summary, warnings.len(), warnings[0].code),
            (None, 1, WarningCode::MixedMetrics),
            "{rows:?}"
        );
    }
}

#[test]
fn the_workers_pages_replace_the_balancers() {
    for balancer in [[10.0, 50.0, 50.0], [10.0, 0.0, 50.0]] {
        let mut stage = Stage::default()
            .series("http://router/metrics", &[(OutputTokens, &balancer)])
            .series("http://a/metrics", &[(OutputTokens, &[10.0, 50.0])])
            .series("http://b/metrics", &[(OutputTokens, &[0.0, 40.0])])
            .requests(4, |_, _| {});
        stage.client.urls = vec!["http://router/v1".into()];
        let (summary, codes) = stage.finish();
        assert_eq!((summary.counters.output_tokens, codes), (Some(80), vec![]));
    }
}

#[test]
fn a_counter_that_ignores_embeddings_is_no_disagreement() {
    let codes = |counted: f64| {
        let stage = Stage::default().series("x", &[(InputTokens, &[0.0, counted])]);
        stage.requests(4, |_, request| request.output_tokens = None).finish().1
    };
    assert_eq!(codes(0.0), []);
    assert_eq!(codes(7.0), [WarningCode::ServerDisagrees]);
}
