//! One stage: its headline figures, and its metrics by percentile.

use analysis::{Metric, StageSummary, Stat};
use serde::Serialize;

use super::sessions;
use crate::document::{Block, Column, Span, TableBuilder, Tone, section};
use crate::numbers::{count, format_of, ms, number, percent, plural, range};
use crate::text::capitalised;

/// The figures from the due time are shown only if the p99 send lag is above this.
const NOTABLE_SEND_LAG_MS: f64 = 5.0;

/// A metric's name, spelled out for readers who do not know the abbreviations.
fn name(metric: Metric) -> String {
    match metric {
        Metric::Ttft => "Time to first token (TTFT)".into(),
        Metric::Tpot => "Time per output token (TPOT)".into(),
        Metric::Itl => "Gap between chunks (ITL)".into(),
        Metric::FirstAudio => "Time to first audio".into(),
        Metric::Underrun => "Worst underrun".into(),
        Metric::Rtfx => "Times real time (RTFx)".into(),
        Metric::OverallRate => "Tokens/s of one request".into(),
        _ if metric.unit() == "tokens/s" => format!("{}, tokens/s", metric.label()),
        _ => metric.label().into(),
    }
}

/// A row of the percentiles: its name, the formatter of its unit, and its figures.
type Distribution = (String, fn(f64) -> String, Stat);

/// The main metrics by percentile, or `all` that were measured.
pub fn percentiles(stage: &StageSummary, all: bool) -> Option<Block> {
    let thinks = stage.reasoning_ttft_ms.is_some();
    let waited = stage.send_lag_ms.is_some_and(|lag| lag.p99 > NOTABLE_SEND_LAG_MS)
        && stage.load.concurrency.is_none();
    let shown = |metric: &Metric| match metric {
        Metric::Ttft | Metric::Tpot | Metric::Itl | Metric::E2e | Metric::ToolCall => true,
        Metric::InputTokens | Metric::OutputTokens => true,
        Metric::FirstAudio | Metric::Underrun | Metric::GaplessAudio | Metric::Rtfx | Metric::AudioLength => {
            true
        }
        Metric::Ttfo => thinks,
        Metric::TtfoFromDue | Metric::AnswerTime | Metric::AnswerRate | Metric::AnswerTokens => all && thinks,
        Metric::TtftFromDue | Metric::FirstAudioFromDue | Metric::E2eFromDue => all || waited,
        _ => all,
    };
    let metrics = Metric::ALL.iter().copied().filter(shown);
    let mut rows: Vec<Distribution> =
        metrics.filter_map(|metric| Some((name(metric), format_of(metric), stage.stat(metric)?))).collect();
    if let Some(stat) = stage.session_ms {
        let first_count = rows.iter().position(|(label, ..)| *label == name(Metric::InputTokens));
        rows.insert(first_count.unwrap_or(rows.len()), ("Whole session".into(), ms, stat));
    }
    let cell = |tone: Tone, pick: fn(&Stat) -> f64| {
        move |(_, format, stat): &Distribution| Some(tone.of(format(pick(stat))))
    };
    let table = TableBuilder::new(&rows)
        .column(Column::label(""), |(label, ..)| Some(label.clone()))
        .column(Column::figure("", "mean").drop_order(1), cell(Tone::Plain, |stat| stat.mean))
        .column(Column::figure("", "min"), |row| cell(Tone::Plain, |stat| stat.min)(row).filter(|_| all))
        .column(Column::figure("", "median"), cell(Tone::Strong, |stat| stat.p50))
        .column(Column::figure("", "p90").drop_order(2), cell(Tone::Plain, |stat| stat.p90))
        .column(Column::figure("", "p95"), |row| cell(Tone::Plain, |stat| stat.p95)(row).filter(|_| all))
        .column(Column::figure("", "p99"), cell(Tone::Plain, |stat| stat.p99))
        .column(Column::figure("", "max").drop_order(3), cell(Tone::Plain, |stat| stat.max))
        .column(Column::figure("", "count"), |(.., stat)| all.then(|| Tone::Faint.of(count(stat.count))));
    (!rows.is_empty()).then(|| table.block())
}

fn interval(stage: &StageSummary, key: &str, format: fn(f64) -> String) -> Option<String> {
    stage.intervals.get(key).map(|interval| range(&format(interval.low), &format(interval.high)))
}

/// The rate that describes a stage best: its key, its unit and its value. Embeddings and reranking have no output.
pub(super) fn main_rate(stage: &StageSummary) -> Option<(&'static str, &'static str, f64)> {
    let output = stage.output_tokens_per_s.map(|rate| ("output_tokens_per_s", "output tokens/s", rate));
    let documents = stage.documents_per_s.map(|rate| ("documents_per_s", "documents/s", rate));
    let audio =
        stage.audio_seconds_per_s.map(|rate| ("audio_seconds_per_s", "seconds of audio a second", rate));
    audio
        .or(output)
        .or(documents)
        .or(stage.input_tokens_per_s.map(|rate| ("input_tokens_per_s", "input tokens/s", rate)))
}

/// Failed and cancelled requests, where there were any.
fn unsuccessful(stage: &StageSummary) -> Vec<String> {
    let outcomes = [(stage.requests.failed, "failed"), (stage.requests.cancelled, "cancelled")];
    outcomes.iter().filter(|(n, _)| *n > 0).map(|(n, how)| format!("{} {how}", count(*n))).collect()
}

