//! Stages side by side: what tells them apart, and a row of figures for each.

use analysis::{Metric, StageSummary, Stat};
use record::excerpt;

use super::distinct;
use crate::RunView;
use crate::document::{Column, Span, Table, TableOf, Tone};
use crate::figure::{count, ms, number, percent, plural};

/// A stage among the others that it is shown with.
#[derive(Debug, Clone)]
pub struct Staged<'a> {
    pub run: RunView<'a>,
    /// The run's place in the list.
    pub run_place: usize,
    pub stage: &'a StageSummary,
    /// Each of these is `None` where all stages agree on it.
    run_name: Option<String>,
    model: Option<String>,
    load: Option<String>,
    lengths: Option<String>,
    repeat: Option<String>,
}

impl Staged<'_> {
    /// What tells it from the others; empty for an only stage.
    pub fn label(&self) -> String {
        let repeat = self.repeat.as_ref().map(|repeat| format!("repeat {repeat}"));
        join([&self.run_name, &self.model, &self.load, &self.lengths, &repeat])
    }

    /// The label that it shares with the same work under other loads.
    pub fn curve(&self) -> String {
        join([&self.run_name, &self.model, &self.lengths])
    }

    pub fn is_knee(&self) -> bool {
        self.run.summary.knees().any(|knee| knee.stage == self.stage.index)
    }

    /// Why it has no figures, where it has none.
    pub fn failure(&self) -> Option<Span> {
        let stage = self.stage;
        let commonest = stage.error_groups.first().map(|group| format!("{}: {}", group.kind, group.message));
        let why = match &stage.error {
            Some(error) => error.clone(),
            None if stage.requests.ok > 0 || stage.requests.failed == 0 => return None,
            None => format!("all {} failed. {}", count(stage.requests.failed), commonest.unwrap_or_default()),
        };
        Some(Tone::Bad.of(excerpt(why.trim_end(), 300)))
    }
}

/// The last of the stages in which something was seen, and how many others there are, in brackets.
pub fn place(stages: &[&Staged]) -> String {
    let label = stages.last().map(|last| last.label()).unwrap_or_default();
    match distinct(stages.iter().map(|staged| staged.stage.index)).len() {
        _ if label.is_empty() => label,
        1 => format!(" ({label})"),
        all => format!(" ({label}, and {})", plural(all as u64 - 1, "other stage")),
    }
}

fn join<const N: usize>(parts: [&Option<String>; N]) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(", ")
}

fn lengths(stage: &StageSummary) -> String {
    let sides = [(&stage.load.input_tokens, "in"), (&stage.load.output_tokens, "out")];
    let sides = sides.into_iter().filter_map(|(tokens, side)| Some(format!("{} {side}", tokens.as_ref()?)));
    sides.collect::<Vec<_>>().join(" ")
}

pub fn staged<'a>(runs: &[RunView<'a>]) -> Vec<Staged<'a>> {
    let all = || runs.iter().flat_map(|run| &run.summary.stages);
    let varying = |part: fn(&StageSummary) -> String| (distinct(all().map(part)).len() > 1).then_some(part);
    let model = varying(|stage| stage.model.clone());
    let load = varying(|stage| stage.load.label.clone());
    let repeat = varying(|stage| (u64::from(stage.repeat) + 1).to_string());
    let mut staged = Vec::new();
    for (run_place, run) in runs.iter().enumerate() {
        let mut stages: Vec<_> = run.summary.stages.iter().collect();
        // A search jumps between loads, and is easier to read from the lightest up.
        if run.summary.capacity.is_some() {
            let level = |stage: &StageSummary| (stage.load.rate, stage.load.concurrency);
            stages.sort_by(|a, b| level(a).partial_cmp(&level(b)).unwrap_or(std::cmp::Ordering::Equal));
        } else if run.summary.knee.is_some() {
            let curves = stages.chunk_by_mut(|a, b| a.model == b.model && lengths(a) == lengths(b));
            curves.for_each(|curve| curve.sort_by_key(|stage| stage.load.concurrency));
        }
        let is_grid = distinct(stages.iter().map(|stage| lengths(stage))).len() > 1;
        let mark = if run.simulated() { " (simulated)" } else { "" };
        staged.extend(stages.into_iter().map(|stage| Staged {
            run: *run,
            run_place,
            stage,
            run_name: (runs.len() > 1).then(|| format!("{}{mark}", run.name)),
            model: model.map(|part| part(stage)),
            load: load.map(|part| part(stage)),
            lengths: is_grid.then(|| lengths(stage)),
            repeat: repeat.map(|part| part(stage)),
        }));
    }
    staged
}

