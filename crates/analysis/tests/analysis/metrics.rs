//! Each metric's definition.

use std::collections::BTreeMap;

use record::{ErrorKind, Load, Outcome, Phase, PreflightFindings, Prices, ServerTiming, TokenSource};
use tokometer_analysis::summary::{Requests, Timestamps};
use tokometer_analysis::{Analyzer, Scratch, WarningCode};

use crate::support::*;

#[test]
fn latencies_run_from_the_send_to_the_token_chunks() {
    let stage = alone(with(reply(50.0, 200.0, 21, 10.0), |it| {
        (it.request.due, it.request.ended) = (ms(20.0), ms(900.0));
        it.chunks[7].read_lag_us = Some(1500);
        it.chunks[20].at = ms(490.0);
    }));
    near(mean(stage.ttft_ms), 200.0);
    near(mean(stage.ttfo_ms), 200.0);
    near(mean(stage.e2e_ms), 440.0);
    near(mean(stage.tpot_ms), 12.0);
    near(mean(stage.longest_stall_ms), 50.0);
    near(mean(stage.ttft_from_due_ms), 230.0);
    near(mean(stage.e2e_from_due_ms), 470.0);
    near(mean(stage.send_lag_ms), 30.0);
    near(mean(stage.read_lag_ms), 1.5);
    near(stage.output_tokens_per_s, 21.0 / 0.44);
    assert_eq!(stage.itl_ms.map(|itl| (itl.count, itl.mean, itl.max)), Some((20, 12.0, 50.0)));
    assert_eq!(stage.client.timestamps, Some(Timestamps::Kernel));
    assert_eq!(
        [stage.connect_ms, stage.slot_wait_ms, stage.reasoning_tokens, stage.cached_tokens],
        [None; 4]
    );
}

#[test]
fn a_first_chunk_is_one_token_unless_its_size_is_known() {
    let five_chunks = with(reply(0.0, 80.0, 5, 80.0), |it| it.request.output_tokens = usage(20));
    near(mean(alone(five_chunks.clone()).tpot_ms), 320.0 / 19.0);
    let sized = alone(with(five_chunks, |it| it.chunks.iter_mut().for_each(|chunk| chunk.tokens = Some(4))));
    near(mean(sized.tpot_ms), 20.0);
    near(mean(sized.itl_ms), 80.0);
}

#[test]
fn one_chunk_has_no_pace_and_an_unstreamed_reply_only_an_end() {
    let single = alone(with(reply(0.0, 80.0, 1, 0.0), |it| it.request.output_tokens = usage(20)));
    assert_eq!([single.tpot_ms, single.itl_ms, single.answer_tokens_per_s], [None; 3]);
    let whole = alone(with(reply(10.0, 400.0, 0, 0.0), |it| it.request.output_tokens = usage(20)));
    assert_eq!([whole.ttft_ms, whole.ttfo_ms, whole.tpot_ms, whole.itl_ms], [None; 4]);
    near(mean(whole.e2e_ms), 400.0);
    near(whole.output_tokens_per_s, 50.0);
}

#[test]
fn reasoning_and_answer_each_have_their_own_figures() {
    let stage = alone(with(reply(0.0, 100.0, 20, 10.0), |it| {
        think(it, 15);
        (0..)
            .zip(&mut it.chunks[15..])
            .for_each(|(index, chunk)| chunk.at = ms(390.0 + f64::from(index) * 50.0));
    }));
    near(mean(stage.reasoning_ttft_ms), 100.0);
    near(mean(stage.ttfo_ms), 390.0);
    near(mean(stage.reasoning_ms), 140.0);
    near(mean(stage.answer_ms), 200.0);
    near(mean(stage.answer_tokens), 5.0);
    near(mean(stage.reasoning_tokens_per_s), 100.0);
    near(mean(stage.answer_tokens_per_s), 20.0);
    near(mean(stage.overall_tokens_per_s), 20.0 / 0.59);
    assert_eq!(alone(with(reply(0.0, 100.0, 20, 10.0), |it| think(it, 20))).ttfo_ms, None);
}

