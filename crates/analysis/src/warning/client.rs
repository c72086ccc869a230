//! Warnings that the client, or something between it and the server, distorted the measured times.

use record::{ErrorKind, RunInfo};

use super::{Evidence, Warning, WarningCode};
use crate::Metric;
use crate::analyzer::tally::MAX_BUFFERED_SHARE;
use crate::tolerance::Tolerance;
use crate::wording::{ms, percent};

/// Fewer affected requests than this are put down to chance, unless they move a figure by much.
const MIN_AFFECTED: u64 = 3;
/// What the client's stalls may add to the mean TTFT without a note.
const TTFT_ERROR_NOTE: Tolerance = Tolerance { ms: 0.04, share: 0.0002 };
/// The same where fewer than `MIN_AFFECTED` requests had a stall.
const RARE_TTFT_ERROR_NOTE: Tolerance = Tolerance { share: 0.01, ..TTFT_ERROR_NOTE };
/// What they may add without a warning.
const TTFT_ERROR_WARNING: Tolerance = Tolerance { ms: 1.0, share: 0.02 };
/// The share of chunks that may lose their own arrival time without a note, and without a warning.
const MERGED_SHARE_NOTE: f64 = 0.01;
const MERGED_SHARE_WARNING: f64 = 0.1;
/// How late reads may be without kernel timestamps, against the mean TTFT.
const READ_DELAY: Tolerance = Tolerance { ms: 5.0, share: 0.02 };
/// How late a send may be in an open loop, against the median TTFT. One in `LATE_SENDS_ONE_IN` may be later.
const SEND_DELAY: Tolerance = Tolerance { ms: 10.0, share: 0.05 };
const LATE_SENDS_ONE_IN: u64 = 20;
/// How long a closed loop's stream may be idle between requests, against the mean end-to-end time.
const STREAM_IDLE: Tolerance = Tolerance { ms: 2.0, share: 0.05 };
/// How much of the mean wait for a reply its upload may take.
const UPLOAD: Tolerance = Tolerance { ms: 5.0, share: 0.1 };
/// A timing thread is overloaded if it is busy for this share of a stage that lasts at least `MIN_BUSY_STAGE_S`.
const MAX_BUSY_SHARE: f64 = 0.9;
const MIN_BUSY_STAGE_S: f64 = 0.5;

/// One symptom of an overloaded client.
struct Symptom {
    description: String,
    /// It may have moved a figure by enough to matter.
    matters: bool,
}

impl Symptom {
    fn serious(description: String) -> Self {
        Self { description, matters: true }
    }
}

pub(super) fn overloaded(evidence: &Evidence) -> Option<Warning> {
    let checks = [
        late_first_chunks,
        merged_chunks,
        late_reads,
        late_sends,
        idle_streams,
        busy_worker,
        resource_limits,
    ];
    let (serious, slight): (Vec<Symptom>, Vec<Symptom>) =
        checks.iter().filter_map(|symptom| symptom(evidence)).partition(|symptom| symptom.matters);
    let matters = !serious.is_empty();
    let opening =
        if matters { "The client limited this stage" } else { "The client slightly affected this stage" };
    let descriptions: Vec<String> =
        if matters { serious } else { slight }.into_iter().map(|symptom| symptom.description).collect();
    (!descriptions.is_empty()).then(|| {
        Warning::new(
            WarningCode::ClientOverloaded,
            format!("{opening}: {}.", descriptions.join("; ")),
            "Give Tokometer idle cores of its own, lower the load, or split it over machines with --shard.",
        )
        .note_unless(matters)
    })
}

