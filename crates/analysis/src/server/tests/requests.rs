//! Per-request timings: their join, their breakdown and what they show.

use record::Phase::*;

use super::*;

fn numbered(id: u64, phases: &[(Phase, f64)]) -> ServerTiming {
    ServerTiming { id: Some(id.to_string()), ..timing(phases) }
}

fn with_ids(index: u64, request: &mut RequestRecord) {
    request.reply_id = Some(format!("chatcmpl-{}", u64::MAX - index));
    request.ended = Nanos::from_millis(500 + 100 * index as i64);
}

#[test]
fn the_remainder_is_the_clients_latency_less_the_phases_without_warmup() {
    let stage = Stage::default().requests(3, |index, request| {
        request.plan.warmup = index == 0;
        request.server = Some(Box::new(timing(&[(Prefill, 100.125), (Decode, 390.0)])));
    });
    let (summary, _) = stage.finish();
    assert_eq!((summary.timings.timings_checked, summary.timings_matched), (2, Some(Matching::InReply)));
    assert_eq!(
        [summary.timings.phase(Unexplained), summary.timings.phase(Queue)],
        [Stat::of([9.875; 2]), None]
    );
}

#[test]
fn polled_timings_join_their_requests_by_id_in_any_order() {
    let timings =
        [(2, 690.0), (0, 1.0), (1, 590.0)].map(|(index, ms)| numbered(u64::MAX - index, &[(Decode, ms)]));
    let stage = Stage::default().requests(3, |index, request| {
        with_ids(index, request);
        request.plan.warmup = index == 0;
    });
    let (summary, _) = stage.polled(timings).finish();
    assert_eq!((summary.timings.timings_checked, summary.timings_matched), (2, Some(Matching::ById)));
    assert_eq!(summary.timings.phase(Unexplained), Stat::of([10.0; 2]));
}

#[test]
fn ids_that_repeat_or_differ_leave_distributions() {
    for ids in [[u64::MAX; 2], [1, 2]] {
        let (summary, _) = Stage::default()
            .requests(2, with_ids)
            .polled(ids.map(|id| numbered(id, &[(Decode, 5.0)])))
            .finish();
        assert_eq!(
            (summary.timings_matched, summary.timings.phase(Unexplained)),
            (Some(Matching::Unmatched), None)
        );
        assert_eq!(summary.timings.phase(Decode).unwrap().count, 2);
    }
}

#[test]
fn workers_transfers_and_broken_rules_are_counted_apart() {
    let record = |context: &str, prefill, broken: &[&str]| ServerTiming {
        context_server: Some(context.into()),
        generation_server: Some("g".into()),
        kv_transfer_bytes: Some(40_000_000),
        broken: broken
            .iter()
            .map(|rule| BrokenRule { rule: (*rule).into(), example: context.into() })
            .collect(),
        ..timing(&[(Prefill, prefill), (KvTransfer, 20.0)])
    };
    let records =
        [record("a", 10.0, &["rare", "common"]), record("b", 30.0, &["common"]), record("b", 40.0, &[])];
    let (ServerSummary { timings, .. }, codes) = Stage::default().polled(records).finish();
    assert_eq!((timings.timings_inconsistent, codes), (2, vec![WarningCode::ServerTimingsInconsistent]));
    assert_eq!(timings.broken_rules[0], RuleCount { rule: "common".into(), count: 2, example: "a".into() });
    assert_eq!(timings.by_context_server["b"].phases_ms[&Prefill].unwrap().mean, 35.0);
    assert_eq!(
        (timings.by_generation_server["g"].requests, timings.kv_transfer_gb_per_s.unwrap().p50),
        (3, 2.0)
    );
}

#[test]
fn the_diagnosis_follows_the_phase_that_dominates() {
    let diagnose = |[queue, prefill, transfer, decode]: [f64; 4], outside: f64| {
        let phases = [(Queue, queue), (Prefill, prefill), (KvTransfer, transfer), (Decode, decode)];
        kinds(
            &Stage::default()
                .polled([timing(&phases)])
                .client(queue + prefill + transfer + outside, 1.0)
                .finish()
                .0,
        )
    };
    assert_eq!(diagnose([5.0, 200.0, 10.0, 2000.0], 3.0), []);
    assert_eq!(diagnose([8.0, 2.0, 0.0, 1.0], 9.0), [], "too short to matter");
    assert_eq!(diagnose([700.0, 200.0, 10.0, 2000.0], 3.0), [Diagnosis::QueueBound]);
    assert_eq!(diagnose([5.0, 900.0, 10.0, 300.0], 3.0), [Diagnosis::PrefillBound]);
    assert_eq!(diagnose([5.0, 200.0, 400.0, 2000.0], 3.0), [Diagnosis::TransferBound]);
    assert_eq!(diagnose([5.0, 200.0, 10.0, 2000.0], 300.0), [Diagnosis::OutsideServer]);
}

#[test]
fn a_server_that_does_not_time_its_queue_gets_no_blame_shifted_outside() {
    let stage = Stage::default().polled([timing(&[(Prefill, 100.0), (Decode, 900.0)])]).client(2000.0, 1.0);
    let (summary, _) = stage.finish();
    assert_eq!((kinds(&summary), summary.cross_check.ttft_mean_ms), (vec![], None));
}

#[test]
fn ollamas_untimed_rest_is_queueing_only_as_far_as_it_fits_before_the_first_token() {
    let split = |ttft_ms: Option<i64>| {
        let at = |ms| Chunk {
            at: Nanos::from_millis(ms),
            read_lag_us: None,
            tokens: None,
            kind: ChunkKind::Answer,
            shared_read: false,
        };
        let stage = Stage { chunks: ttft_ms.map(at).into_iter().collect(), ..Stage::default() };
        let phases = [(Load, 20.0), (Queue, 200.0), (Prefill, 80.0), (Decode, 199.0)];
        let timings = stage
            .requests(1, |_, request| request.server = Some(Box::new(timing(&phases))))
            .finish()
            .0
            .timings;
        [Queue, Decode, Unexplained].map(|phase| timings.phase(phase).map(|stat| stat.mean))
    };
    assert_eq!(split(Some(301)), [200.0, 199.0, 1.0].map(Some));
    assert_eq!(split(Some(105)), [5.0, 394.0, 1.0].map(Some));
    assert_eq!(split(None), [None, Some(199.0), Some(201.0)]);
}
