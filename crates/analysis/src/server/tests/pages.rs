//! Counters, gauges, histograms and energy.

use record::Quantity::*;

use super::*;

#[test]
fn counters_are_changes_summed_over_labels_and_pages() {
    let tokens = |labels, value| sample(OutputTokens, labels, value);
    let readings = [vec![tokens("a", 100.0)], vec![], vec![tokens("a", 130.0), tokens("late", 5.0)]];
    let (summary, _) =
        Stage::default().page("x", readings).series("y", &[(OutputTokens, &[7.0, 9.0])]).finish();
    assert_eq!((summary.counters.output_tokens, summary.counters.requests), (Some(37), None));
}

#[test]
fn a_counter_that_restarts_keeps_what_it_had_counted() {
    let (summary, codes) =
        Stage::default().series("x", &[(OutputTokens, &[100.0, 150.0, 20.0, 120.0])]).finish();
    assert_eq!((summary.counters.output_tokens, summary.counter_resets, codes), (Some(170), 1, vec![]));
}

#[test]
fn a_histogram_restarts_as_a_whole() {
    let reading = |fast: f64, all: f64| {
        let bucket = |le, value| Sample { le: Some(le), ..sample(TtftSeconds, "", value) };
        let part = |name: &str, value| Sample { name: name.into(), ..sample(TtftSeconds, "", value) };
        vec![bucket(0.1, fast), bucket(f64::INFINITY, all), part("t_count", all), part("t_sum", all / 4.0)]
    };
    let ttft =
        Stage::default().page("x", [reading(5.0, 50.0), reading(8.0, 8.0)]).finish().0.latencies_ms.ttft;
    assert_eq!(ttft.map(|ttft| (ttft.count, ttft.mean, ttft.p50)), Some((8, Some(250.0), Some(50.0))));
}

#[test]
fn counters_are_unknown_if_either_end_was_missed() {
    for missed in [Moment::Before, Moment::After] {
        let mut stage = Stage::default();
        for (at_s, moment) in [(0.0, Moment::Before), (1.0, Moment::During), (2.0, Moment::After)] {
            let page = vec![sample(OutputTokens, "", at_s), sample(Running, "", 3.0)];
            stage.scrape("x", moment, at_s, if moment == missed { Err("slow".into()) } else { Ok(page) });
        }
        let (summary, codes) = stage.finish();
        assert_eq!((summary.counters.output_tokens, codes), (None, vec![WarningCode::MetricsUnavailable]));
        assert_eq!(summary.gauges.running.unwrap().max, 3.0);
    }
}

#[test]
fn a_second_shards_readings_of_the_same_page_add_nothing() {
    let rows: &[(Quantity, &[f64])] = &[(OutputTokens, &[10.0, 20.0, 30.0])];
    let (summary, _) = Stage::default().series("x", rows).series("x", rows).finish();
    assert_eq!((summary.counters.output_tokens, summary.counter_resets), (Some(20), 0));
}

#[test]
fn gauges_cover_only_the_load_and_the_fullest_cache_counts() {
    let worker = |queued, used| [sample(Queued, "", queued), sample(KvCacheUse, "", used)];
    let both = |a: [Sample; 2], b: [Sample; 2]| [a, b].concat();
    let idle = || both(worker(0.0, 0.0), worker(0.0, 0.0));
    let gauges = Stage::default()
        .page("x", [idle(), both(worker(2.0, 0.8), worker(3.0, 0.2)), idle()])
        .finish()
        .0
        .gauges;
    assert_eq!((gauges.queued, gauges.kv_cache_use), (Stat::of([5.0]), Stat::of([0.8])));
}

#[test]
fn a_long_series_is_bounded_and_keeps_its_peak() {
    let queued: Vec<f64> = (0..2000).map(|second| if second == 1234 { 99.0 } else { 1.0 }).collect();
    let stage = Stage::default().series("x", &[(Queued, &queued)]);
    let points = stage.analyzer.finish(&stage.client).1.points;
    assert_eq!((points.len(), points[308].at_s, points[308].queued), (500, 1232.0, Some(99.0)));
}

#[test]
fn each_engines_way_of_counting_prefix_hits_gives_the_rate() {
    let ways: [&[(Quantity, &[f64])]; 4] = [
        &[(PrefixHits, &[9.0, 10.0]), (PrefixQueries, &[9.0, 13.0])],
        &[(PrefixHits, &[0.0, 1.0]), (PrefixMisses, &[0.0, 3.0])],
        &[(CachedTokens, &[0.0, 25.0]), (InputTokens, &[0.0, 100.0])],
        &[(PrefixHitRate, &[0.9, 0.25, 0.9])],
    ];
    for rows in ways {
        assert_eq!(Stage::default().series("x", rows).finish().0.prefix_hit_rate, Some(0.25), "{rows:?}");
    }
}

#[test]
fn acceptance_is_unknown_without_drafts() {
    let rate = |drafts| {
        let rows: &[(Quantity, &[f64])] =
            &[(DraftTokens, &[0.0, drafts]), (AcceptedTokens, &[0.0, drafts * 0.75])];
        Stage::default().series("x", rows).finish().0.speculative_acceptance
    };
    assert_eq!([rate(8.0), rate(0.0)], [Some(0.75), None]);
}

