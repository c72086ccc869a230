//! What a run concludes: targets met or missed, the answer of a search, errors and warnings.

use std::collections::BTreeMap;

use analysis::summary::{CapacityUnit, SloVerdict};
use analysis::{Capacity, Level, Summary, Warning, WarningCode};
use record::{By, LoadUnit, Stop, excerpt};

use super::distinct;
use super::stages::{LabelledStage, label_stages, location};
use crate::RunView;
use crate::document::{Block, Column, Span, TableBuilder, Tone, section};
use crate::numbers::{amount, count, ms, number, percent, plural, range};

const MAX_ERROR_GROUPS: usize = 8;
const MAX_FAILURES: usize = 5;
const MAX_ERROR_CHARS: usize = 400;

/// A verdict in its colour.
pub fn met(met: bool) -> Span {
    if met { Tone::Good.of("met") } else { Tone::Bad.of("missed") }
}

/// A table of the targets, if there is only one stage. Several stages have their verdicts in the overview.
pub fn targets(stages: &[LabelledStage]) -> Vec<Block> {
    let [LabelledStage { stage, .. }] = stages else { return vec![] };
    let Some(slo) = &stage.slo else { return vec![] };
    let value =
        |verdict: &SloVerdict, value| if verdict.unit == "share" { percent(value) } else { ms(value) };
    let table = TableBuilder::new(&slo.targets)
        .column(Column::label("Target"), |verdict| Some(verdict.target.clone()))
        .column(Column::figure("", "measured"), |verdict| Some(value(verdict, verdict.value?)))
        .column(Column::figure("", "95% interval").drop_order(2), |verdict| {
            let bounds = verdict.interval?;
            Some(range(&value(verdict, bounds.low), &value(verdict, bounds.high)))
        })
        .column(Column::figure("", "requests within").drop_order(1), |verdict| verdict.within.map(percent))
        .column(Column::figure("", "verdict"), |verdict| Some(met(verdict.met)));
    let goodput = stage.goodput_per_s.zip(slo.good_share).map(|(rate, share)| {
        Block::text(format!(
            "Goodput: {} requests/s. {} of requests met every limit.",
            number(rate),
            percent(share)
        ))
    });
    let from_due = slo.targets.iter().any(|verdict| verdict.figure.contains("from_due"));
    let from_due =
        from_due.then(|| Block::aside("Latencies are judged from the time that each request was due."));
    let misses = (stage.requests.failed > 0).then(|| Block::aside("Failed requests count as misses."));
    section("Targets", [Some(table.block()), goodput, from_due, misses].into_iter().flatten())
}

fn load(by: By, unit: LoadUnit, value: f64) -> String {
    match (by, unit) {
        (By::Rate, _) => format!("{} {unit}/s", number(value)),
        (By::Concurrency, LoadUnit::Requests) => format!("concurrency {}", amount(value)),
        (By::Concurrency, LoadUnit::Sessions) => {
            format!("{} session{} at once", amount(value), if value == 1.0 { "" } else { "s" })
        }
    }
}

/// Such as `, or 2.5 for each of its 8 GPUs`; empty where their number is unknown.
fn per_gpu(capacity: &Capacity) -> String {
    match capacity.per_gpu.zip(capacity.gpus) {
        None => String::new(),
        Some((_, 1)) => " on 1 GPU".into(),
        Some((each, gpus)) => format!(", or {} for each of {gpus} GPUs", amount(each)),
    }
}

/// The answer to "how many agents can this server carry?", for a search that asked it.
pub fn sessions_carried(summary: &Summary) -> Option<Block> {
    let capacity = summary.capacity.as_ref();
    let capacity =
        capacity.filter(|it| it.by == By::Concurrency && it.unit == Some(CapacityUnit::Sessions))?;
    let Some(value) = capacity.value else {
        return Some(Block::text(
            Tone::Bad.of("This server was not shown to carry even one agent within the targets."),
        ));
    };
    let short_trials = summary.warnings.iter().any(|warning| warning.code == WarningCode::ShortTrials);
    let answer = format!(
        "This server can carry {}{} (sessions at once) within the targets{}.",
        if capacity.high.is_none() { "at least " } else { "" },
        plural(value as u64, "agent"),
        per_gpu(capacity)
    );
    let doubt = short_trials
        .then(|| Tone::Warn.of("It may be fewer, as the trials were too short for these sessions."));
    Some(Block::Text { spans: [Tone::Strong.of(answer)].into_iter().chain(doubt).collect() })
}

fn capacity(capacity: &Capacity) -> Vec<Block> {
    let at = |value| load(capacity.by, LoadUnit::of(capacity.unit == Some(CapacityUnit::Sessions)), value);
    let (lead, bounds) = match (capacity.value, capacity.low, capacity.high) {
        (None, ..) => (Tone::Bad.of("Capacity: none."), "No load that was tried met the targets.".into()),
        (Some(value), _, None) => (
            Tone::Strong.of(format!("Capacity: at least {}{}.", at(value), per_gpu(capacity))),
            "No higher load was shown to miss.".into(),
        ),
        (Some(value), low, Some(high)) => (
            Tone::Strong.of(format!("Capacity: {}{}.", at(value), per_gpu(capacity))),
            format!("The limit lies between {} and {}.", amount(low.unwrap_or(value)), amount(high)),
        ),
    };
    let mut sentences = vec![bounds];
    sentences.extend(capacity.binding.as_ref().map(|target| format!("The target that binds is {target}.")));
    let fleet = capacity.demand.zip(capacity.replicas);
    sentences
        .extend(fleet.map(|(demand, n)| format!("To carry {} takes {}.", at(demand), plural(n, "replica"))));
    let mut blocks = vec![Block::item(lead, sentences.join(" "))];
    blocks
        .extend(capacity.evidence.iter().map(|evidence| Block::item(Tone::Strong.of("Evidence:"), evidence)));
    if capacity.by == By::Concurrency && capacity.unit == Some(CapacityUnit::Sessions) {
        blocks
            .push(Block::aside("A trial's verdict leaves out its opening requests, which all come at once."));
    }
    blocks.extend(capacity.note.iter().map(|note| Block::item(Tone::Warn.of("Note:"), note)));
    blocks
}

