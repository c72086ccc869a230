//! Labels stages by what tells them apart, for tables and sentences that cover several.

use std::cmp::Ordering;

use analysis::summary::TrialKind;
use analysis::{Metric, StageSummary, Stat};
use record::{LoadUnit, excerpt};

use super::distinct;
use crate::RunView;
use crate::document::{Column, Span, TableBuilder, Tone};
use crate::numbers::{count, format_of, number, plural};

const MAX_FAILURE_CHARS: usize = 300;

/// A stage, with the labels that tell it from the others that it is shown with.
#[derive(Debug, Clone)]
pub struct LabelledStage<'a> {
    pub run: RunView<'a>,
    /// The run's index in the list of runs.
    pub run_index: usize,
    pub stage: &'a StageSummary,
    /// Each of these is `None` where all stages agree on it.
    run_name: Option<String>,
    arm: Option<String>,
    model: Option<String>,
    load: Option<String>,
    lengths: Option<String>,
    repeat: Option<String>,
}

impl LabelledStage<'_> {
    /// All its labels in one phrase; empty if it is the only stage.
    pub fn label(&self) -> String {
        let repeat = self.repeat.as_ref().map(|repeat| format!("repeat {repeat}"));
        join([&self.run_name, &self.arm, &self.model, &self.load, &self.lengths, &repeat])
    }

    /// Its label without the load and the repeat. Stages that share this form one curve.
    pub fn curve(&self) -> String {
        join([&self.run_name, &self.arm, &self.model, &self.lengths])
    }

    /// Its label without the length of its prompts and the repeat.
    pub fn label_without_input(&self) -> String {
        let mut outputs = self.run.summary.stages.iter().map(|stage| &stage.load.output_tokens);
        let own = &self.stage.load.output_tokens;
        let output =
            own.as_ref().filter(|_| outputs.any(|other| other != own)).map(|tokens| format!("{tokens} out"));
        join([&self.run_name, &self.arm, &self.model, &self.load, &output])
    }

    /// Its load in words.
    pub fn load(&self) -> String {
        load_in_words(self.stage)
    }

    pub fn is_knee(&self) -> bool {
        self.run.summary.knees().any(|knee| knee.stage == self.stage.index)
    }

    /// Whether it is the stage by which the best arm won.
    pub fn is_best(&self) -> bool {
        let versus = self.run.summary.versus.as_ref();
        versus.is_some_and(|versus| versus.best.is_some() && versus.ranking.stage == Some(self.stage.index))
    }

    /// Why it has no figures, if it could not run or every request failed.
    pub fn failure(&self) -> Option<Span> {
        let stage = self.stage;
        let commonest = stage.error_groups.first().map(|group| format!("{}: {}", group.kind, group.message));
        let why = match &stage.error {
            Some(error) => error.clone(),
            None if stage.requests.ok > 0 || stage.requests.failed == 0 => return None,
            None => format!("all {} failed. {}", count(stage.requests.failed), commonest.unwrap_or_default()),
        };
        Some(Tone::Bad.of(excerpt(why.trim_end(), MAX_FAILURE_CHARS)))
    }
}

/// Says where something was seen, such as ` (concurrency 8, and 2 other stages)`. It names the last of `stages`.
pub fn location(stages: &[&LabelledStage]) -> String {
    let label = stages.last().map(|last| last.label()).unwrap_or_default();
    match distinct(stages.iter().map(|labelled| labelled.stage.index)).len() {
        _ if label.is_empty() => label,
        1 => format!(" ({label})"),
        all => format!(" ({label}, and {})", plural(all as u64 - 1, "other stage")),
    }
}

fn join<const N: usize>(parts: [&Option<String>; N]) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(", ")
}

/// The load in words. A trial has the one that it really had.
fn load_in_words(stage: &StageSummary) -> String {
    match stage.trial {
        Some(trial) if trial.kind == TrialKind::Baseline => "one at a time".into(),
        Some(trial) if stage.load.rate.is_some() => {
            format!("{} {}", number(trial.offered), stage.load.unit.per_second())
        }
        _ => stage.load.in_words(),
    }
}

/// A stage's concurrency or its rate.
pub fn level(stage: &StageSummary) -> Option<f64> {
    stage.trial.map(|trial| trial.offered).or(stage.load.rate).or(stage.load.concurrency.map(f64::from))
}

/// Closed loops come first, and then each kind from the lightest up.
fn by_load(a: &StageSummary, b: &StageSummary) -> Ordering {
    let key = |stage: &StageSummary| (stage.load.concurrency.is_none(), level(stage));
    key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal)
}