/// A table that starts with the columns that tell `stages` apart.
pub fn labelled<'a, 'b>(stages: &'a [Staged<'b>]) -> TableOf<'a, Staged<'b>> {
    let closed = stages.iter().all(|staged| staged.stage.load.concurrency.is_some());
    let load = |staged: &Staged| {
        let label = staged.load.as_deref()?;
        let label = if closed { label.trim_start_matches("concurrency ") } else { label };
        Some(if staged.is_knee() { Tone::Strong.of(format!("{label} (knee)")) } else { label.into() })
    };
    TableOf::new(stages)
        .column(Column::label("Run"), |staged| staged.run_name.clone())
        .column(Column::label("Model"), |staged| staged.model.clone())
        .column(Column::label(if closed { "Concurrency" } else { "Load" }), load)
        .column(Column::label("Tokens"), |staged| staged.lengths.clone())
        .column(Column::label("Repeat"), |staged| staged.repeat.clone())
}

/// One figure of a metric, formatted in the metric's unit.
pub fn figure(stage: &StageSummary, metric: Metric, pick: fn(Stat) -> f64) -> Option<String> {
    stage.stat(metric).map(pick).map(super::stage::format_of(metric))
}

/// A row for each stage, in the order given.
pub fn overview(stages: &[Staged]) -> Table {
    let latency = |metric, pick| move |staged: &Staged| staged.stage.stat(metric).map(pick).map(ms);
    let [p50, p99]: [fn(Stat) -> f64; 2] = [|stat| stat.p50, |stat| stat.p99];
    // Without a stream, the end-to-end time is the only latency there is.
    let spare = u8::from(stages.iter().any(|staged| staged.stage.ttft_ms.is_some()));
    let any_failed =
        stages.iter().any(|staged| staged.stage.requests.failed > 0 && staged.failure().is_none());
    let any_cancelled = stages.iter().any(|staged| staged.stage.requests.cancelled > 0);
    let failed = |staged: &Staged| match staged.stage.requests.failed {
        0 => any_failed.then(|| "0".into()),
        failed => Some(Tone::Bad.of(count(failed))),
    };
    let verdict = |staged: &Staged| staged.stage.slo.as_ref().map(|slo| super::verdicts::met(slo.met));
    let good = |staged: &Staged| staged.stage.slo.as_ref()?.good_share.map(percent);
    labelled(stages)
        .unless(Staged::failure)
        .column(Column::figure("Requests", "ok").expendable(4), |staged| {
            Some(count(staged.stage.requests.ok))
        })
        .column(Column::figure("Requests", "failed"), failed)
        .column(Column::figure("Requests", "cancelled").expendable(4), |staged| {
            any_cancelled.then(|| count(staged.stage.requests.cancelled))
        })
        .column(Column::figure("Requests", "per s").expendable(2), |staged| {
            staged.stage.requests_per_s.map(number)
        })
        .column(Column::figure("Documents", "per s"), |staged| staged.stage.documents_per_s.map(number))
        .column(Column::figure("Input", "tokens/s"), |Staged { stage, .. }| {
            stage.input_tokens_per_s.filter(|_| stage.output_tokens_per_s.is_none()).map(number)
        })
        .column(Column::figure("Output", "tokens/s"), |staged| {
            staged.stage.output_tokens_per_s.map(|rate| Tone::Strong.of(number(rate)))
        })
        .column(Column::figure("First token", "p50"), latency(Metric::Ttft, p50))
        .column(Column::figure("First token", "p99").expendable(1), latency(Metric::Ttft, p99))
        .column(Column::figure("Per token", "p50"), latency(Metric::Tpot, p50))
        .column(Column::figure("Per token", "p99").expendable(5), latency(Metric::Tpot, p99))
        .column(Column::figure("End to end", "p50").expendable(3 * spare), latency(Metric::E2e, p50))
        .column(Column::figure("End to end", "p99").expendable(7 * spare), latency(Metric::E2e, p99))
        .column(Column::figure("Targets", "within").expendable(6), good)
        .column(Column::figure("Targets", "verdict"), verdict)
        .finish()
}
