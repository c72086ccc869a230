//! Diagnoses from the figures that each engine really gives when it is held up.

use record::Quantity::*;

use super::Diagnosis::*;
use super::*;

/// A gauge that stands at `value` through five scrapes.
fn standing(value: f64) -> [f64; 7] {
    [0.0, value, value, value, value, value, 0.0]
}

/// Dynamo's front end alone, with 8 slots and `running` of `in_flight` requests past their first token.
fn front_end(in_flight: f64, running: f64, [prefill, transfer, decode]: [f64; 3]) -> Stage {
    let rows: &[(Quantity, &[f64])] =
        &[(InFlight, &standing(in_flight)), (QueuedOrPrefilling, &standing(in_flight - running))];
    let phases = [
        (Phase::Routing, 1.0),
        (Phase::Prefill, prefill),
        (Phase::KvTransfer, transfer),
        (Phase::Decode, decode),
    ];
    let stage = Stage::default()
        .series("x", rows)
        .requests(100, |_, request| request.server = Some(Box::new(timing(&phases))));
    let mut stage =
        stage.client(prefill + transfer + 1.0, 100.0 / in_flight * (prefill + transfer + decode) / 1e3);
    (stage.client.slots, stage.client.kv_tokens) = (Some(8.0), Some(100_000.0));
    stage
}

#[test]
fn a_front_ends_requests_run_only_once_they_have_a_first_token() {
    let gauges = front_end(32.0, 8.0, [1200.0, 0.0, 400.0]).finish().0.gauges;
    assert_eq!([gauges.running, gauges.queued_or_prefilling].map(|gauge| gauge.unwrap().p50), [8.0, 24.0]);
}

#[test]
fn a_wait_inside_a_front_ends_phases_is_not_taken_for_work() {
    let diagnose = |stage: Stage| kinds(&stage.finish().0);
    assert_eq!(diagnose(front_end(32.0, 8.0, [1200.0, 0.0, 400.0])), [QueueBound]);
    assert_eq!(diagnose(front_end(32.0, 8.0, [40.0, 1450.0, 580.0])), [QueueBound]);
    assert_eq!(diagnose(front_end(4.0, 1.0, [70.0, 360.0, 95.0])), [TransferBound]);
    assert_eq!(diagnose(front_end(4.0, 1.0, [230.0, 0.0, 100.0])), [PrefillBound]);

    let mut small_cache = front_end(8.0, 2.0, [1200.0, 0.0, 400.0]);
    small_cache.client.kv_tokens = Some(300.0);
    assert_eq!(diagnose(small_cache), [KvCacheFull, QueueBound]);

    let mut unknown_limits = front_end(32.0, 8.0, [1200.0, 0.0, 400.0]);
    (unknown_limits.client.slots, unknown_limits.client.kv_tokens) = (None, None);
    assert_eq!(diagnose(unknown_limits), [], "no diagnosis is better than a wrong one");
}

#[test]
fn preempted_requests_in_the_queue_are_no_wait_for_a_first_token() {
    let preempted = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let stage = Stage::default().series("x", &[(Queued, &standing(4.0)), (Preemptions, &preempted)]);
    assert_eq!(kinds(&stage.requests(30, |_, _| {}).client(90.0, 10.0).finish().0), [KvCacheFull]);
}

#[test]
fn a_cache_that_has_no_room_for_one_more_is_full_whatever_its_gauge_shows() {
    let diagnose = |slots, capacity| {
        let rows: &[(Quantity, &[f64])] = &[
            (Running, &standing(8.0)),
            (Queued, &standing(8.0)),
            (KvCacheUse, &standing(0.7)),
            (KvCapacityTokens, &standing(capacity)),
        ];
        let mut stage = Stage::default().series("x", rows).requests(32, |_, _| {}).client(2000.0, 8.0);
        stage.client.slots = Some(slots);
        kinds(&stage.finish().0)
    };
    assert_eq!(diagnose(32.0, 1000.0), [KvCacheFull, QueueBound]);
    assert_eq!([diagnose(8.0, 1000.0), diagnose(32.0, 10_000.0)], [[QueueBound]; 2]);
}

#[test]
fn a_standing_queue_is_named_beside_a_larger_delay() {
    let stage = Stage::default().series("x", &[(Queued, &standing(3.0))]).histograms(
        "y",
        30.0,
        &[(TtftSeconds, 400.0), (QueueSeconds, 300.0)],
    );
    assert_eq!(
        kinds(&stage.requests(30, |_, _| {}).client(2000.0, 3.0).finish().0),
        [QueueBound, OutsideServer]
    );
}

#[test]
fn a_single_request_in_prefill_is_no_queue_though_the_engine_counts_it_as_waiting() {
    let diagnose = |running| {
        let stage = Stage::default().series("x", &[(Queued, &standing(1.0)), (Running, &standing(running))]);
        kinds(&stage.requests(10, |_, _| {}).client(200.0, 2.0).finish().0)
    };
    assert_eq!((diagnose(0.0), diagnose(1.0)), (vec![], vec![QueueBound]));
}

#[test]
fn one_long_prompt_at_a_time_is_prefill_bound_though_the_cache_has_no_room_for_two() {
    let rows: &[(Quantity, &[f64])] =
        &[(InFlight, &standing(1.0)), (QueuedOrPrefilling, &[0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0])];
    let phases = [(Phase::Routing, 7.0), (Phase::Prefill, 77.0), (Phase::Decode, 33.0)];
    let stage = Stage::default().series("x", rows);
    let mut stage =
        stage.requests(5, |_, request| request.server = Some(Box::new(timing(&phases)))).client(85.0, 0.6);
    (stage.client.slots, stage.client.kv_tokens) = (Some(8.0), Some(200.0));
    assert_eq!(kinds(&stage.finish().0), [PrefillBound]);
}