/// The stages of `runs`, labelled and in the order for display. A search's checks that the server has recovered are left
/// out.
pub fn label_stages<'a>(runs: &[RunView<'a>]) -> Vec<LabelledStage<'a>> {
    let is_shown =
        |stage: &&StageSummary| stage.trial.is_none_or(|trial| trial.kind != TrialKind::RecoveryCheck);
    let all = || runs.iter().flat_map(|run| &run.summary.stages).filter(is_shown);
    let varying = |part: fn(&StageSummary) -> String| (distinct(all().map(part)).len() > 1).then_some(part);
    // An arm's name stands for its model too.
    let model = varying(|stage| if stage.arm.is_some() { String::new() } else { stage.model.clone() });
    let load = varying(load_in_words);
    let repeat = varying(|stage| (u64::from(stage.repeat) + 1).to_string());
    let mut labelled = Vec::new();
    for (run_index, run) in runs.iter().enumerate() {
        let mut stages: Vec<_> = run.summary.stages.iter().filter(is_shown).collect();
        // A search jumps between loads, and is easier to read from the lightest up.
        if run.summary.capacity.is_some() {
            stages.sort_by(|a, b| by_load(a, b));
        } else if run.summary.versus.is_some() {
            let arms = distinct(stages.iter().map(|stage| &stage.arm));
            stages.sort_by_key(|stage| arms.iter().position(|arm| **arm == stage.arm));
        } else if run.summary.knee.is_some() {
            let curves = stages.chunk_by_mut(|a, b| a.model == b.model && a.load.sizes() == b.load.sizes());
            curves.for_each(|curve| curve.sort_by_key(|stage| stage.load.concurrency));
        }
        let is_grid = distinct(stages.iter().map(|stage| stage.load.sizes())).len() > 1;
        let mark = if run.summary.predicted {
            " (predicted)"
        } else if run.simulated() {
            " (simulated)"
        } else {
            ""
        };
        labelled.extend(stages.into_iter().map(|stage| LabelledStage {
            run: *run,
            run_index,
            stage,
            run_name: (runs.len() > 1).then(|| format!("{}{mark}", run.name)),
            arm: stage.arm.clone(),
            model: model.map(|part| part(stage)),
            load: load.map(|part| part(stage)),
            lengths: is_grid.then(|| stage.load.sizes()),
            repeat: repeat.map(|part| part(stage)),
        }));
    }
    // In an overlay, the same load of different runs belongs side by side.
    if runs.len() > 1 {
        let sizes = distinct(labelled.iter().map(|it: &LabelledStage| it.lengths.clone()));
        let position = |it: &LabelledStage| sizes.iter().position(|known| *known == it.lengths);
        labelled.sort_by(|a, b| position(a).cmp(&position(b)).then(by_load(a.stage, b.stage)));
    }
    labelled
}

/// A table that starts with the columns that tell `stages` apart.
pub fn label_columns<'a, 'b>(stages: &'a [LabelledStage<'b>]) -> TableBuilder<'a, LabelledStage<'b>> {
    let all_at_once = |unit| {
        stages.iter().all(|labelled| {
            labelled.stage.load.concurrency.is_some()
                && labelled.stage.load.schedule.is_none()
                && labelled.stage.load.unit == unit
        })
    };
    let titles = [(LoadUnit::Requests, "Concurrency"), (LoadUnit::Sessions, "Sessions at once")];
    let closed_loop = titles.into_iter().find(|(unit, _)| all_at_once(*unit)).map(|(_, title)| title);
    let is_search = stages.iter().all(|labelled| labelled.stage.trial.is_some());
    let load = |labelled: &LabelledStage| {
        let label = labelled.load.clone()?;
        let label =
            closed_loop.and(labelled.stage.load.concurrency).map_or(label, |streams| streams.to_string());
        Some(if labelled.is_knee() { Tone::Strong.of(format!("{label} (knee)")) } else { label.into() })
    };
    TableBuilder::new(stages)
        .column(Column::label("Run"), |labelled| labelled.run_name.clone())
        .column(Column::label("Arm"), |labelled| {
            Some(if labelled.is_best() { Tone::Strong } else { Tone::Plain }.of(labelled.arm.as_ref()?))
        })
        .column(Column::label("Model"), |labelled| labelled.model.clone())
        .column(Column::label(closed_loop.unwrap_or(if is_search { "Offered load" } else { "Load" })), load)
        .column(Column::label("Tokens"), |labelled| labelled.lengths.clone())
        .column(Column::label("Repeat"), |labelled| labelled.repeat.clone())
}

/// One figure of a metric, formatted in the metric's unit.
pub fn figure(stage: &StageSummary, metric: Metric, pick: fn(Stat) -> f64) -> Option<String> {
    stage.stat(metric).map(pick).map(format_of(metric))
}

/// The last stage of each model or arm that had a success. Only the HTML report has room for all stages. A capacity search's
/// trials are in order of load, and the last one that met the targets says the most.
pub fn last_of_each_model<'a, 'b>(
    stages: &'a [LabelledStage<'b>],
) -> impl Iterator<Item = &'a LabelledStage<'b>> {
    let models =
        distinct(stages.iter().map(|labelled| (&labelled.stage.arm, &labelled.stage.model))).into_iter();
    models.filter_map(|model| {
        let mut served = stages.iter().filter(|labelled| {
            (&labelled.stage.arm, &labelled.stage.model) == model && labelled.stage.requests.ok > 0
        });
        let passed = served.clone().rfind(|LabelledStage { run, stage, .. }| {
            run.summary.capacity.is_some() && stage.slo.as_ref().is_some_and(|slo| slo.met)
        });
        passed.or_else(|| served.next_back())
    })
}

/// `heading`, with the stage's label if there are several stages.
pub fn stage_heading(heading: &str, labelled: &LabelledStage, stages: &[LabelledStage]) -> String {
    if stages.len() > 1 { format!("{heading} ({})", labelled.label()) } else { heading.into() }
}
