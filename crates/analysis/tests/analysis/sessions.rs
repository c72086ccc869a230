//! The figures of sessions and of tool calls.

use record::{
    By, ChunkKind, ErrorKind, Exchange, Failure, Load, LoadUnit, Outcome, Phase, Search, ServerTiming,
    ToolCalls,
};
use serde_json::json;
use tokometer_analysis::compare::Verdict;
use tokometer_analysis::summary::Sessions;
use tokometer_analysis::{Level, StageSummary, Summary, WarningCode};

use crate::conform::validate;
use crate::support::*;

/// A step of a chain that takes 100 ms to its first token, and 100 ms more to its last.
fn step(session: u64, turn: u32, turns: u32, sent: f64) -> Exchange {
    with(reply(sent, 100.0, 11, 10.0), |it| {
        let plan = &mut it.request.plan;
        (plan.conversation, plan.turn, plan.turns) = (session, turn, turns);
        (plan.extends, plan.waits_for) = (turn.checked_sub(1), turn.checked_sub(1).into_iter().collect());
    })
}

/// The first `sent` steps of a session with pauses of 800 ms, so one each second.
fn chain(session: u64, start: f64, sent: u32, turns: u32) -> impl Iterator<Item = Exchange> {
    (0..sent).map(move |turn| {
        with(step(session, turn, turns, start + f64::from(turn) * 1000.0), |it| {
            it.request.plan.pause = ms(if turn > 0 { 800.0 } else { 0.0 });
        })
    })
}

fn delay_first_token(exchange: &mut Exchange, by: f64) {
    exchange.chunks.iter_mut().for_each(|chunk| chunk.at = chunk.at + ms(by));
    exchange.request.ended = exchange.request.ended + ms(by);
}

fn set_phases(exchange: &mut Exchange, phases: &[(Phase, f64)]) {
    let phases_ms = phases.iter().copied().collect();
    exchange.request.server = Some(Box::new(ServerTiming { phases_ms, ..ServerTiming::default() }));
}

/// A step from 0 to 200 ms starts two sub-agents, of which the first ends at 1,000 ms and the second at 400. The last
/// step is due 300 ms after the slower one, is sent 2 ms late, and ends at 1,502 ms.
fn with_sub_agents() -> Vec<Exchange> {
    let mut steps = [0.0, 200.0, 200.0, 1302.0]
        .into_iter()
        .zip(0..)
        .map(|(sent, turn)| step(7, turn, 4, sent))
        .collect::<Vec<_>>();
    for agent in [1, 2] {
        let plan = &mut steps[agent as usize].request.plan;
        (plan.agent, plan.extends, plan.waits_for) = (agent, None, vec![0]);
    }
    delay_first_token(&mut steps[1], 600.0);
    let join = &mut steps[3].request;
    (join.plan.extends, join.plan.waits_for, join.due) = (Some(0), vec![0, 1, 2], ms(1300.0));
    (join.plan.pause, join.plan.pause_cut) = (ms(300.0), ms(9700.0));
    steps
}

fn level_of(stage: &StageSummary, code: WarningCode) -> Option<Level> {
    stage.warnings.iter().find(|warning| warning.code == code).map(|warning| warning.level)
}

#[test]
fn a_session_takes_the_time_of_its_longest_path_in_any_order_of_records() {
    for steps in [with_sub_agents(), with_sub_agents().into_iter().rev().collect()] {
        let analysis = TestRun::of(ONE_STREAM, steps).analyse();
        validate(&json!(analysis.summary));
        let stage = &analysis.summary.stages[0];
        assert_eq!(stage.sessions, Some(Sessions { planned: 1, ok: 1, failed: 0, cancelled: 0 }));
        near(mean(stage.session_ms), 1502.0);
        near(stage.sessions_per_s, 1.0 / 1.502);
        let path = stage.session_path.unwrap();
        assert_eq!((path.steps, path.queue_ms, path.unsplit_ms), (3.0, None, None));
        near(path.prefill_ms, 100.0 + 700.0 + 100.0);
        near(path.decode_ms, 300.0);
        near(path.pause_ms, 300.0);
        near(path.client_ms, 2.0);
        let pauses = stage.pauses.unwrap();
        assert_eq!((pauses.total_s, pauses.cut, pauses.cut_s), (0.3, 1, 9.7));
        // The main agent's context lay idle from 200 ms to 1,302, and a sub-agent that starts empty has none.
        let bins: Vec<_> = stage.cache_by_pause.iter().map(|bin| (bin.from_s, bin.requests)).collect();
        assert_eq!(bins, [(1.0, 1)]);

        let [timeline] = &analysis.detail.stages[0].sessions[..] else { panic!("one session is drawn once") };
        let lanes: Vec<_> =
            timeline.steps.iter().map(|it| (it.agent, it.on_longest_path, it.ready_s)).collect();
        assert_eq!(lanes, [(0, true, 0.0), (1, true, 0.2), (2, false, 0.2), (0, true, 1.0)]);
    }
}

