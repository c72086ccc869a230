//! What the server says of its own work: where the time went, what limits it, and how its figures compare.

use std::collections::BTreeMap;

use analysis::server::{BucketStat, Pair, ServerShare, ServerSummary};
use analysis::{StageSummary, Stat};
use record::Phase;

use super::distinct;
use super::stages::{LabelledStage, label_columns, location};
use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{amount, count, ms, number, percent, plural};
use crate::text::capitalised;

fn name(phase: Phase) -> String {
    match phase {
        Phase::Load => "Model loading".into(),
        Phase::Prefill => "Prefill (reading the prompt)".into(),
        Phase::Decode => "Decode (writing the reply)".into(),
        Phase::Inference => "Prefill and decode".into(),
        Phase::KvTransfer => "KV transfer".into(),
        Phase::Unexplained => "Not explained by the server".into(),
        _ => capitalised(&phase.as_str().replace('_', " ")),
    }
}

/// Each phase's mean for a request, from per-request timings or else from histograms. Unlike medians, means add up.
fn means(server: &ServerSummary) -> Vec<(Phase, f64)> {
    // Loading the model is in no latency, and is shown apart.
    let timed = server.timings.phases().filter(|(phase, _)| *phase != Phase::Load);
    let timed: Vec<_> = timed.map(|(phase, stat)| (phase, stat.mean)).collect();
    let latencies = server.latencies_ms;
    let counted = [
        (Phase::Queue, latencies.queue),
        (Phase::Prefill, latencies.prefill),
        (Phase::KvTransfer, latencies.kv_transfer),
        (Phase::Decode, latencies.decode),
    ];
    let counted: Vec<_> =
        counted.into_iter().filter_map(|(phase, stat)| Some((phase, stat?.mean?))).collect();
    if timed.is_empty() && counted.len() > 1 { counted } else { timed }
}

/// Merges the phases that take under 1% of the time into one, if there are more than two of them.
fn merge_small(phases: Vec<(String, f64)>) -> Vec<(String, f64)> {
    let threshold = phases.iter().map(|(_, mean)| mean).sum::<f64>() / 100.0;
    let (small, mut large): (Vec<_>, Vec<_>) =
        phases.iter().cloned().partition(|(_, mean)| mean.abs() < threshold);
    large.push((format!("{} small phases", small.len()), small.iter().map(|(_, mean)| mean).sum()));
    if small.len() > 2 { large } else { phases }
}

fn waits_included(server: &ServerSummary) -> Option<Block> {
    let text = "The front end cannot see its workers' queues, so prefill and KV transfer include the waits before them.";
    server.phases_include_waits.then(|| Block::aside(text))
}

/// One stage's phases as bars, and the server's gauges in a sentence. Small phases are merged unless `all` is set.
pub fn server_time(stage: &StageSummary, all: bool) -> Vec<Block> {
    let Some(server) = stage.server.as_ref().filter(|_| stage.requests.ok > 0) else { return vec![] };
    let phases = means(server).into_iter().map(|(phase, mean)| (name(phase), mean)).collect();
    let bars = Block::bars(if all { phases } else { merge_small(phases) });
    let unmatched = server.timings_matched == Some(analysis::server::Matching::Unmatched);
    let unmatched = unmatched
        .then(|| Block::aside("No id joins these timings to our requests, so they may cover others."));
    let asides = unmatched.into_iter().chain(waits_included(server).filter(|_| bars.is_some()));
    let asides: Vec<_> = asides.collect();
    let mut blocks = section("Time in the server (mean of a request)", bars.into_iter().chain(asides));

    let gauges = server.gauges;
    let transfer = server.timings.kv_transfer_bytes.zip(server.timings.kv_transfer_gb_per_s);
    let positive = |share: &f64| *share > 0.0;
    let peak = |gauge: Option<Stat>| gauge.map(|stat| stat.max).filter(positive);
    let state = [
        peak(gauges.running).map(|peak| format!("up to {} running", amount(peak))),
        peak(gauges.queued).map(|peak| format!("up to {} queued", amount(peak))),
        peak(gauges.queued_or_prefilling.filter(|_| gauges.queued.is_none()))
            .map(|peak| format!("up to {} queued or in prefill", amount(peak))),
        peak(gauges.kv_cache_use).map(|peak| format!("KV cache up to {}", percent(peak))),
        server.counters.preemptions.filter(|times| *times > 0).map(|times| plural(times, "preemption")),
        server.prefix_hit_rate.filter(positive).map(|share| format!("{} prefix hits", percent(share))),
        server.speculative_acceptance.map(|share| format!("{} of draft tokens accepted", percent(share))),
        transfer.map(|(bytes, rate)| {
            format!("KV transfers of {} MB at {} GB/s", number(bytes.mean / 1e6), number(rate.p50))
        }),
    ];
    let state = state.into_iter().flatten().collect::<Vec<_>>().join(", ");
    blocks.extend((!state.is_empty()).then(|| Block::item(Tone::Strong.of("Server:"), state + ".")));
    blocks
}