#[test]
fn energy_comes_from_a_counter_that_keeps_up() {
    let rows: &[(Quantity, &[f64])] =
        &[(EnergyJoules, &[5e6, 5e6 + 300.0, 5e6 + 800.0]), (PowerWatts, &[1.0; 3])];
    let (summary, codes) = Stage::default().series("gpu", rows).requests(4, |_, _| {}).finish();
    let energy = summary.energy.unwrap();
    assert_eq!((energy.joules, energy.watts, energy.joules_per_output_token), (800.0, 400.0, Some(10.0)));
    assert_eq!(codes, []);
}

#[test]
fn a_stale_counter_gives_way_to_power_with_a_warning() {
    let rows: &[(Quantity, &[f64])] =
        &[(EnergyJoules, &[0.0, 0.0, 9000.0, 9000.0]), (PowerWatts, &[300.0; 4])];
    let (summary, codes) = Stage::default().series("gpu", rows).finish();
    assert_eq!((summary.energy.unwrap().joules, codes), (900.0, vec![WarningCode::CoarseEnergySamples]));
    let (frozen, codes) = Stage::default().series("gpu", &[(EnergyJoules, &[7.0; 3])]).finish();
    assert_eq!((frozen.energy, codes), (None, vec![WarningCode::CoarseEnergySamples]));
}

#[test]
fn only_work_beyond_what_we_can_have_caused_is_other_traffic() {
    let is_named = |quantity, counted: f64, change: fn(u64, &mut RequestRecord)| {
        let stage = Stage::default().series("x", &[(quantity, &[0.0, counted])]).requests(4, change);
        stage.finish().1 == [WarningCode::OtherTraffic]
    };
    for (quantity, ours, more) in
        [(Requests, 4.0, 5.0), (InputTokens, 400.0, 450.0), (OutputTokens, 80.0, 100.0)]
    {
        assert!(!is_named(quantity, ours, |_, _| {}) && is_named(quantity, more, |_, _| {}), "{quantity}");
    }
    assert!(!is_named(InputTokens, 100.0, |_, _| {}), "llama.cpp leaves out cached tokens");

    let hung_up = |_, request: &mut RequestRecord| {
        (request.outcome, request.output_tokens) = (Outcome::Cancelled, None);
    };
    assert!(!is_named(OutputTokens, 80.0, hung_up) && is_named(OutputTokens, 100.0, hung_up));
    assert!(is_named(OutputTokens, 80.0, |_, request| request.plan.warmup = true), "it precedes the scrapes");
}

#[test]
fn two_workers_or_other_shards_are_not_other_traffic() {
    let worker =
        |output| [(Requests, [0.0, 4.0]), (InputTokens, [0.0, 400.0]), (OutputTokens, [0.0, output])];
    let stage = [("context", worker(4.0)), ("generation", worker(80.0))]
        .iter()
        .fold(Stage::default(), |stage, (name, rows)| {
            stage.series(name, &rows.each_ref().map(|(of, values)| (*of, &values[..])))
        });
    assert_eq!(stage.requests(4, |_, _| {}).finish().1, []);

    let mut shard = Stage::default().series("x", &[(Requests, &[0.0, 8.0])]).requests(4, |_, _| {});
    shard.client.partial = true;
    assert_eq!(shard.finish().1, []);
}

#[test]
fn a_queue_gauge_alone_gives_the_wait_by_littles_law() {
    let stage = Stage::default().series("x", &[(Queued, &[0.0, 6.0, 6.0, 0.0])]).requests(30, |_, _| {});
    let (summary, _) = stage.client(800.0, 3.0).finish();
    assert_eq!(kinds(&summary), [Diagnosis::QueueBound]);
    assert!(summary.diagnosis[0].message.contains("600 ms (75%) of the mean TTFT of 800 ms"));
}

#[test]
fn a_cache_is_full_when_it_holds_requests_up() {
    let diagnose = |used: f64, queued: f64, preempted: f64| {
        let rows: &[(Quantity, &[f64])] =
            &[(KvCacheUse, &[used; 3]), (Queued, &[queued; 3]), (Preemptions, &[0.0, 0.0, preempted])];
        kinds(&Stage::default().series("x", rows).finish().0) == [Diagnosis::KvCacheFull]
    };
    assert!(diagnose(0.93, 2.0, 0.0) && diagnose(0.99, 0.0, 0.0) && diagnose(0.7, 0.0, 3.0));
    assert!(!diagnose(0.93, 0.0, 0.0) && !diagnose(0.5, 2.0, 0.0));
}

#[test]
fn a_blank_first_reading_is_no_baseline() {
    let tokens = |value| vec![sample(OutputTokens, "", value)];
    for first in [vec![], tokens(f64::NAN)] {
        let (summary, _) = Stage::default().page("x", [first, tokens(5040.0), tokens(5080.0)]).finish();
        assert_eq!(summary.counters.output_tokens, None);
    }
}