#[test]
fn hidden_reasoning_counts_as_output_but_not_in_the_pace() {
    for summary_chunks in [0, 6] {
        let stage = alone(with(reply(0.0, 2000.0, 21 + summary_chunks, 10.0), |it| {
            think(it, summary_chunks);
            (it.request.reasoning_tokens, it.request.output_tokens) = (usage(500), usage(521));
        }));
        near(mean(stage.tpot_ms), 10.0);
        near(mean(stage.output_tokens), 521.0);
        assert_eq!(stage.reasoning_tokens_per_s, None);
    }
}

#[test]
fn reasoning_in_large_chunks_is_not_taken_for_a_summary() {
    let stage = alone(with(reply(0.0, 100.0, 21, 10.0), |it| {
        think(it, 11);
        (it.request.reasoning_tokens, it.request.output_tokens) = (usage(101), usage(111));
        it.request.reasoning_chars = 404;
    }));
    near(mean(stage.reasoning_tokens_per_s), 1000.0);
    near(mean(stage.tpot_ms), 200.0 / 110.0);
}

#[test]
fn loading_the_model_is_in_no_latency() {
    let loading = |load_ms| {
        let timing = ServerTiming { phases_ms: [(Phase::Load, load_ms)].into(), ..ServerTiming::default() };
        let exchange = with(reply(0.0, 3100.0, 21, 10.0), |it| it.request.server = Some(Box::new(timing)));
        let preflight = PreflightFindings { model_load: Some(ms(1234.0)), ..PreflightFindings::default() };
        TestRun::of(ONE_STREAM, [exchange]).set(|info| info.preflight = [("m".into(), preflight)].into())
    };
    let stage = loading(3000.0).stage();
    near(mean(stage.ttft_ms), 100.0);
    near(mean(stage.e2e_from_due_ms), 300.0);
    near(stage.model_load_ms, 1234.0);
    assert_eq!(loading(3000.0).codes(), [WarningCode::ModelReloaded]);
    for routine_or_impossible in [80.0, 9000.0] {
        near(mean(loading(routine_or_impossible).stage().ttft_ms), 3100.0);
    }
}

#[test]
fn only_successes_have_latencies_and_warm_up_has_nothing() {
    let cut = with(reply(0.0, 1.0, 5, 1.0), |it| it.request.outcome = Outcome::Cancelled);
    let warm = with(reply(-900.0, 700.0, 21, 10.0), |it| it.request.plan.warmup = true);
    let busy = |id| failure(0.0, ErrorKind::Http(429), &format!("request req_{id} must slow down"));
    let died = failure(0.0, ErrorKind::StreamError, "engine died");
    let stage =
        TestRun::of(ONE_STREAM, [warm, reply(0.0, 300.0, 21, 10.0), cut, busy(7), died, busy(3)]).stage();
    assert_eq!(stage.requests, Requests { planned: 5, ok: 1, failed: 3, cancelled: 1 });
    assert_eq!(stage.errors, BTreeMap::from([("http_429".into(), 2), ("stream_error".into(), 1)]));
    let groups: Vec<_> =
        stage.error_groups.iter().map(|group| (group.message.as_str(), group.count)).collect();
    assert_eq!(groups, [("request req_3 must slow down", 2), ("engine died", 1)]);
    assert_eq!([stage.ttft_ms, stage.itl_ms].map(|stat| stat.unwrap().count), [1, 20]);
    assert_eq!(stage.token_sources.output, BTreeMap::from([(TokenSource::Usage, 1)]));
    near(stage.error_rate, 0.75);
    near(stage.requests_per_s, 2.0);
}