/// Throughput and outcomes, a line each.
pub fn totals(stage: &StageSummary) -> Vec<Block> {
    if let Some(error) = &stage.error {
        return vec![Block::item(Tone::Bad.of("Could not run:"), error)];
    }
    let mut rates: Vec<Span> = Vec::new();
    if let Some((key, words, rate)) = main_rate(stage).filter(|_| stage.requests.ok > 0) {
        rates.push(Tone::Strong.of(format!("{} {words}", number(rate))));
        rates.extend(
            interval(stage, key, number).map(|range| Tone::Faint.of(format!("(95% interval {range})"))),
        );
        rates.push("·".into());
    }
    let per_s = stage.requests_per_s.filter(|_| stage.requests.ok > 0);
    rates.extend(per_s.map(|rate| format!("{} requests/s", number(rate)).into()));

    let time = stage.duration_s.map(|seconds| format!(" in {}", ms(seconds * 1000.0))).unwrap_or_default();
    let planned = plural(stage.requests.planned, "request");
    let mut outcomes = vec![format!("{} of {planned} succeeded{time}", count(stage.requests.ok)).into()];
    let tone = if stage.requests.failed > 0 { Tone::Bad } else { Tone::Warn };
    outcomes.extend(unsuccessful(stage).iter().flat_map(|phrase| ["·".into(), tone.of(phrase)]));
    let steady = stage.steady.as_ref().and_then(|steady| steady.figures.output_tokens_per_s);
    let steady = steady.map(|rate| format!("{} output tokens/s without ramp-up and drain", number(rate)));
    let gapless = stage
        .gapless_share
        .map(|share| format!("{} of the replies would play without a gap", percent(share)));
    let words = stage.word_error_rate.map(|rate| format!("{} word error rate", percent(rate)));
    let [steady, gapless, words] = [steady, gapless, words].map(|line| Vec::from_iter(line.map(Span::from)));
    let lines = [rates, steady, gapless, words, outcomes];
    let lines = lines.into_iter().filter(|spans| !spans.is_empty()).map(|spans| Block::Text { spans });
    lines.chain(sessions::totals(stage)).collect()
}

/// The whole stage beside its steady part.
pub fn steady(stage: &StageSummary) -> Vec<Block> {
    let Some(steady) = &stage.steady else { return vec![] };
    let whole = analysis::summary::Figures {
        requests: stage.requests,
        requests_per_s: stage.requests_per_s,
        output_tokens_per_s: stage.output_tokens_per_s,
        ttft_ms: stage.ttft_ms,
        tpot_ms: stage.tpot_ms,
        e2e_ms: stage.e2e_ms,
        first_audio_ms: stage.first_audio_ms,
        underrun_ms: stage.underrun_ms,
        ..Default::default()
    };
    let part =
        analysis::summary::Figures { input_tokens: None, cached_tokens: None, ..steady.figures.clone() };
    let window = format!("Steady, {} s to {} s", number(steady.from_s), number(steady.to_s));
    let rows = [("Whole stage".into(), &whole), (window, &part)];
    section("Without ramp-up and drain", [super::parts::figures("", &rows, true)])
}

/// A headline figure.
#[derive(Debug, Serialize)]
pub struct Tile {
    label: String,
    value: Span,
    notes: Vec<String>,
}

/// The headline figures at the top of the HTML report.
pub fn tiles(stage: &StageSummary) -> Vec<Tile> {
    let bounds =
        |key: &str, format| interval(stage, key, format).map(|range| format!("95% interval {range}"));
    let tile = |label: &str, value: String, notes: [Option<String>; 2]| Tile {
        label: label.into(),
        value: value.into(),
        notes: notes.into_iter().flatten().collect(),
    };
    let per_s = stage.requests_per_s.map(|rate| format!("{} requests/s", number(rate)));
    let throughput = main_rate(stage)
        .filter(|_| stage.requests.ok > 0)
        .map(|(key, words, rate)| tile(&capitalised(words), number(rate), [per_s, bounds(key, number)]));
    let latencies = [
        (Metric::Ttft, "First token"),
        (Metric::Tpot, "Per token"),
        (Metric::FirstAudio, "First audio"),
        (Metric::Underrun, "Underrun"),
        (Metric::E2e, "End to end"),
    ];
    let latencies = latencies.into_iter().filter_map(|(metric, label)| {
        let stat = stage.stat(metric)?;
        let notes = [Some(format!("p99 {}", ms(stat.p99))), bounds(&format!("{metric}.p50"), ms)];
        Some(tile(&format!("{label}, median"), ms(stat.p50), notes))
    });
    let shares = [(stage.gapless_share, "Replies without a gap"), (stage.word_error_rate, "Word error rate")];
    let shares =
        shares.into_iter().filter_map(|(share, label)| Some(tile(label, percent(share?), [None, None])));
    let latencies = latencies.chain(shares);
    let requests = stage.requests;
    let tone = if requests.failed > 0 || stage.error.is_some() { Tone::Bad } else { Tone::Plain };
    let outcomes = Tile {
        label: "Requests that succeeded".into(),
        value: tone.of(format!("{} of {}", count(requests.ok), count(requests.planned))),
        notes: unsuccessful(stage)
            .into_iter()
            .chain(stage.duration_s.map(|s| format!("in {}", ms(s * 1000.0))))
            .collect(),
    };
    let session = stage.sessions.zip(stage.session_ms).map(|(all, time)| {
        let finished = format!("{} of {}", count(time.count), plural(all.planned, "session"));
        tile("Whole session, median", ms(time.p50), [Some(finished), bounds("session_ms.p50", ms)])
    });
    throughput.into_iter().chain(latencies).chain(session).chain([outcomes]).collect()
}