#[test]
fn the_queue_is_split_from_the_prefill_only_where_every_reply_tells_it() {
    let path = |timed: usize| {
        let mut steps = with_sub_agents();
        steps[..timed]
            .iter_mut()
            .for_each(|it| set_phases(it, &[(Phase::Queue, 40.0), (Phase::Prefill, 55.0)]));
        let path = TestRun::of(ONE_STREAM, steps).stage().session_path.unwrap();
        (path.queue_ms, path.prefill_ms)
    };
    assert_eq!([path(4), path(1)], [(Some(120.0), Some(780.0)), (None, Some(900.0))]);
}

#[test]
fn a_reply_that_came_whole_is_split_only_by_the_servers_own_timing() {
    let path = |phases: &[(Phase, f64)]| {
        let mut steps: Vec<_> = chain(0, 0.0, 2, 2).collect();
        steps.iter_mut().for_each(|it| (it.chunks.clear(), set_phases(it, phases)).0);
        let path = TestRun::of(ONE_STREAM, steps).stage().session_path.unwrap();
        [path.prefill_ms, path.decode_ms, path.unsplit_ms]
    };
    assert_eq!(path(&[]), [None, None, Some(400.0)]);
    assert_eq!(path(&[(Phase::Decode, 150.0)]), [Some(100.0), Some(300.0), None]);
}

#[test]
fn old_records_without_links_are_chains() {
    let old = chain(0, 0.0, 3, 3).map(|it| {
        with(it, |it| {
            (it.request.plan.extends, it.request.plan.waits_for, it.request.plan.pause) = Default::default()
        })
    });
    let path = TestRun::of(ONE_STREAM, old).stage().session_path.unwrap();
    assert_eq!((path.steps, path.pause_ms), (3.0, 1600.0));
}

#[test]
fn failed_sub_agents_fail_their_session_once_and_only_the_join_is_not_sent() {
    let mut steps = with_sub_agents();
    steps.pop();
    for failed in &mut steps[1..] {
        failed.request.outcome = Outcome::Failed(Failure::new(ErrorKind::Http(500), ""));
    }
    let stage = TestRun::of(ONE_STREAM, steps).stage();
    assert_eq!(stage.sessions, Some(Sessions { planned: 1, ok: 0, failed: 1, cancelled: 0 }));
    assert_eq!((stage.turns_not_sent, stage.session_ms, stage.session_path), (1, None, None));
}

#[test]
fn single_requests_count_as_sessions_only_beside_longer_ones() {
    let singles = TestRun::of(rate(2.0), back_to_back(3, |_, _| ())).stage();
    assert_eq!(
        (singles.sessions, singles.session_ms, singles.load.in_words()),
        (None, None, "2 req/s".into())
    );

    let mixed = TestRun::of(rate(2.0), chain(0, 0.0, 2, 2).chain(chain(1, 500.0, 1, 1))).stage();
    assert_eq!((mixed.sessions.unwrap().ok, mixed.load.unit), (2, LoadUnit::Sessions));
    assert_eq!((mixed.load.in_words(), &*mixed.load.label), ("2 sessions/s".into(), "2 req/s"));
    near(mean(mixed.session_ms), (1200.0 + 200.0) / 2.0);
    near(mixed.mean_open_sessions, 1400.0 / 1200.0);
}

#[test]
fn sessions_that_a_timed_stage_cut_off_are_cancelled_and_named_once_they_are_many() {
    for (cut, level) in [(1, None), (2, Some(Level::Note)), (4, Some(Level::Warning))] {
        let steps = (0..10).flat_map(|session| chain(session, 0.0, 2, if session < cut { 50 } else { 2 }));
        let stage = TestRun::of(Load::Concurrency(10), steps).stage();
        assert_eq!(stage.sessions, Some(Sessions { planned: 10, ok: 10 - cut, failed: 0, cancelled: cut }));
        assert_eq!((stage.turns_not_sent, stage.session_ms.unwrap().count), (0, 10 - cut));
        assert_eq!(level_of(&stage, WarningCode::SessionsCutOff), level);
    }
}

