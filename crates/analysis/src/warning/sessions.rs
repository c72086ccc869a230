//! Warnings that a stage's sessions, or its tool calls, are not what its figures suggest.

use super::{Evidence, Warning, WarningCode};
use crate::Metric;
use crate::analyzer::tally::MAX_BUFFERED_SHARE;
use crate::wording::percent;

/// The share of sessions that may be left unfinished without a note, and without a warning.
const UNFINISHED_SHARE_NOTE: f64 = 0.1;
const UNFINISHED_SHARE_WARNING: f64 = 0.3;

/// The mean share of a request's tokens that fitting the context may take away without a warning.
const SHORTENED_SHARE_WARNING: f64 = 0.02;

pub(super) fn shortened_requests(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let shortened = accumulator.tally.shortened;
    let (count, left, all) =
        (shortened.whole, shortened.part.checked_div(shortened.whole)? as f64 / 1e6, stage.requests.ok);
    let warning = Warning::new(
        WarningCode::ShortenedRequests,
        format!(
            "{count} of {all} requests were clipped or scaled to fit the model's context. Their sessions kept {} of \
             their tokens on average, so these are the figures of a lighter workload.",
            percent(left)
        ),
        "Serve the model with a longer context, or state this share with the results.",
    );
    Some(warning.note_unless((1.0 - left) * count as f64 > SHORTENED_SHARE_WARNING * all as f64))
}

pub(super) fn sessions_cut_off(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let sessions = stage.sessions?;
    let share = sessions.cancelled as f64 / sessions.planned as f64;
    let effect = match stage.session_ms {
        None => "No session ran from its first step to its last.".into(),
        Some(time) => format!(
            "Long ones are cut off most often, so the time of a session, which rests on {}, is too low.",
            time.count
        ),
    };
    (share > UNFINISHED_SHARE_NOTE).then(|| {
        Warning::new(
            WarningCode::SessionsCutOff,
            format!("{} of {} sessions were left unfinished. {effect}", sessions.cancelled, sessions.planned),
            "Run for several times as long as a session takes, or shorten the pauses with --max-pause.",
        )
        .note_unless(share > UNFINISHED_SHARE_WARNING)
    })
}

/// `--requests` counts steps, so it can run out before every stream has a session.
pub(super) fn too_few_sessions(Evidence { stage, info, .. }: &Evidence) -> Option<Warning> {
    let (started, streams) = (stage.sessions?.planned, u64::from(stage.load.concurrency?));
    let streams = info.shard.map_or(streams, |shard| shard.share(streams));
    (started < streams).then(|| {
        Warning::new(
            WarningCode::TooFewSessions,
            format!(
                "Only {started} of the {streams} sessions that were to run at once ever started, so these are the \
                 figures of a lighter load."
            ),
            "Give --duration, or raise --requests, which counts steps and not sessions.",
        )
    })
}

pub(super) fn held_tool_calls(evidence @ Evidence { accumulator, .. }: &Evidence) -> Option<Warning> {
    let held = accumulator.tally.held_calls;
    let has_target = evidence.has_target(&[Metric::Ttft, Metric::Ttfo, Metric::Tpot, Metric::Itl]);
    held.exceeds(MAX_BUFFERED_SHARE).then(|| {
        Warning::new(
            WarningCode::HeldToolCalls,
            format!(
                "{} of {} replies were tool calls that the server's parser held back, whole or in part. Their \
                 TTFT includes that decoding, and they have no TPOT.",
                held.part, held.whole
            ),
            "Set targets on the time to a whole call, such as --slo 'tool_call.p90<5s'.",
        )
        .note_unless(has_target)
    })
}