const PHASE_GROUPS: [&str; 6] = ["queue", "prefill", "transfer", "decode", "inference", "other"];

fn mean_of_group(server: &ServerSummary, group: &str) -> Option<f64> {
    let group_of = |phase| match phase {
        Phase::Queue | Phase::DecodeQueue => "queue",
        Phase::KvTransfer => "transfer",
        Phase::Prefill | Phase::Decode | Phase::Inference => phase.as_str(),
        _ => "other",
    };
    means(server)
        .into_iter()
        .filter(|(phase, _)| group_of(*phase) == group)
        .map(|(_, mean)| mean)
        .reduce(|a, b| a + b)
}

/// A mean request's time by phase, for a chart. What the server's figures leave of the client's is `outside the server`.
pub fn mean_phases(stage: &StageSummary) -> Vec<(&'static str, f64)> {
    let Some((server, e2e)) = stage.server.as_ref().zip(stage.e2e_ms) else { return vec![] };
    let mut phases: Vec<_> = PHASE_GROUPS
        .into_iter()
        .filter_map(|group| Some((group, mean_of_group(server, group)?.max(0.0))))
        .collect();
    let is_whole = phases.iter().any(|(group, _)| ["decode", "inference"].contains(group));
    let outside = e2e.mean - phases.iter().map(|(_, mean)| mean).sum::<f64>();
    phases.extend((is_whole && outside > 0.0).then_some(("outside the server", outside)));
    phases
}

/// Bars for one stage, or a row for each of several.
pub fn time_table(stages: &[LabelledStage]) -> Vec<Block> {
    if let [only] = stages {
        return server_time(only.stage, false);
    }
    let has_server_figures =
        |labelled: &&LabelledStage| labelled.stage.server.is_some() && labelled.stage.requests.ok > 0;
    let stages: Vec<_> = stages.iter().filter(has_server_figures).cloned().collect();
    let mut table = label_columns(&stages);
    for group in PHASE_GROUPS {
        let heading =
            Column::figure("Mean time of a request", group).drop_order(2 * u8::from(group == "other"));
        table =
            table.column(heading, |labelled| mean_of_group(labelled.stage.server.as_ref()?, group).map(ms));
    }
    let gauges = |labelled: &LabelledStage| labelled.stage.server.as_ref().map(|server| server.gauges);
    let table = table
        .column(Column::figure("Peak", "queued").drop_order(1), |labelled| {
            Some(amount(gauges(labelled)?.queued?.max))
        })
        .column(Column::figure("Peak", "KV cache").drop_order(1), |labelled| {
            Some(percent(gauges(labelled)?.kv_cache_use?.max))
        })
        .finish();
    let has_figures = table.columns.iter().any(|column| column.numeric);
    let aside = stages.iter().find_map(|labelled| waits_included(labelled.stage.server.as_ref()?));
    section("In the server", [Some(Block::Table(table)), aside].into_iter().flatten().filter(|_| has_figures))
}

/// Each kind of bottleneck once, with the evidence of the stage in which a reply was slowest to start.
pub fn diagnosis(stages: &[LabelledStage]) -> Vec<Block> {
    let all = || {
        let found =
            stages.iter().filter_map(|labelled| Some((labelled, &labelled.stage.server.as_ref()?.diagnosis)));
        found.flat_map(|(labelled, findings)| findings.iter().map(move |finding| (labelled, finding)))
    };
    let once = |kind| {
        let wait = |labelled: &LabelledStage| {
            labelled.stage.ttft_ms.or(labelled.stage.e2e_ms).map_or(0.0, |it| it.mean)
        };
        let mut found: Vec<_> = all().filter(|(_, finding)| finding.kind == kind).collect();
        found.sort_by(|a, b| wait(a.0).total_cmp(&wait(b.0)));
        let (seen_in, findings): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let location = if stages.len() > 1 { location(&seen_in) } else { String::new() };
        let message = &findings.last()?.message;
        let (name, evidence) = message.split_once(": ").unwrap_or(("Found", message));
        Some(Block::item(Tone::Strong.of(format!("{name}{location}:")), evidence))
    };
    distinct(all().map(|(_, finding)| finding.kind)).into_iter().filter_map(once).collect()
}

