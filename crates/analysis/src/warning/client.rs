//! Warnings that the times are not the server's: the client, or something on the way, shaped them.

use record::{ErrorKind, RunInfo};

use super::{Evidence, Warning, WarningCode};
use crate::Metric;
use crate::wording::{ms, percent};

/// Fewer requests than this are a hiccup of the machine, unless they move a figure by much.
const FEWEST_AFFECTED: u64 = 3;

/// One sign of an overloaded client.
struct Sign {
    words: String,
    /// It may have moved a figure by enough to matter.
    matters: bool,
}

fn grave(words: String) -> Sign {
    Sign { words, matters: true }
}

pub(super) fn overloaded(evidence: &Evidence) -> Option<Warning> {
    let signs =
        [late_first_chunks, merged_chunks, late_reads, late_sends, idle_streams, busy_worker, own_limits];
    let (grave, slight): (Vec<Sign>, Vec<Sign>) =
        signs.iter().filter_map(|sign| sign(evidence)).partition(|sign| sign.matters);
    let matters = !grave.is_empty();
    let opening =
        if matters { "The client limited this stage" } else { "The client slightly affected this stage" };
    let words: Vec<String> =
        if matters { grave } else { slight }.into_iter().map(|sign| sign.words).collect();
    (!words.is_empty()).then(|| {
        Warning::new(
            WarningCode::ClientOverloaded,
            format!("{opening}: {}.", words.join("; ")),
            "Give Tokometer idle cores of its own, lower the load, or split it over machines with --shard.",
        )
        .note_unless(matters)
    })
}

/// The kernel stamps only the newest data of a read, so chunks that pile up lose their own times.
fn late_first_chunks(Evidence { stage, fold, .. }: &Evidence) -> Option<Sign> {
    let (tally, ttft) = (&fold.tally, stage.ttft_ms?);
    let added_ms = tally.late_firsts_ns as f64 / 1e6 / ttft.count as f64;
    let tolerance_ms = ttft.mean * if tally.late_firsts >= FEWEST_AFFECTED { 0.0002 } else { 0.01 };
    (added_ms > tolerance_ms.max(0.04)).then(|| Sign {
        words: format!(
            "it was too busy to read for up to {}, which may have added {} to the mean TTFT",
            ms(tally.longest_client_stall_ms),
            ms(added_ms)
        ),
        matters: added_ms > (ttft.mean * 0.02).max(1.0),
    })
}

/// A chunk that lost its time makes one gap too long and the next too short, so only ITL suffers.
fn merged_chunks(evidence @ Evidence { fold, .. }: &Evidence) -> Option<Sign> {
    let merged = fold.tally.merged;
    let share = merged.get().filter(|&share| share > 0.01 && merged.part >= FEWEST_AFFECTED)?;
    Some(Sign {
        words: format!("{} of the chunks were read too late to keep their own arrival time", percent(share)),
        matters: share > 0.1 || evidence.is_gated(&[Metric::Itl, Metric::LongestStall]),
    })
}

/// Without the kernel's stamps, every delay of a read is an error in its chunks' times.
fn late_reads(Evidence { stage, fold, .. }: &Evidence) -> Option<Sign> {
    let (stalls, ttft) = (fold.tally.unstamped_stalls, stage.ttft_ms?);
    let mean_ms = stalls.part as f64 / 1e3 / stalls.whole as f64;
    (stalls.whole >= FEWEST_AFFECTED && mean_ms > (ttft.mean * 0.02).max(5.0)).then(|| {
        grave(format!(
            "it timed chunks as it read them, and a typical request had a read {} late",
            ms(mean_ms)
        ))
    })
}