#[test]
fn turns_and_classes_have_their_own_figures() {
    let exchanges = back_to_back(6, |at, it| {
        let plan = &mut it.request.plan;
        plan.conversation = (at / 4).into();
        (plan.turn, plan.turns, plan.class) = (at % 4, 4, Some(if at < 4 { "rag" } else { "chat" }.into()));
        (plan.shared_tokens, it.request.cached_tokens) = (Some(if at == 0 { 0 } else { 50 }), Some(25));
        it.request.sent = it.request.sent.map(|sent| sent + ms(f64::from(at % 4)));
        if at == 5 {
            it.request.outcome = Outcome::Cancelled;
        }
    });
    let stage = TestRun::of(ONE_STREAM, exchanges).stage();
    let turns: Vec<_> = stage.by_turn.iter().map(|it| (it.turn, mean(it.figures.ttft_ms).unwrap())).collect();
    assert_eq!(turns, [(1, 100.0), (2, 99.0), (3, 98.0), (4, 97.0)]);
    let classes: Vec<_> =
        stage.by_class.iter().map(|it| (it.class.as_str(), it.figures.requests.ok)).collect();
    assert_eq!(classes, [("chat", 1), ("rag", 4)]);
    assert_eq!(stage.turns_not_sent, 2);
    near(stage.prefix_hit_rate.planned, 0.4);
    near(stage.prefix_hit_rate.reported, 0.25);
}

#[test]
fn the_steady_state_leaves_out_ramp_up_and_drain() {
    // Ten requests a second for six seconds, each lasting two.
    let stage =
        TestRun::of(rate(10.0), (0..60).map(|at| reply(f64::from(at) * 100.0, 100.0, 20, 100.0))).stage();
    near(stage.requests_per_s, 60.0 / 7.9);
    near(stage.mean_in_flight, 120.0 / 7.9);
    let steady = stage.steady.unwrap();
    near(steady.from_s, 2.0);
    near(steady.to_s, 5.9);
    near(steady.figures.requests_per_s, 10.0);
    near(steady.figures.output_tokens_per_s, 200.0);

    let waves = (0..40).map(|at| reply(f64::from(at / 8) * 300.0, 100.0, 21, 10.0));
    near(TestRun::of(Load::Concurrency(8), waves).stage().steady.unwrap().figures.requests_per_s, 8.0 / 0.3);
}

#[test]
fn cost_is_time_and_tokens_at_their_prices() {
    let priced = |prices| {
        TestRun::of(ONE_STREAM, back_to_back(10, |_, _| ())).set(|it| it.prices = prices).stage().cost
    };
    assert_eq!(priced(Prices::default()), None);
    let hourly = priced(Prices { per_hour: Some(3600.0), ..Prices::default() }).unwrap();
    near(hourly.total, 3.0);
    near(hourly.per_million_output_tokens, 3.0 / 210e-6);
    near(hourly.per_thousand_requests, 300.0);
    let metered = Prices {
        per_million_input_tokens: Some(2.0),
        per_million_output_tokens: Some(10.0),
        ..Prices::default()
    };
    near(priced(metered).unwrap().total, 0.002 + 0.0021);
}

#[test]
fn a_stage_can_be_read_while_it_runs() {
    let run = TestRun::of(ONE_STREAM, back_to_back(10, |_, _| ()));
    let mut analyzer = Analyzer::new(&run.info, &Scratch::default());
    run.entries[..5].iter().for_each(|entry| analyzer.push(entry));
    assert_eq!(analyzer.so_far(0).map(|stage| (stage.requests.ok, stage.stop)), Some((4, None)));
    run.entries[5..].iter().for_each(|entry| analyzer.push(entry));
    assert_eq!(analyzer.finish(&run.info), run.analyse());
}

#[test]
fn tokens_made_after_the_last_chunk_do_not_speed_up_the_pace() {
    let exchange = with(reply(0.0, 50.0, 10, 20.0), |it| {
        it.chunks.iter_mut().for_each(|chunk| chunk.tokens = Some(1));
        it.request.output_tokens = usage(20);
    });
    near(TestRun::of(ONE_STREAM, [exchange]).stage().tpot_ms.map(|stat| stat.mean), 20.0);
}