#[test]
fn sessions_that_began_at_a_later_step_succeed_but_have_no_time() {
    let steps =
        chain(0, 0.0, 1, 1).chain(chain(1, 0.0, 2, 2)).chain(chain(2, 200.0, 4, 4)).map(|mut step| {
            step.request.plan.shortening.skipped_turns = 4 - step.request.plan.turns;
            step
        });
    let stage = TestRun::of(Load::Concurrency(2), steps).stage();
    let time = stage.session_ms.unwrap();
    assert_eq!((stage.sessions.unwrap().ok, time.count, time.mean), (3, 1, 3200.0));
    assert_eq!(stage.session_path.unwrap().steps, 4.0);
}

#[test]
fn a_closed_loop_that_never_started_a_session_on_each_stream_is_a_warning() {
    let codes =
        |streams| TestRun::of(Load::Concurrency(streams), (0..2).flat_map(|at| chain(at, 0.0, 3, 3))).codes();
    assert_eq!([codes(2), codes(3)], [vec![], vec![WarningCode::TooFewSessions]]);
}

#[test]
fn long_sessions_that_all_start_at_once_have_a_steady_state_and_turns_in_ranges() {
    let run = TestRun::of(Load::Concurrency(2), (0..2).flat_map(|at| chain(at, 0.0, 1000, 1000)));
    let stage = run.stage();
    assert_eq!(run.codes(), []);
    let steady = stage.steady.unwrap();
    assert_eq!((steady.from_s, steady.to_s), (0.2, 999.0));
    let ranges: Vec<_> =
        stage.by_turn_range.iter().map(|it| (it.first_turn, it.last_turn, it.figures.requests.ok)).collect();
    assert_eq!((ranges.len(), ranges[2], ranges[10]), (11, (3, 4, 4), (513, 1000, 2 * 488)));
    assert_eq!(stage.by_turn.len(), 32);
}

/// Eight sessions of two steps. The server counts 10% and 5 tokens more than planned: 1,105 and then 2,205. Its prefill
/// takes 20 ms and 0.1 ms for each uncached token. The even sessions pause for 2 s, and the odd ones for 40 s.
fn paused_sessions(cached: impl Fn(u64, u32) -> Option<u32>) -> StageSummary {
    let steps = (0..8).flat_map(|session| [0, 1].map(|turn| (session, turn))).map(|(session, turn)| {
        let sent = f64::from(turn) * if session % 2 == 0 { 2500.0 } else { 40_500.0 };
        with(step(session, turn, 2, sent), |it| {
            let (input, cached) = (1105 + 1100 * turn, cached(session, turn));
            (it.request.plan.input_tokens, it.request.plan.shared_tokens) =
                (Some(1000 * (turn + 1)), Some(1500 * turn));
            (it.request.input_tokens, it.request.cached_tokens) = (usage(input), cached);
            delay_first_token(it, 20.0 + 0.1 * f64::from(input - cached.unwrap_or(0)) - 100.0);
        })
    });
    TestRun::of(Load::Concurrency(8), steps).stage()
}

#[test]
fn hits_fall_with_the_pause_and_the_evicted_tokens_cost_their_prefill() {
    // Some servers give a count of 0 for a miss, and others give none.
    for miss in [Some(0), None] {
        let stage =
            paused_sessions(|session, turn| if turn == 1 && session % 2 == 0 { Some(1104) } else { miss });
        let bins = stage.cache_by_pause.iter();
        let bins: Vec<_> =
            bins.map(|it| (it.from_s, it.to_s, it.planned, it.reported, it.prefilled_again_tokens)).collect();
        let expected = [
            (1.0, Some(3.0), Some(0.75), Some(1104.0 / 2205.0), Some(0)),
            (30.0, Some(60.0), Some(0.75), Some(0.0), Some(4 * 1105)),
        ];
        assert_eq!(bins, expected);
        near(mean(stage.cache_by_pause[1].prefill_ms), 240.5);
        let again = stage.prefilled_again.unwrap();
        assert_eq!((again.requests, again.tokens), (4, 4420));
        near(again.share, 4420.0 / (8.0 * (1105.0 + 2205.0) - 4.0 * 1104.0));
        near(again.time_s, 0.442);
        near(stage.prefix_hit_rate.reported, 4.0 * 1104.0 / (8.0 * (1105.0 + 2205.0)));
    }
}

#[test]
fn whole_blocks_and_a_reply_that_misses_are_no_eviction() {
    // With blocks of 400 tokens, 800 of the earlier prompt hit, or 1,600 where the reply hits too.
    let stage = paused_sessions(|session, turn| Some(turn * if session < 4 { 800 } else { 1200 }));
    let again = stage.prefilled_again.unwrap();
    assert_eq!((again.requests, again.tokens, again.time_s), (0, 0, Some(0.0)));
}

