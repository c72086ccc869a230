//! Each warning fires on its cause, and not on what only looks like it.

use record::{ErrorKind, Exchange, Load, Model, Stop, TokenSource};
use tokometer_analysis::WarningCode::{self, *};

use crate::support::*;

fn codes(count: u32, change: impl Fn(u32, &mut Exchange)) -> Vec<WarningCode> {
    TestRun::of(ONE_STREAM, back_to_back(count, change)).codes()
}

#[test]
fn a_clean_run_has_no_warning() {
    for load in [ONE_STREAM, rate(1.0 / 0.3), Load::Replay] {
        assert_eq!(TestRun::of(load, back_to_back(100, |_, _| ())).stage().warnings, []);
    }
}

#[test]
fn a_percentile_needs_a_value_beyond_it() {
    let warnings = |count, slo: Option<&str>| {
        let run =
            TestRun::of(ONE_STREAM, back_to_back(count, |_, _| ())).set(|it| it.slo = slo.map(Into::into));
        run.stage().warnings.into_iter().map(|it| format!("{} {}", it.message, it.remedy)).collect::<String>()
    };
    assert!(warnings(9, None).contains("(9) to support p90 or p99. Go by the median, or send at least 100"));
    assert!(warnings(19, None).contains("(19) to support p99."));
    assert!(
        warnings(100, Some("ttft.p99.9<1s"))
            .contains("support p99.9. Go by the median, or send at least 1000 ")
    );
}

#[test]
fn chunks_that_come_together_are_a_buffer_and_have_no_pace() {
    let shapes: [fn(&mut Exchange); 4] = [
        |it| merge(&mut it.chunks),
        |it| it.chunks.chunks_mut(11).for_each(merge),
        |it| merge(&mut it.chunks[..15]),
        |it| {
            (0..)
                .zip(&mut it.chunks)
                .for_each(|(index, chunk)| chunk.at = it.request.ended + ms(0.01 * f64::from(index)))
        },
    ];
    for shape in shapes {
        let change = |_, it: &mut Exchange| {
            shape(it);
            it.request.client_stall = ms(3.0);
        };
        let run = TestRun::of(ONE_STREAM, back_to_back(4, change));
        assert_eq!((run.codes(), run.stage().tpot_ms), (vec![BufferedStream], None));
    }
}

#[test]
fn speculative_bursts_are_neither_a_buffer_nor_a_slow_client() {
    let change = |_, it: &mut Exchange| {
        it.chunks.chunks_mut(3).for_each(merge);
        it.request.client_stall = ms(2.0);
    };
    assert_eq!(codes(100, change), []);
}

#[test]
fn a_burst_that_a_stall_explains_is_the_clients() {
    let change = |_, it: &mut Exchange| {
        merge(&mut it.chunks);
        it.request.client_stall = ms(250.0);
    };
    assert_eq!(codes(4, change), [ClientOverloaded]);
}

#[test]
fn stalls_matter_once_they_move_a_figure() {
    let stalled = |every: u32, from: usize| {
        codes(1000, |at, it| {
            if at % every == 0 {
                merge(&mut it.chunks[from..from + 2]);
                it.request.client_stall = ms(12.0);
            }
        })
    };
    // One first token in 200 that is 10 ms late adds 0.05 ms to the mean.
    assert_eq!([stalled(200, 0), stalled(2, 5)], [[ClientOverloaded]; 2]);
    assert_eq!([stalled(1000, 0), stalled(20, 5)], [[]; 2]);
}

#[test]
fn a_late_read_matters_only_without_the_kernels_stamp() {
    assert_eq!(codes(20, |_, it| it.chunks.iter_mut().for_each(|chunk| chunk.read_lag_us = Some(8000))), []);
    let unstamped = |stall| {
        codes(20, |_, it| {
            it.chunks.iter_mut().for_each(|chunk| chunk.read_lag_us = None);
            it.request.client_stall = ms(stall);
        })
    };
    assert_eq!([unstamped(0.2), unstamped(8.0)], [vec![], vec![ClientOverloaded]]);
}

#[test]
fn late_sends_are_the_clients_unless_a_slot_or_a_connection_held_them() {
    for load in [ONE_STREAM, rate(3.0)] {
        let late = |excuse: fn(&mut Exchange)| {
            let change = |_, it: &mut Exchange| {
                it.request.due = it.request.due - ms(40.0);
                excuse(it);
            };
            TestRun::of(load, back_to_back(20, change)).codes()
        };
        assert_eq!(late(|_| ()), [ClientOverloaded]);
        assert_eq!(
            [late(|it| it.request.slot_wait = ms(39.0)), late(|it| it.request.connect = Some(ms(39.0)))],
            [[]; 2]
        );
    }
}