/// Whether the run was cut short, what a search found, and the gates that did not hold.
pub fn result(summary: &Summary) -> Vec<Block> {
    let interrupted = summary.stages.iter().any(|stage| stage.stop == Some(Stop::Interrupted));
    let interrupted =
        interrupted.then(|| Block::item(Tone::Warn.of("Interrupted:"), "these are the results so far."));
    interrupted.into_iter().chain(answer(summary)).chain(failures(summary)).collect()
}

fn answer(summary: &Summary) -> Vec<Block> {
    let stages = label_stages(&[RunView { name: "", summary, detail: None, info: None }]);
    let knee = summary.knees().map(|knee| {
        let stage = stages.iter().find(|labelled| labelled.stage.index == knee.stage);
        let rate = stage.and_then(|labelled| labelled.stage.output_tokens_per_s);
        let unit = stage.map(|labelled| labelled.stage.load.unit).unwrap_or_default();
        let curve = stage.map(LabelledStage::curve).filter(|curve| !curve.is_empty());
        let curve = curve.map(|curve| format!(" ({curve})")).unwrap_or_default();
        let gives =
            rate.map(|rate| format!("It gives {} output tokens/s. ", number(rate))).unwrap_or_default();
        let lead = Tone::Strong.of(format!("Knee{curve}: {}.", load(knee.by, unit, knee.value)));
        Block::item(lead, format!("{gives}More load buys little throughput for much latency."))
    });
    summary.capacity.iter().flat_map(capacity).chain(knee).collect()
}

fn failures(summary: &Summary) -> Vec<Block> {
    let reasons = distinct(summary.reasons());
    let shown = reasons.iter().take(MAX_FAILURES).map(|reason| Block::item(Tone::Bad.of("FAILED:"), reason));
    shown.chain(left_out(reasons.len(), MAX_FAILURES)).collect()
}

fn left_out(total: usize, shown: usize) -> Option<Block> {
    (total > shown).then(|| Block::aside(format!("{} more are in summary.json.", total - shown)))
}

/// Failures by kind, in the server's own words, the commonest first.
pub fn errors(stages: &[LabelledStage]) -> Vec<Block> {
    let mut groups: BTreeMap<(&str, String), (u64, &str)> = BTreeMap::new();
    for LabelledStage { stage, .. } in stages {
        let with_messages =
            stage.error_groups.iter().map(|group| (group.kind.as_str(), group.message.as_str(), group.count));
        // Other tools' results have counts and no words.
        let counts_only = stage.errors.iter().filter(|_| stage.error_groups.is_empty());
        for (kind, message, times) in
            with_messages.chain(counts_only.map(|(kind, times)| (kind.as_str(), "", *times)))
        {
            let wording = message.chars().filter(|c| !c.is_ascii_digit()).collect();
            let (total, _) = groups.entry((kind, wording)).or_insert((0, message));
            *total = total.saturating_add(times);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (times, _))| std::cmp::Reverse(*times));
    let items = groups.iter().take(MAX_ERROR_GROUPS).map(|((kind, _), (times, message))| {
        let colon = if message.is_empty() { "" } else { ":" };
        Block::item(
            Tone::Bad.of(format!("{} × {kind}{colon}", count(*times))),
            excerpt(message, MAX_ERROR_CHARS),
        )
    });
    section("Errors", items.chain(left_out(groups.len(), MAX_ERROR_GROUPS)))
}

/// Each warning code once, with the message of the last stage that raised it at its highest level. Notes come last, and
/// take one line. `prefix` goes before the code of a warning.
pub fn warnings(summary: &Summary, prefix: &str) -> Vec<Block> {
    let stages = label_stages(&[RunView { name: "", summary, detail: None, info: None }]);
    let all = || {
        stages
            .iter()
            .flat_map(|labelled| labelled.stage.warnings.iter().map(move |warning| (labelled, warning)))
    };
    let by_code = distinct(all().map(|(_, warning)| warning.code)).into_iter().filter_map(|code| {
        let of_code = || all().filter(|(_, warning)| warning.code == code);
        let level = of_code().map(|(_, warning)| warning.level).max()?;
        let (seen_in, warnings): (Vec<_>, Vec<_>) =
            of_code().filter(|(_, warning)| warning.level == level).unzip();
        Some((*warnings.last()?, location(&seen_in)))
    });
    let mut shown: Vec<_> =
        summary.warnings.iter().map(|warning| (warning, String::new())).chain(by_code).collect();
    shown.sort_by_key(|(warning, _)| std::cmp::Reverse(warning.level));
    let item = |(warning, location): (&Warning, String)| match warning.level {
        Level::Note => {
            Block::item(Tone::Faint.of(format!("note {}{location}:", warning.code)), &warning.message)
        }
        Level::Warning => Block::Item {
            lead: Tone::Warn.of(format!("{prefix}{}{location}:", warning.code)),
            text: (&warning.message).into(),
            advice: (!warning.remedy.is_empty()).then(|| (&warning.remedy).into()),
        },
    };
    shown.into_iter().map(item).collect()
}