fn late_sends(Evidence { stage, fold, slo, .. }: &Evidence) -> Option<Sign> {
    if stage.load.concurrency.is_some() {
        return None;
    }
    let tolerance_ms = stage.ttft_ms.or(stage.e2e_ms).map_or(0.0, |wait| wait.p50 * 0.05).max(10.0);
    let late = || fold.rows.iter().filter_map(|row| row.own_lag_ms()).filter(|&lag| lag > tolerance_ms);
    let (count, sent) = (late().count() as u64, stage.send_lag_ms?.count);
    (count >= FEWEST_AFFECTED && count * 20 > sent).then(|| {
        let worst = ms(late().fold(0.0, f64::max));
        Sign {
            words: format!(
                "{count} of {sent} requests left more than {} late, by up to {worst}",
                ms(tolerance_ms)
            ),
            // Targets are judged from the due time, so they hold this delay.
            matters: slo.is_some() || late().sum::<f64>() > tolerance_ms * sent as f64,
        }
    })
}

/// In a closed loop, a stream is idle until the client reads the end of one reply and sends the next request.
/// That request is due when the reply arrived, so its send lag holds the read lag too.
fn idle_streams(Evidence { stage, fold, .. }: &Evidence) -> Option<Sign> {
    let streams = stage.load.concurrency? as usize;
    // The opening requests are all due at once, and leave one after another.
    let lags = fold.rows.iter().skip(streams).filter_map(|row| row.own_lag_ms());
    let (count, sum_ms) = lags.fold((0, 0.0), |(count, sum), lag| (count + 1, sum + lag));
    let (idle_ms, e2e_ms) = (sum_ms / count as f64, stage.e2e_ms?.mean);
    (count >= FEWEST_AFFECTED && idle_ms > (e2e_ms * 0.05).max(2.0)).then(|| {
        grave(format!("streams waited about {} for it between requests of {}", ms(idle_ms), ms(e2e_ms)))
    })
}

fn busy_worker(Evidence { stage, .. }: &Evidence) -> Option<Sign> {
    let busy = stage.client.busy.filter(|&busy| busy >= 0.9 && stage.duration_s.is_some_and(|s| s >= 0.5))?;
    Some(grave(format!("a timing thread was busy {} of the time", percent(busy))))
}

fn own_limits(Evidence { fold, .. }: &Evidence) -> Option<Sign> {
    let count = fold.tally.errors.get(&ErrorKind::Client)?;
    Some(grave(format!(
        "{count} of its requests failed on its own limits, such as open files (see ulimit -n)"
    )))
}

pub(super) fn unstreamed(Evidence { stage, fold, .. }: &Evidence) -> Option<Warning> {
    let whole = fold.tally.whole_bodies;
    (stage.streamed && whole.exceeds(0.1)).then(|| {
        Warning::new(
            WarningCode::BufferedStream,
            format!(
                "{} of {} replies came as one JSON body, not as a stream, so they have no TTFT or TPOT.",
                whole.part, whole.whole
            ),
            "Turn on streaming in the server or its gateway, or pass --no-stream.",
        )
    })
}

pub(super) fn buffered_stream(Evidence { fold, .. }: &Evidence) -> Option<Warning> {
    let buffered = fold.tally.buffered;
    buffered.exceeds(0.1).then(|| {
        Warning::new(
            WarningCode::BufferedStream,
            format!(
                "{} of {} replies arrived in bursts, or faster than the server makes tokens when idle. Their TTFT \
                 holds a wait on the way, their ITL describes the buffer, and they have no TPOT.",
                buffered.part, buffered.whole
            ),
            "Turn off response buffering and compression in any proxy (nginx: proxy_buffering off), give an \
             overloaded gateway more workers, or measure the server directly.",
        )
    })
}

pub(super) fn delayed_ack_stall(info: &RunInfo) -> Option<Warning> {
    let stall = info.trials.values().filter_map(|trial| trial.delayed_ack_stall).max()?;
    Some(Warning::note(
        WarningCode::DelayedAckStall,
        format!(
            "Ordinary keep-alive clients get the first token up to 40 ms later than these figures show ({} in a \
             trial), as the server does not set TCP_NODELAY.",
            ms(stall.ms().round())
        ),
        "Set TCP_NODELAY on the server's sockets, or TCP_QUICKACK in its clients after each request.",
    ))
}