#[test]
fn a_busy_worker_a_file_limit_and_a_spent_budget_are_named() {
    let clean = TestRun::of(ONE_STREAM, back_to_back(4, |_, _| ()));
    assert_eq!(
        clean.clone().set(|it| it.stages[0].end.as_mut().unwrap().client.busy = 0.95).codes(),
        [ClientOverloaded]
    );
    assert_eq!(
        clean.set(|it| it.stages[0].end.as_mut().unwrap().stop = Stop::TokenBudget).codes(),
        [StoppedEarly]
    );
    assert_eq!(
        TestRun::of(ONE_STREAM, [failure(0.0, ErrorKind::Client, "open files")]).codes(),
        [ClientOverloaded]
    );
}

#[test]
fn a_rate_is_not_reached_where_slots_or_the_server_hold_it_back() {
    let slotted = back_to_back(8, |at, it| {
        (it.request.due, it.request.slot_wait) = (ms(f64::from(at) * 100.0), ms(f64::from(at) * 200.0));
    });
    let stage = TestRun::of(rate(10.0), slotted).stage();
    assert_eq!(stage.warnings[0].code, RateNotReached);
    assert!(stage.warnings[0].message.contains("at 10 a second but left at 3.33"), "{:?}", stage.warnings);

    let queued = (0..100).map(|at| reply(f64::from(at) * 100.0, 50.0 + f64::from(at) * 25.0, 2, 10.0));
    let stage = TestRun::of(rate(10.0), queued).stage();
    assert_eq!(stage.warnings[0].code, RateNotReached);
    assert!(stage.warnings[0].message.contains("about 80% of the rate"), "{:?}", stage.warnings);
}

#[test]
fn a_drift_or_a_stage_of_only_ramp_up_and_drain_is_not_steady() {
    let warming = || (0..100).map(|at| reply(f64::from(at) * 500.0, 200.0 - f64::from(at), 21, 10.0));
    assert_eq!(TestRun::of(ONE_STREAM, warming()).codes(), [NotSteady]);
    assert_eq!(TestRun::of(Load::Replay, warming()).codes(), []);
    assert_eq!(
        TestRun::of(Load::Concurrency(50), (0..50).map(|_| reply(0.0, 100.0, 21, 10.0))).codes(),
        [NotSteady]
    );
}

#[test]
fn short_replies_and_counts_by_chunk_are_named() {
    assert_eq!(codes(4, |_, it| it.request.plan.output_tokens = Some(100)), [ShortOutputs]);
    assert_eq!(codes(4, |_, it| it.request.plan.output_tokens = Some(22)), []);
    assert_eq!(codes(4, |_, it| it.request.plan.output_tokens = None), []);
    let by_chunks = |reason: &str| {
        codes(4, |_, it| {
            it.request.output_tokens.as_mut().unwrap().source = TokenSource::Chunks;
            (it.request.plan.output_tokens, it.request.finish_reason) = (Some(100), Some(reason.into()));
        })
    };
    assert_eq!(
        [by_chunks("length"), by_chunks("stop")],
        [vec![EstimatedTokens], vec![ShortOutputs, EstimatedTokens]]
    );
}

#[test]
fn a_prompt_is_truncated_where_the_server_counts_far_less_or_stops_at_its_limit() {
    let counted = |planned, reported| {
        let change = |_, it: &mut Exchange| {
            (it.request.plan.input_tokens, it.request.input_tokens) = (Some(planned), usage(reported))
        };
        TestRun::of(ONE_STREAM, back_to_back(4, change))
    };
    assert_eq!(counted(4000, 2050).codes(), [PromptTruncated]);
    assert_eq!([counted(4400, 4096).codes(), counted(128, 128).codes(), counted(20, 12).codes()], [[]; 3]);
    let model = Model { id: "m".into(), context_tokens: Some(4096), ..Model::default() };
    assert_eq!(counted(4400, 4096).set(|info| info.target.models = vec![model]).codes(), [PromptTruncated]);
    let guessed =
        |reported| counted(4000, reported).set(|info| info.stages[0].plan.input_tokens = None).codes();
    assert_eq!([guessed(2800), guessed(2050)], [vec![], vec![PromptTruncated]]);
}

#[test]
fn cache_hits_beyond_the_template_and_the_plan_are_named() {
    let cached = |input, shared, cached| {
        codes(4, |_, it| {
            (it.request.input_tokens, it.request.cached_tokens) = (usage(input), Some(cached));
            it.request.plan.shared_tokens = shared;
        })
    };
    assert_eq!(cached(100, Some(0), 99), [UnplannedCacheHits]);
    assert_eq!([cached(170, Some(0), 66), cached(130, Some(80), 108), cached(100, None, 99)], [[]; 3]);
    let repeated = codes(3, |at, it| {
        (it.request.plan.repeated, it.request.cached_tokens) = (at > 0, Some(at.min(1) * 99))
    });
    assert_eq!(repeated, [RepeatedPrompts]);
}

#[test]
fn a_burst_has_no_rate_to_fall_behind() {
    let burst = (0..100).map(|index| reply(0.0, f64::from(index + 1) * 50.0, 3, 10.0));
    assert!(!TestRun::of(Load::Replay, burst).codes().contains(&RateNotReached));
}
