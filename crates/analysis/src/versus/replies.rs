//! Compares the arms' replies, since a server may be fast because it is broken.

use itertools::Itertools;
use record::RunInfo;

use super::paired::Paired;
use super::stage::ArmStage;
use crate::noise::{ALPHA, Proportion, mean_and_margin};
use crate::summary::Agreement;
use crate::wording::{number, percent};
use crate::{Metric, Warning, WarningCode};

/// Replies are much shorter than another arm's below this share of their tokens.
const MIN_LENGTH_SHARE: f64 = 0.8;
/// Whether that is chance is judged by at most this many pairs.
const MAX_LENGTH_PAIRS: usize = 10_000;
/// A reply repeats itself if more than this share of its text does.
const MAX_REPEATED_SHARE: f64 = 0.5;
/// An arm may have this much larger a share of such replies than another. With `ignore_eos` all arms have some.
const MAX_EXTRA_REPEATING: f64 = 0.2;
/// Rounding differs between batches, so even one server's replies part ways, but seldom within their first words.
const MIN_SAME_OPENING: f64 = 0.5;

pub(super) fn agreement(base: ArmStage, new: ArmStage, info: &RunInfo) -> Option<Agreement> {
    if base.arm(info)?.prompt_set? != new.arm(info)?.prompt_set? {
        return None;
    }
    let (mut replies, mut identical, mut same_opening) = (0, 0.0, 0.0);
    for (a, b) in Paired::new(base, new, info).pairs().filter_map(|[a, b]| a.digest.zip(b.digest)) {
        replies += 1;
        identical += f64::from(a.whole == b.whole);
        same_opening += f64::from(a.opening == b.opening);
    }
    let count = replies as f64;
    (replies > 0).then(|| Agreement {
        replies,
        identical: identical / count,
        same_opening: same_opening / count,
    })
}

/// The warnings for the arms of one load. `stages` starts with the baseline.
pub(super) fn warnings(stages: &[ArmStage], info: &RunInfo) -> Vec<Warning> {
    let against_any = |check: &dyn Fn(ArmStage, ArmStage) -> Option<Warning>| {
        let others = |arm: ArmStage<'_>| {
            stages.iter().filter(|other| other.name() != arm.name()).find_map(|&other| check(arm, other))
        };
        stages.iter().copied().filter_map(others).collect_vec()
    };
    let differing = stages.iter().skip(1).filter_map(|&arm| differ(arm, stages[0], info));
    [against_any(&|arm, other| shorter(arm, other, info)), against_any(&repeating), differing.collect()]
        .concat()
}

fn shorter(arm: ArmStage, other: ArmStage, info: &RunInfo) -> Option<Warning> {
    let (own, others) = (arm.summary.output_tokens?.mean, other.summary.output_tokens?.mean);
    let is_as_planned = arm.summary.load.output_tokens != other.summary.load.output_tokens;
    if own >= others * MIN_LENGTH_SHARE || is_as_planned {
        return None;
    }
    let pairs = Paired::new(other, arm, info).pairs().take(MAX_LENGTH_PAIRS);
    let lacking = pairs
        .filter_map(|[a, b]| Some(a.row.value(Metric::OutputTokens)? - b.row.value(Metric::OutputTokens)?));
    let (mean, margin) = mean_and_margin(&lacking.collect_vec(), ALPHA)?;
    (mean > margin).then(|| {
        let message = format!(
            "The replies of {} had {} tokens on average, and those of {} had {}. Shorter replies end sooner.",
            arm.name(),
            number(own),
            other.name(),
            number(others),
        );
        let remedy = "Go by TTFT and TPOT, and read a few replies. Check that both arms honour the length that is \
                      asked for, and have the same chat template and stop tokens.";
        Warning::new(WarningCode::ShorterReplies, message, remedy)
    })
}

fn repeating(arm: ArmStage, other: ArmStage) -> Option<Warning> {
    let share = |stage: ArmStage| {
        let digests = stage.log.rows.iter().filter(|it| it.row.ok()).filter_map(|it| it.digest);
        Proportion::of(digests.map(|digest| digest.repeated_share > MAX_REPEATED_SHARE))
    };
    let (own, others) = (share(arm)?, share(other)?);
    let is_clear = own.interval(ALPHA).low > others.interval(ALPHA).high;
    (is_clear && own.share > others.share + MAX_EXTRA_REPEATING).then(|| {
        let message = format!(
            "{} of the replies of {} mostly repeat themselves, against {} of those of {}.",
            percent(own.share),
            arm.name(),
            percent(others.share),
            other.name(),
        );
        let remedy = "Read a few of its replies before you choose it. A bad quantization, kernel or chat template does \
                      this, and repeated text also flatters speculative decoding.";
        Warning::new(WarningCode::RepeatingReplies, message, remedy)
    })
}

/// A note, as arms may differ on purpose, in their model or its precision.
fn differ(arm: ArmStage, baseline: ArmStage, info: &RunInfo) -> Option<Warning> {
    let same_opening = agreement(baseline, arm, info)?.same_opening;
    (same_opening < MIN_SAME_OPENING && arm.summary.model == baseline.summary.model).then(|| {
        let message = format!(
            "{} and {} name the same model, but only {} of their replies start with the same words.",
            baseline.name(),
            arm.name(),
            percent(same_opening)
        );
        let remedy = "Check that they have the same weights, precision and chat template.";
        Warning::note(WarningCode::RepliesDiffer, message, remedy)
    })
}
