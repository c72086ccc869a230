//! A stage's slowest requests, and what they have in common.

use analysis::Metric;
use analysis::StageSummary;
use analysis::summary::{MissCause, SlowRequest, Tail};
use record::excerpt;

use super::distinct;
use super::stages::{LabelledStage, stage_heading};
use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{count, ms, number, plural};

/// The summary lists this many. The HTML report has room for all.
const MAX_IN_SUMMARY: usize = 5;
/// Without a missed target, the summary lists them only where p99 is this many times the median, plus `MIN_TAIL_MS`.
const MIN_TAIL_FACTOR: f64 = 3.0;
const MIN_TAIL_MS: f64 = 100.0;
const MAX_ID_CHARS: usize = 60;

fn metric(tail: &Tail) -> Option<Metric> {
    tail.figure.parse().ok()
}

/// The slowest requests of the stage that needs them most, if any does. A search overloads the server on purpose.
pub fn of_worst_stage(stages: &[LabelledStage]) -> Vec<Block> {
    let steepness = |stage: &StageSummary| {
        let tail = stage.tail.as_ref().filter(|tail| tail.above_ms.is_some() && stage.trial.is_none())?;
        let stat = stage.stat(metric(tail)?)?;
        let missed =
            stage.slo.iter().flat_map(|slo| &slo.targets).any(|it| it.missed_by == Some(MissCause::Latency));
        (missed || stat.p99 > MIN_TAIL_FACTOR * stat.p50 + MIN_TAIL_MS).then(|| stat.p99 / stat.p50)
    };
    let steep = stages.iter().filter_map(|labelled| Some((labelled, steepness(labelled.stage)?)));
    let Some((worst, _)) = steep.max_by(|a, b| a.1.total_cmp(&b.1)) else { return vec![] };
    section(stage_heading("The slowest requests", worst, stages), blocks(worst.stage, MAX_IN_SUMMARY))
}

/// What the slow requests share, and a table of up to `listed` of them.
pub fn blocks(stage: &StageSummary, listed: usize) -> Vec<Block> {
    let Some((tail, metric)) = stage.tail.as_ref().and_then(|tail| Some((tail, metric(tail)?))) else {
        return vec![];
    };
    let summary = tail.above_ms.zip(stage.stat(metric)).map(|(above_ms, stat)| {
        let lead =
            format!("{} had {} over {},", plural(tail.requests, "request"), metric.label(), ms(above_ms));
        let nothing_shared = tail.shared.is_empty() && tail.requests > 2;
        let rest = if nothing_shared {
            " They share no length, cache miss, class, replica, turn or moment."
        } else {
            ""
        };
        Block::item(Tone::Strong.of(lead), format!("where the median is {}.{rest}", ms(stat.p50)))
    });
    let shared = tail.shared.iter().map(|shared| Block::item(Tone::Strong.of("In common:"), &shared.message));
    let requests = &stage.slowest[..listed.min(stage.slowest.len())];
    let table = (!requests.is_empty()).then(|| table(requests, stage, metric));
    summary.into_iter().chain(shared).chain(table).collect()
}

fn table(requests: &[SlowRequest], stage: &StageSummary, metric: Metric) -> Block {
    let has_files = distinct(stage.slowest.iter().map(|request| &request.source_file)).len() > 1;
    let has_replicas = stage.slowest.iter().any(|request| request.replica > 0);
    let latency = |own: Metric, value: Option<f64>| {
        Some(if own == metric { Tone::Strong } else { Tone::Plain }.of(ms(value?)))
    };
    let unless_chosen = |own: Metric, drop_order: u8| if own == metric { 0 } else { drop_order };
    let tokens = |tokens: Option<u32>| Some(count(tokens?.into()));
    TableBuilder::new(requests)
        .column(Column::label("Request"), |it| Some(it.index.to_string()))
        .column(Column::figure("", "TTFT").drop_order(unless_chosen(Metric::Ttft, 2)), |it| {
            latency(Metric::Ttft, it.ttft_ms)
        })
        .column(Column::figure("", "TPOT"), |it| {
            latency(Metric::Tpot, it.tpot_ms.filter(|_| metric == Metric::Tpot))
        })
        .column(Column::figure("", "End to end").drop_order(unless_chosen(Metric::E2e, 5)), |it| {
            latency(Metric::E2e, it.e2e_ms)
        })
        .column(Column::label("File").drop_order(1), |it| {
            it.source_file.as_ref().filter(|_| has_files).cloned()
        })
        .column(Column::figure("Source", "row"), |it| Some(it.source_row?.to_string()))
        .column(Column::figure("Source", "id"), |it| Some(excerpt(it.source_id.as_ref()?, MAX_ID_CHARS)))
        .column(Column::figure("Tokens", "in").drop_order(3), |it| tokens(it.input_tokens))
        .column(Column::figure("Tokens", "cached").drop_order(8), |it| tokens(it.cached_tokens))
        .column(Column::figure("Tokens", "out").drop_order(4), |it| tokens(it.output_tokens))
        .column(Column::figure("", "due at").drop_order(7), |it| {
            Some(format!("{} s", number((it.due_s * 1e3).round() / 1e3)))
        })
        .column(Column::figure("", "turn").drop_order(6), |it| stage.sessions.map(|_| it.turn.to_string()))
        .column(Column::label("Class").drop_order(6), |it| it.class.clone())
        .column(Column::figure("", "URL").drop_order(6), |it| {
            has_replicas.then(|| (u64::from(it.replica) + 1).to_string())
        })
        .column(Column::label("Server's id").drop_order(1), |it| {
            Some(excerpt(it.server_request_id.as_ref()?, MAX_ID_CHARS))
        })
        .block()
}