/// A row for each prefill or decode worker of a disaggregated server.
fn workers(role: &str, servers: &BTreeMap<String, ServerShare>) -> Vec<Block> {
    let rows: Vec<_> = servers.iter().collect();
    let start = TableBuilder::new(&rows)
        .column(Column::label("Server"), |(name, _)| Some(*name))
        .column(Column::figure("", "Requests"), |(_, share)| Some(count(share.requests)));
    let phases = [Phase::Queue, Phase::Prefill, Phase::KvTransfer, Phase::DecodeQueue, Phase::Decode];
    let table = phases.into_iter().fold(start, |table, phase| {
        let title = phase.as_str().replace('_', " ");
        table.column(Column::figure("Mean", &title), |(_, share)| {
            Some(ms((*share.phases_ms.get(&phase)?)?.mean))
        })
    });
    section(format!("By {role} server"), (!rows.is_empty()).then(|| table.block()))
}

/// A row of percentiles for each histogram and each phase.
fn latencies(server: &ServerSummary) -> Vec<Block> {
    let own = server.latencies_ms;
    let histograms = [
        ("First token", own.ttft),
        ("Between tokens", own.itl),
        ("Per token", own.tpot),
        ("End to end", own.e2e),
        ("Queue", own.queue),
        ("Prefill", own.prefill),
        ("KV transfer", own.kv_transfer),
        ("Decode", own.decode),
    ];
    let phases = server.timings.phases().map(|(phase, stat)| {
        let [mean, p50, p90, p95, p99] = [stat.mean, stat.p50, stat.p90, stat.p95, stat.p99].map(Some);
        (name(phase), "each request", BucketStat { count: stat.count, mean, p50, p90, p95, p99 })
    });
    let resolved = |stat: BucketStat| match stat.is_resolved() {
        true => stat,
        false => BucketStat { count: stat.count, mean: stat.mean, ..BucketStat::default() },
    };
    let histograms =
        histograms.into_iter().filter_map(|(name, stat)| Some((name.into(), "histogram", resolved(stat?))));
    let rows: Vec<_> = phases.chain(histograms).collect();
    let table = TableBuilder::new(&rows)
        .column(Column::label(""), |(name, ..)| Some(name.clone()))
        .column(Column::label("source"), |(_, source, _)| Some(Tone::Faint.of(source)))
        .column(Column::figure("", "mean"), |(.., stat)| stat.mean.map(ms))
        .column(Column::figure("", "median"), |(.., stat)| stat.p50.map(ms))
        .column(Column::figure("", "p90"), |(.., stat)| stat.p90.map(ms))
        .column(Column::figure("", "p99"), |(.., stat)| stat.p99.map(ms))
        .column(Column::figure("", "count"), |(.., stat)| Some(Tone::Faint.of(count(stat.count))));
    let coarse = rows.iter().any(|(_, source, _)| *source == "histogram");
    let coarse = coarse.then(|| Block::aside("A histogram's percentiles are only as fine as its buckets."));
    section("The server's own latencies", (!rows.is_empty()).then(|| table.block()).into_iter().chain(coarse))
}

fn cross_check(server: &ServerSummary) -> Vec<Block> {
    let check = server.cross_check;
    let row = |name, pair: Option<Pair>, format: fn(f64) -> String| {
        Some((name, pair.map(|p| [p.server, p.client].map(format))?))
    };
    let rows = [
        row("Requests", check.requests, amount),
        row("Input tokens", check.input_tokens, amount),
        row("Output tokens", check.output_tokens, amount),
        row("Mean time to first token", check.ttft_mean_ms, ms),
        row("Mean time per output token", check.tpot_mean_ms, ms),
    ];
    let rows: Vec<_> = rows.into_iter().flatten().collect();
    let table = TableBuilder::new(&rows)
        .column(Column::label(""), |(name, _)| Some(*name))
        .column(Column::figure("", "server"), |(_, [server, _])| Some(server.clone()))
        .column(Column::figure("", "client"), |(_, [_, client])| Some(client.clone()));
    section("The server's figures beside ours", (!rows.is_empty()).then(|| table.block()))
}

/// The tables that only the HTML report has room for.
pub fn detailed_tables(stage: &StageSummary) -> Vec<Block> {
    let Some(server) = &stage.server else { return vec![] };
    let (context, generation) = (&server.timings.by_context_server, &server.timings.by_generation_server);
    [latencies(server), workers("context", context), workers("generation", generation), cross_check(server)]
        .concat()
}
