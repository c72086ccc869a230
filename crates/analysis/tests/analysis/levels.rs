//! A cause is a warning where it can spoil a figure, and a note where it cannot.

use record::{ChunkKind, ErrorKind, Exchange, PreflightFindings};
use tokometer_analysis::Level::{self, Note, Warning};
use tokometer_analysis::WarningCode::{self, *};

use crate::support::*;

fn level(run: &TestRun, code: WarningCode) -> Option<Level> {
    run.stage().warnings.iter().find(|warning| warning.code == code).map(|warning| warning.level)
}

/// 100 replies, of which the first `count` are changed.
fn with_some(count: u32, change: impl Fn(&mut Exchange)) -> TestRun {
    let change_first = |at, it: &mut Exchange| {
        if at < count {
            change(it);
        }
    };
    TestRun::of(ONE_STREAM, back_to_back(100, change_first))
}

fn after_preflight(run: TestRun, findings: PreflightFindings) -> TestRun {
    run.set(|info| drop(info.preflight.insert("m".into(), findings)))
}

#[test]
fn a_few_odd_replies_are_a_note_and_many_a_warning() {
    type Change = fn(&mut Exchange);
    let cases: [(WarningCode, Change); 3] = [
        (UnusualFinishes, |it| it.request.finish_reason = Some("content_filter".into())),
        (LongOutputs, |it| it.request.plan.output_tokens = Some(10)),
        (UnstreamedTokens, |it| it.request.unstreamed_tokens = 50),
    ];
    for (code, change) in cases {
        let levels = [0, 3, 30].map(|count| level(&with_some(count, change), code));
        assert_eq!(levels, [None, Some(Note), Some(Warning)], "{code}");
    }
}

#[test]
fn refusals_are_a_warning_beyond_one_in_a_hundred() {
    let refused = |count, status| {
        let run = with_some(count, |it| *it = failure(it.request.due.ms(), ErrorKind::Http(status), "busy"));
        level(&run, RateLimited)
    };
    assert_eq!([refused(1, 429), refused(2, 503), refused(50, 500)], [Some(Note), Some(Warning), None]);
}

#[test]
fn a_percentile_with_too_few_samples_is_a_warning_only_if_it_has_a_target() {
    let with_target = |slo: &str| {
        let run = TestRun::of(ONE_STREAM, back_to_back(20, |_, _| ()));
        level(&run.set(|info| info.slo = Some(slo.into())), TooFewSamples)
    };
    assert_eq!([with_target("ttft.p50<1s"), with_target("ttft.p99<1s")], [Some(Note), Some(Warning)]);
}

#[test]
fn a_stalled_client_is_a_warning_once_it_has_moved_ttft_by_two_percent() {
    let stalled = |count| {
        let stall = |it: &mut Exchange| {
            merge(&mut it.chunks[..2]);
            it.request.client_stall = ms(12.0);
        };
        level(&with_some(count, stall), ClientOverloaded)
    };
    // Each such reply has its first token 10 ms late, and TTFT is 100 ms.
    assert_eq!([stalled(3), stalled(50)], [Some(Note), Some(Warning)]);
}

#[test]
fn a_thinking_switch_without_effect_is_named() {
    let unchanged = |wanted, reasoning_tokens| {
        let run = with_some(if reasoning_tokens > 0 { 100 } else { 0 }, |it| think(it, reasoning_tokens));
        level(
            &after_preflight(run, PreflightFindings { thinking: wanted, ..PreflightFindings::default() }),
            ThinkingUnchanged,
        )
    };
    assert_eq!([unchanged(Some(false), 15), unchanged(Some(true), 0)], [Some(Warning); 2]);
    // Four tokens are an empty pair of tags.
    assert_eq!([unchanged(Some(false), 4), unchanged(Some(true), 15), unchanged(None, 15)], [None; 3]);
}

#[test]
fn failures_in_mid_stream_point_to_ignore_eos_only_if_it_was_sent() {
    let broken =
        |it: &mut Exchange| it.request.outcome = failure(0.0, ErrorKind::StreamError, "x").request.outcome;
    let sent = |fields: &[&str]| {
        let findings =
            PreflightFindings { fields: fields.iter().map(|&it| it.into()).collect(), ..Default::default() };
        level(&after_preflight(with_some(5, broken), findings), FailedPastEos)
    };
    assert_eq!([sent(&["ignore_eos"]), sent(&[])], [Some(Note), None]);
}

#[test]
fn tokens_that_outrun_the_idle_server_are_a_gateways_backlog_and_have_no_pace() {
    let paced = |gap: f64| {
        let reply = |at| {
            with(reply(f64::from(at) * 900.0, 100.0, 21, gap), |it| it.request.idle_gap = Some(ms(20.0)))
        };
        let run = TestRun::of(ONE_STREAM, (0..10).map(reply));
        (level(&run, BufferedStream), mean(run.stage().tpot_ms))
    };
    assert_eq!(
        [paced(1.0), paced(15.0), paced(30.0)],
        [(Some(Warning), None), (None, Some(15.0)), (None, Some(30.0))]
    );
}

#[test]
fn the_stall_of_ordinary_clients_is_noted_once_for_the_run() {
    let findings = PreflightFindings { delayed_ack_stall: Some(ms(25.0)), ..PreflightFindings::default() };
    let run = with_some(0, |_| ()).then("m", ONE_STREAM, back_to_back(100, |_, _| ()));
    let summary = after_preflight(run, findings).analyse().summary;
    let found: Vec<_> = summary.warnings.iter().map(|warning| (warning.code, warning.level)).collect();
    assert_eq!(found, [(DelayedAckStall, Note)]);
    assert!(summary.stages.iter().all(|stage| stage.warnings.is_empty()));
}

#[test]
fn definitions_that_the_prompt_lacks_are_a_warning() {
    let found = |tools_not_in_prompt| {
        let findings = PreflightFindings { tool_tokens: Some(3), tools_not_in_prompt, ..Default::default() };
        level(&after_preflight(with_some(0, |_| ()), findings), ToolsNotInPrompt)
    };
    assert_eq!([found(true), found(false)], [Some(Warning), None]);
}

#[test]
fn a_call_whose_opening_was_held_back_has_a_pace_only_with_a_running_count() {
    // 21 tokens come 10 ms apart, but a parser sends nothing before the twelfth.
    let judge = |change: fn(&mut Exchange)| {
        let run = with_some(100, |it| {
            it.chunks.drain(..11);
            it.chunks.iter_mut().for_each(|chunk| chunk.kind = ChunkKind::Tool);
            change(it);
        });
        (run.codes(), mean(run.stage().tpot_ms))
    };
    assert_eq!(judge(|_| ()), (vec![HeldToolCalls], None));
    assert_eq!(judge(|it| it.request.unstreamed_tokens = 11), (vec![HeldToolCalls], None));
    let counted = |it: &mut Exchange| {
        (0..)
            .zip(&mut it.chunks)
            .for_each(|(index, chunk)| chunk.tokens = Some(if index == 0 { 12 } else { 1 }));
    };
    assert_eq!(judge(counted), (vec![], Some(10.0)));
}
