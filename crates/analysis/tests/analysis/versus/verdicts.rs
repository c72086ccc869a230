//! The verdicts, the best arm and the warnings of single runs.

use record::{ErrorKind, Failure, Load, Outcome, ReplyDigest};
use tokometer_analysis::summary::{ArmVerdict, Gate, RankingOutcome};
use tokometer_analysis::{Summary, WarningCode};

use super::experiment::{Experiment, change, second_arm};
use crate::support::{ms, near, rate, usage};

fn best(summary: &Summary) -> (Option<&str>, RankingOutcome) {
    let versus = summary.versus.as_ref().unwrap();
    (versus.best.as_deref(), versus.ranking.outcome)
}

fn codes(summary: &Summary) -> Vec<WarningCode> {
    let all = summary.warnings.iter().chain(summary.stages.iter().flat_map(|stage| &stage.warnings));
    let codes = all.map(|warning| warning.code);
    codes.filter(|code| (WarningCode::ShortBlocks..=WarningCode::RepliesDiffer).contains(code)).collect()
}

#[test]
fn each_arm_is_judged_against_the_first_and_the_quickest_is_best() {
    let summary = Experiment::of(&[1.0, 1.3, 0.7], 480).versus(0);
    let arms = &summary.versus.as_ref().unwrap().arms;
    assert_eq!(Vec::from_iter(arms.iter().map(|arm| arm.verdict)), [ArmVerdict::Worse, ArmVerdict::Better]);
    assert!((change(&arms[0], "e2e_ms.p50").change.unwrap() - 0.3).abs() < 0.03);
    assert_eq!(
        (best(&summary), arms[0].pairs, arms[0].blocks),
        ((Some("c"), RankingOutcome::Clear), 480, 12)
    );
    assert!(summary.passed() && codes(&summary).is_empty(), "{:?}", codes(&summary));
}

#[test]
fn equal_arms_are_the_same_only_once_that_is_shown() {
    let of = |requests| {
        Experiment::of(&[1.0, 1.0], requests).with(|it| it.plan().thresholds = "6%".into()).versus(0)
    };
    let (few, many) = (of(64), of(3200));
    assert_eq!(
        (second_arm(&few).verdict, best(&few)),
        (ArmVerdict::Inconclusive, (None, RankingOutcome::Unclear))
    );
    assert_eq!((second_arm(&many).verdict, best(&many)), (ArmVerdict::Same, (None, RankingOutcome::Tied)));
}

#[test]
fn only_a_named_gate_fails_the_run() {
    let gated = |thresholds: &str| {
        let experiment = Experiment::of(&[1.0, 1.2], 480).with(|it| it.plan().gates = vec!["tpot".into()]);
        experiment.with(|it| it.plan().thresholds = thresholds.into()).versus(0).failures
    };
    assert_eq!(Vec::from_iter(gated("3%").iter().map(|failure| failure.gate)), [Gate::WorseArm]);
    assert_eq!(gated("3%,tpot=30%"), []);
}

#[test]
fn with_targets_the_most_throughput_within_them_wins() {
    let within = |slo: &str| {
        let experiment = Experiment::of(&[1.0, 1.0], 320).with(|it| {
            (it.arms[0].slots, it.arms[1].slots, it.drift) = (2, 16, 0.0);
            (it.loads, it.info.slo) = ([2, 16].map(Load::Concurrency).into(), Some(slo.into()));
        });
        experiment.versus(0)
    };
    // Sixteen at once take about 37 ms a token, and two about 13.
    let loose = within("tpot.p50<60ms");
    assert_eq!((best(&loose).0, loose.versus.as_ref().unwrap().ranking.stage), (Some("b"), Some(3)));
    let strict = within("tpot.p50<20ms");
    assert!(strict.passed() && best(&strict).0.is_none(), "{:?}", best(&strict));
    let impossible = within("tpot.p50<1ms");
    assert!(!impossible.passed() && best(&impossible) == (None, RankingOutcome::NoneWithinTargets));
}

#[test]
fn at_one_rate_arms_that_meet_the_targets_are_ranked_by_their_wait() {
    let experiment = Experiment::of(&[1.3, 1.0], 480)
        .with(|it| (it.loads, it.info.slo) = (vec![rate(2.0)], Some("e2e.p50<9s".into())));
    assert_eq!(best(&experiment.versus(0)).0, Some("b"));
}

