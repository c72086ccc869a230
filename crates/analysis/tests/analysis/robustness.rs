//! Records as a damaged file or an odd server may give them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use record::{Chunk, ChunkKind, ErrorKind, Exchange, Failure, Nanos, Outcome, Phase, Prices, ServerTiming};
use tokometer_analysis::definitions::{Restater, Tool};
use tokometer_analysis::{Scratch, Summary};

use crate::support::*;

fn moment() -> impl Strategy<Value = Nanos> {
    prop_oneof![4 => 0..2_000_000_000i64, 1 => prop::sample::select(vec![i64::MIN, -1, 0, i64::MAX])]
        .prop_map(Nanos)
}

fn count() -> impl Strategy<Value = Option<u32>> {
    prop::option::of(prop_oneof![0..40u32, Just(u32::MAX)])
}

prop_compose! {
    fn chunk()(at in moment(), read_lag_us in count(), tokens: Option<u16>, reasoning: bool, shared_read: bool) -> Chunk {
        Chunk { at, read_lag_us, tokens, kind: if reasoning { ChunkKind::Reasoning } else { ChunkKind::Tool }, shared_read }
    }
}

prop_compose! {
    fn exchange()(
        chunks in prop::collection::vec(chunk(), 0..6),
        times in prop::array::uniform6(moment()),
        counts in prop::array::uniform8(count()),
        outcome_kind in 0..8,
        load_ms in prop::sample::select(vec![f64::NAN, f64::INFINITY, -1.0, 600.0]),
        words in ".{0,5}",
    ) -> Exchange {
        with(reply(0.0, 0.0, 0, 0.0), |Exchange { request: it, chunks: ours }| {
            *ours = chunks;
            [it.due, it.ended, it.slot_wait, it.client_stall] = [times[0], times[1], times[2], times[3]];
            (it.sent, it.connect) = ((outcome_kind != 2).then_some(times[4]), Some(times[5]));
            [it.input_tokens, it.output_tokens, it.reasoning_tokens] = [0, 1, 2].map(|at| counts[at].and_then(usage));
            [it.cached_tokens, it.plan.input_tokens, it.plan.output_tokens, it.plan.shared_tokens] =
                [3, 4, 5, 6].map(|at| counts[at]);
            (it.plan.turn, it.plan.class) = (counts[7].unwrap_or(0), Some(words.as_str().into()));
            it.server = Some(Box::new(ServerTiming { phases_ms: [(Phase::Load, load_ms)].into(), ..ServerTiming::default() }));
            it.outcome = match outcome_kind {
                0 => Outcome::Cancelled,
                1 => Outcome::Failed(Failure::new(ErrorKind::Timeout, words)),
                _ => Outcome::Ok,
            };
        })
    }
}

prop_compose! {
    fn any_run()(exchanges in prop::collection::vec(exchange(), 0..70), closed: bool) -> TestRun {
        TestRun::of(if closed { ONE_STREAM } else { rate(5.0) }, exchanges).set(|info| {
            info.slo = Some("ttfo.p50<1s,itl.p90<5ms,e2e.mean<1s,tpot.max<1s,error_rate<1%".into());
            info.prices = Prices { per_hour: Some(2.0), ..Prices::default() };
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_records_give_a_summary_that_reads_back(run in any_run(), other in any_run()) {
        let analysis = run.analyse();
        let json = serde_json::to_value(&analysis.summary).unwrap();
        crate::conform::validate(&json);
        prop_assert_eq!(&serde_json::from_value::<Summary>(json).unwrap(), &analysis.summary);
        compared(&[analysis], &[other.analyse()], &[]).ok();
        for &tool in Tool::ALL {
            let mut restater = Restater::new(tool, &Scratch::default());
            run.entries.iter().for_each(|entry| restater.push(entry));
            prop_assert_eq!(restater.finish(&run.info).stages[0].requests, run.stage().requests);
        }
    }

    #[test]
    fn the_order_of_reports_changes_no_byte(run in any_run()) {
        let mut reversed = run.clone();
        reversed.entries.reverse();
        let [ours, theirs] = [run, reversed].map(|run| serde_json::to_string(&run.analyse().summary).unwrap());
        prop_assert_eq!(ours, theirs);
    }
}

#[test]
fn a_server_cannot_make_the_summary_grow_without_bound() {
    let word =
        |at: u32| at.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>().repeat(900);
    let exchanges = back_to_back(600, |at, it| match at % 2 {
        0 => it.request.finish_reason = Some(word(at)),
        _ => *it = failure(0.0, ErrorKind::Malformed, &word(at)),
    });
    let stage = TestRun::of(ONE_STREAM, exchanges).stage();
    assert_eq!(stage.error_groups.iter().map(|group| group.count).sum::<u64>(), 300);
    assert_eq!(stage.finish_reasons.values().sum::<u64>(), 300);
    assert!(serde_json::to_string(&stage).unwrap().len() < 50_000);
}