#[test]
fn a_compaction_is_no_eviction() {
    let steps = [(100_000, 0, 0), (20_000, 13_000, 12_000)].into_iter().zip(0..).map(
        |((input, shared, cached), turn)| {
            with(step(0, turn, 2, f64::from(turn) * 1000.0), |it| {
                (it.request.plan.input_tokens, it.request.plan.shared_tokens) = (Some(input), Some(shared));
                (it.request.input_tokens, it.request.cached_tokens) = (usage(input), Some(cached));
            })
        },
    );
    assert_eq!(TestRun::of(ONE_STREAM, steps).stage().prefilled_again.unwrap().tokens, 0);
}

#[test]
fn without_cached_counts_only_the_plan_and_the_prefill_are_given() {
    let stage = paused_sessions(|_, _| None);
    let bin = stage.cache_by_pause[0];
    assert_eq!((bin.planned, bin.reported, bin.prefilled_again_tokens), (Some(0.75), None, None));
    assert_eq!((stage.prefilled_again, bin.prefill_ms.unwrap().count), (None, 4));
}

#[test]
fn evicted_tokens_have_no_time_where_prefill_does_not_grow_with_tokens() {
    let steps = chain(0, 0.0, 8, 8).map(|it| {
        with(it, |it| {
            let input = 1000 * (it.request.plan.turn + 1);
            (it.request.plan.input_tokens, it.request.plan.shared_tokens) = (Some(input), Some(input - 1000));
            (it.request.input_tokens, it.request.cached_tokens) = (usage(input), Some(0));
        })
    });
    let again = TestRun::of(ONE_STREAM, steps).stage().prefilled_again.unwrap();
    assert_eq!((again.tokens, again.time_s), ((1..=7).sum::<u64>() * 1000, None));
}

/// Makes the chunks from `first` on a tool call that ends with the reply.
fn call_from(exchange: &mut Exchange, first: usize) {
    exchange.chunks[first..].iter_mut().for_each(|chunk| chunk.kind = ChunkKind::Tool);
    exchange.request.tool_calls =
        Some(ToolCalls { count: 1, parsed: 1, first_whole: Some(exchange.request.ended) });
}

#[test]
fn tool_calls_are_timed_to_their_end_and_can_have_a_target() {
    let replies = back_to_back(4, |at, it| match at {
        0 => {}
        1 => it.request.tool_calls = Some(ToolCalls { count: 2, parsed: 1, first_whole: None }),
        _ => call_from(it, 0),
    });
    let stage =
        TestRun::of(ONE_STREAM, replies).set(|info| info.slo = Some("tool_call.p50<250ms".into())).stage();
    let (calls, time) = (stage.tool_calls.unwrap(), stage.tool_call_ms.unwrap());
    assert_eq!((calls.replies, calls.count, calls.parsed, calls.parsed_share), (3, 4, 3, 0.75));
    assert_eq!((time.count, time.p50, stage.slo.unwrap().met), (2, 300.0, false));
    assert_eq!(stage.tpot_ms.unwrap().count, 4);
}

#[test]
fn calls_that_a_parser_held_back_are_no_buffered_stream() {
    let run = |change: fn(&mut Exchange)| TestRun::of(ONE_STREAM, back_to_back(5, |_, it| change(it)));
    let in_one_burst = run(|it| (call_from(it, 0), merge(&mut it.chunks)).0);
    let in_one_chunk = run(|it| (call_from(it, 0), it.chunks.drain(..20)).0);
    for held in [in_one_burst, in_one_chunk] {
        assert_eq!(held.codes(), [WarningCode::HeldToolCalls]);
        assert_eq!(
            (level_of(&held.stage(), WarningCode::HeldToolCalls), held.stage().tpot_ms),
            (Some(Level::Note), None)
        );
    }
    let after_text = run(|it| {
        call_from(it, 0);
        it.chunks.extend(it.chunks.clone());
        it.chunks[..2].iter_mut().for_each(|chunk| chunk.kind = ChunkKind::Answer);
        it.chunks.truncate(21);
        merge(&mut it.chunks[2..]);
    });
    assert_eq!(after_text.codes(), []);
    let text_in_the_burst = run(|it| (call_from(it, 10), merge(&mut it.chunks)).0);
    assert_eq!(text_in_the_burst.codes(), [WarningCode::BufferedStream]);
}