#[test]
fn arms_that_lead_at_different_loads_have_no_winner() {
    let experiment = Experiment::of(&[0.7, 1.0], 320).with(|it| {
        (it.arms[0].slots, it.loads) = (1, [1, 8].map(Load::Concurrency).into());
    });
    assert_eq!(best(&experiment.versus(0)), (None, RankingOutcome::DependsOnLoad));
}

#[test]
fn an_arm_that_fails_requests_is_worse_however_fast() {
    let mut experiment = Experiment::of(&[1.0, 0.5], 480);
    experiment.spoil = |arm, exchange| {
        if arm == 1 && exchange.request.plan.index % 5 == 0 {
            exchange.request.outcome = Outcome::Failed(Failure::new(ErrorKind::Http(500), ""));
        }
    };
    let summary = experiment.versus(0);
    assert_eq!((second_arm(&summary).verdict, second_arm(&summary).pairs), (ArmVerdict::Worse, 384));
    assert_eq!(best(&summary).0, Some("a"));
}

#[test]
fn a_trade_off_follows_the_whole_wait() {
    let mut experiment = Experiment::of(&[1.0, 1.0], 480);
    // The first token comes later, and the last one sooner.
    experiment.spoil = |arm, exchange| {
        let sent = exchange.request.due;
        let [first, last] = [0, 1].map(|at| (exchange.chunks[at].at - sent).ms());
        if arm == 1 && first * 1.3 < last * 0.8 {
            (exchange.chunks[0].at, exchange.chunks[1].at) = (sent + ms(first * 1.3), sent + ms(last * 0.8));
        }
    };
    let summary = experiment.versus(0);
    assert!(change(second_arm(&summary), "ttft_ms.p50").regression);
    assert_eq!(second_arm(&summary).verdict, ArmVerdict::Better);
}

#[test]
fn each_arm_has_its_own_price_and_gpus() {
    let experiment = Experiment::of(&[1.0, 1.0], 480).with(|it| {
        let arms = &mut it.plan().arms;
        (arms[0].prices.per_hour, arms[1].prices.per_hour, arms[1].gpus) = (Some(2.0), Some(4.0), Some(4));
    });
    let summary = experiment.versus(0);
    let interval = change(second_arm(&summary), "cost.per_million_tokens").interval.unwrap();
    assert!(
        0.85 < interval.low && interval.low < 1.0 && 1.0 < interval.high && interval.high < 1.15,
        "{interval:?}"
    );
    assert_eq!(summary.stages[0].output_tokens_per_s_per_gpu, None);
    near(summary.stages[1].output_tokens_per_s_per_gpu, summary.stages[1].output_tokens_per_s.unwrap() / 4.0);
}

#[test]
fn broken_replies_are_noticed() {
    let mut experiment = Experiment::of(&[1.0, 1.0], 160);
    experiment.spoil = |arm, exchange| {
        let index = exchange.request.plan.index as u32;
        let differs = |one_in: u32| u32::from(arm == 1 && index.is_multiple_of(one_in));
        exchange.request.digest =
            Some(ReplyDigest { opening: differs(4), whole: differs(2), repeated_share: 0.1 });
    };
    let sound = experiment.versus(0);
    let agreement = second_arm(&sound).agreement.unwrap();
    assert_eq!(
        (agreement.replies, agreement.identical, agreement.same_opening, codes(&sound)),
        (160, 0.5, 0.75, vec![])
    );

    experiment.spoil = |arm, exchange| {
        exchange.request.digest =
            Some(ReplyDigest { opening: arm as u32, whole: 0, repeated_share: arm as f64 });
        exchange.request.output_tokens = usage(exchange.request.output_tokens.unwrap().tokens >> arm);
    };
    let expected = [WarningCode::ShorterReplies, WarningCode::RepeatingReplies, WarningCode::RepliesDiffer];
    assert_eq!(codes(&experiment.versus(0)), expected);
    assert_eq!(
        second_arm(&experiment.with(|it| it.plan().arms[1].prompt_set = None).versus(0)).agreement,
        None
    );
}

#[test]
fn blocks_that_are_too_short_or_too_few_say_so() {
    let of = |load, requests| {
        codes(&Experiment::of(&[1.0, 1.0], requests).with(|it| it.loads = vec![load]).versus(0))
    };
    assert_eq!(of(rate(20.0), 960), [WarningCode::ShortBlocks; 2]);
    assert_eq!(of(rate(4.0), 960), []);
    assert_eq!(of(Load::Concurrency(8), 32), [WarningCode::ShortBlocks; 2]);
    assert_eq!(of(Load::Concurrency(8), 16), [WarningCode::FewBlocks]);
}