/// The kernel stamps only the newest data of a read, so chunks that pile up lose their own times.
fn late_first_chunks(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Symptom> {
    let (tally, ttft) = (&accumulator.tally, stage.ttft_ms?);
    let added_ms = tally.late_first_chunks_ns as f64 / 1e6 / ttft.count as f64;
    let tolerance =
        if tally.late_first_chunks >= MIN_AFFECTED { TTFT_ERROR_NOTE } else { RARE_TTFT_ERROR_NOTE };
    tolerance.is_exceeded(added_ms, ttft.mean).then(|| Symptom {
        description: format!(
            "it was too busy to read for up to {}, which may have added {} to the mean TTFT",
            ms(tally.longest_client_stall_ms),
            ms(added_ms)
        ),
        matters: TTFT_ERROR_WARNING.is_exceeded(added_ms, ttft.mean),
    })
}

/// A chunk that lost its time makes one gap too long and the next too short, so only ITL suffers.
fn merged_chunks(evidence @ Evidence { accumulator, .. }: &Evidence) -> Option<Symptom> {
    let merged = accumulator.tally.merged;
    let share = merged.get().filter(|&share| share > MERGED_SHARE_NOTE && merged.part >= MIN_AFFECTED)?;
    Some(Symptom {
        description: format!(
            "{} of the chunks were read too late to keep their own arrival time",
            percent(share)
        ),
        matters: share > MERGED_SHARE_WARNING || evidence.has_target(&[Metric::Itl, Metric::LongestStall]),
    })
}

/// Without the kernel's stamps, every delay of a read is an error in its chunks' times.
fn late_reads(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Symptom> {
    let (stalls, ttft) = (accumulator.tally.unstamped_stalls, stage.ttft_ms?);
    let mean_ms = stalls.part as f64 / 1e3 / stalls.whole as f64;
    (stalls.whole >= MIN_AFFECTED && READ_DELAY.is_exceeded(mean_ms, ttft.mean)).then(|| {
        Symptom::serious(format!(
            "it timed chunks as it read them, and a typical request had a read {} late",
            ms(mean_ms)
        ))
    })
}

fn late_sends(Evidence { stage, accumulator, slo, .. }: &Evidence) -> Option<Symptom> {
    if stage.load.concurrency.is_some() {
        return None;
    }
    let tolerance_ms = SEND_DELAY.limit_ms(stage.stat(stage.first_wait()).map_or(0.0, |wait| wait.p50));
    let late =
        || accumulator.rows.iter().filter_map(|row| row.client_lag_ms()).filter(|&lag| lag > tolerance_ms);
    let (count, sent) = (late().count() as u64, stage.send_lag_ms?.count);
    (count >= MIN_AFFECTED && count * LATE_SENDS_ONE_IN > sent).then(|| {
        let worst = ms(late().fold(0.0, f64::max));
        Symptom {
            description: format!(
                "{count} of {sent} requests left more than {} late, by up to {worst}",
                ms(tolerance_ms)
            ),
            // Targets are judged from the due time, so they include this delay.
            matters: slo.is_some() || late().sum::<f64>() > tolerance_ms * sent as f64,
        }
    })
}

/// In a closed loop, a stream is idle until the client has read the end of one reply and sent the next request. That
/// request is due when the reply arrived, so its send lag measures the whole idle time.
fn idle_streams(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Symptom> {
    let streams = stage.load.concurrency? as usize;
    // The opening requests are all due at once, and leave one after another.
    let lags = accumulator.rows.iter().skip(streams).filter_map(|row| row.client_lag_ms());
    let (count, sum_ms) = lags.fold((0, 0.0), |(count, sum), lag| (count + 1, sum + lag));
    let (idle_ms, e2e_ms) = (sum_ms / count as f64, stage.e2e_ms?.mean);
    // A stream that pauses between its steps loses a smaller share of its time.
    let pause_ms = accumulator.sessions.planned_pauses.ms() / stage.requests.planned as f64;
    (count >= MIN_AFFECTED && STREAM_IDLE.is_exceeded(idle_ms, e2e_ms + pause_ms)).then(|| {
        Symptom::serious(format!(
            "streams waited about {} for it between requests of {}",
            ms(idle_ms),
            ms(e2e_ms)
        ))
    })
}

fn busy_worker(Evidence { stage, .. }: &Evidence) -> Option<Symptom> {
    let busy = stage
        .client
        .busy
        .filter(|&busy| busy >= MAX_BUSY_SHARE && stage.duration_s.is_some_and(|s| s >= MIN_BUSY_STAGE_S))?;
    Some(Symptom::serious(format!("a timing thread was busy {} of the time", percent(busy))))
}

fn resource_limits(Evidence { accumulator, .. }: &Evidence) -> Option<Symptom> {
    let count = accumulator.tally.errors.get(&ErrorKind::Client)?;
    Some(Symptom::serious(format!(
        "{count} of its requests failed on its own limits, such as open files (see ulimit -n)"
    )))
}

pub(super) fn slow_upload(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let (upload, (name, wait)) = (
        stage.upload_ms?.mean,
        stage.ttft_ms.map(|it| ("TTFT", it)).or(stage.e2e_ms.map(|it| ("end-to-end time", it)))?,
    );
    UPLOAD.is_exceeded(upload, wait.mean).then(|| {
        Warning::new(
            WarningCode::SlowUpload,
            format!(
                "Uploading the request took {} of the mean {name} of {}. That is the network's time, or the time until \
                 the server read the request, and not the model's.",
                ms(upload),
                ms(wait.mean)
            ),
            "Run Tokometer closer to the server, or on a faster link, unless your users' link is the same.",
        )
    })
}

pub(super) fn unstreamed(Evidence { stage, accumulator, .. }: &Evidence) -> Option<Warning> {
    let whole = accumulator.tally.whole_bodies;
    (stage.streamed && whole.exceeds(MAX_BUFFERED_SHARE)).then(|| {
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

pub(super) fn buffered_stream(Evidence { accumulator, .. }: &Evidence) -> Option<Warning> {
    let buffered = accumulator.tally.buffered;
    buffered.exceeds(MAX_BUFFERED_SHARE).then(|| {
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
    let of_arms = info.versus.iter().flat_map(|versus| &versus.arms).flat_map(|arm| arm.preflight.values());
    let stall =
        info.preflight.values().chain(of_arms).filter_map(|preflight| preflight.delayed_ack_stall).max()?;
    Some(Warning::note(
        WarningCode::DelayedAckStall,
        format!(
            "Ordinary keep-alive clients get the first token up to 40 ms later than these figures show ({} in a \
             preflight request), as the server does not set TCP_NODELAY.",
            ms(stall.ms().round())
        ),
        "Set TCP_NODELAY on the server's sockets, or TCP_QUICKACK in its clients after each request.",
    ))
}