#[test]
fn compare_shows_and_gates_the_time_of_a_session() {
    let side = |slower_by: f64| {
        let sessions = (0..200).flat_map(|session| chain(session, session as f64 * 3000.0, 2, 2));
        let jittered = sessions.map(|it| {
            with(it, |it| {
                let plan = &it.request.plan;
                delay_first_token(
                    it,
                    f64::from(plan.turn) * (slower_by + (plan.conversation * 7 % 11) as f64),
                );
            })
        });
        [TestRun::of(ONE_STREAM, jittered).analyse()]
    };
    let comparison = compared(&side(0.0), &side(600.0), &["session"]).unwrap();
    let change = &comparison.stages[0].changes[0];
    assert_eq!(
        (&*change.figure, change.verdict, comparison.regressed),
        ("session_ms.p50", Verdict::Worse, true)
    );
    near(change.base, 1205.0);
    near(change.new, 1805.0);
}

fn search(run: TestRun, by: By) -> Summary {
    let settings = (
        Some(Search::Capacity { by, demand: None, demand_in_requests: false, session_steps: None }),
        Some("ttft.p99<500ms".into()),
        Some(4),
    );
    run.set(|info| (info.search, info.slo, info.gpus) = settings).analyse().summary
}

/// Each stream sends three sessions in a row, each up to its third step. Its opening request has a slow first token.
fn trial(streams: u64, turns: u32, is_overloaded: bool) -> impl Iterator<Item = Exchange> {
    let sessions = (0..3 * streams).flat_map(move |at| chain(at, (at / streams) as f64 * 3000.0, 3, turns));
    sessions.map(move |it| {
        let is_slow = is_overloaded || it.request.due == ms(0.0);
        with(it, |it| delay_first_token(it, if is_slow { 700.0 } else { 0.0 }))
    })
}

#[test]
fn a_capacity_in_sessions_leaves_out_the_opening_requests_and_names_trials_that_were_too_short() {
    for (turns, warnings) in [(3, vec![]), (50, vec![WarningCode::ShortTrials])] {
        let run = TestRun::of(Load::Concurrency(10), trial(10, turns, false));
        let summary = search(run.then("m", Load::Concurrency(11), trial(11, turns, true)), By::Concurrency);
        let capacity = summary.capacity.unwrap();
        assert_eq!((capacity.value, capacity.high, capacity.per_gpu), (Some(10.0), Some(11.0), Some(2.5)));
        assert_eq!(
            summary.stages.iter().map(|it| it.slo.as_ref().unwrap().met).collect::<Vec<_>>(),
            [true, false]
        );
        assert_eq!(summary.warnings.iter().map(|warning| warning.code).collect::<Vec<_>>(), warnings);
    }
}

#[test]
fn an_overloaded_server_is_not_credited_with_sessions_of_which_it_served_only_the_first_step() {
    // Sessions of four steps come at 50 a second. The server ends one step each 100 ms, the last after 10.1 s.
    let first_steps = (0..100)
        .map(|at| with(step(at, 0, 4, at as f64 * 20.0), |it| delay_first_token(it, at as f64 * 80.0)));
    let run = TestRun::of(rate(0.5), (0..10).flat_map(|at| chain(at, at as f64 * 2000.0, 4, 4)));
    let capacity = search(run.then("m", rate(50.0), first_steps), By::Rate).capacity.unwrap();
    assert!(capacity.evidence.concat().contains("took up about 2.48 sessions/s"), "{capacity:?}");
}

#[test]
fn links_that_no_run_could_record_do_no_harm() {
    let mut steps = with_sub_agents();
    steps.push(steps[3].clone());
    (steps[0].request.plan.waits_for, steps[0].request.plan.extends) = (vec![0, 3, 99], Some(3));
    (steps[1].request.plan.turn, steps[2].request.plan.turns) = (u32::MAX, 2);
    validate(&json!(TestRun::of(ONE_STREAM, steps).analyse().summary));
}

#[test]
fn a_slow_upload_and_shortened_requests_are_named_only_where_they_matter() {
    let stage = |upload_ms: f64, token_share| {
        let steps = (0..40).flat_map(|session| chain(session, 0.0, 1, 1)).map(|mut step| {
            (step.request.upload, step.request.plan.shortening.token_share) =
                (Some(ms(upload_ms)), token_share);
            step
        });
        TestRun::of(Load::Concurrency(40), steps).stage()
    };
    let levels =
        |stage| [WarningCode::SlowUpload, WarningCode::ShortenedRequests].map(|code| level_of(&stage, code));
    assert_eq!(stage(90.0, None).upload_ms.unwrap().mean, 90.0);
    assert_eq!(levels(stage(1.0, None)), [None, None]);
    assert_eq!(levels(stage(1.0, Some(0.99))), [None, Some(Level::Note)]);
    assert_eq!(levels(stage(90.0, Some(0.5))), [Some(Level::Warning); 2]);
}
