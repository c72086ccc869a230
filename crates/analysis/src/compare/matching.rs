//! Which stages of the two sides are the same experiment, and what else differs between the sides.

use std::collections::BTreeSet;

use record::Stop;

use crate::summary::LoadSummary;
use crate::{Analysis, Estimates, StageSummary, WarningCode};

#[derive(Clone, Copy)]
pub(crate) struct Stage<'a> {
    pub summary: &'a StageSummary,
    pub estimates: &'a Estimates,
}

/// The repeats of one experiment on each side. One side may have none.
pub(super) struct Match<'a> {
    pub label: String,
    pub base: Vec<Stage<'a>>,
    pub new: Vec<Stage<'a>>,
}

/// Something other than the load that tells stages apart: its name, and a function that reads it.
type Attribute = (&'static str, fn(&StageSummary) -> String);

const ATTRIBUTES: [Attribute; 6] = [
    ("arm", |stage| stage.arm.clone().unwrap_or_else(|| "none".into())),
    ("model", |stage| stage.model.clone()),
    ("API", |stage| {
        let api = stage.api.map_or("", |api| api.as_str());
        if stage.streamed { api.into() } else { format!("{api} not streamed") }
    }),
    ("lengths", |stage| {
        let [input, output] = [&stage.load.input_tokens, &stage.load.output_tokens]
            .map(|size| size.as_deref().unwrap_or("any"));
        let others = LoadSummary { input_tokens: None, output_tokens: None, ..stage.load.clone() }.sizes();
        format!("{input} in / {output} out {others}").trim_end().into()
    }),
    ("arrivals", |stage| stage.load.arrival.clone().unwrap_or_else(|| "unpaced".into())),
    ("limit in flight", |stage| {
        stage.load.max_in_flight.map_or("no limit".into(), |max| format!("at most {max}"))
    }),
];

fn stages<'a>(runs: &[Run<'a>]) -> Vec<Stage<'a>> {
    let pairs =
        runs.iter().flat_map(|run| run.analysis.summary.stages.iter().zip(&run.analysis.detail.stages));
    pairs.map(|(summary, detail)| Stage { summary, estimates: &detail.estimates }).collect()
}

/// Pairs the stages of the two sides, by load and by each attribute that varies within a side.
///
/// An attribute that differs only between the sides may be the change under test, so it gets a note instead. A model
/// that the new side could not run at all is matched with every stage that the base has of it.
pub(super) fn matches<'a>(base: &[Run<'a>], new: &[Run<'a>], notes: &mut Vec<String>) -> Vec<Match<'a>> {
    let sides = [stages(base), stages(new)];
    let mut label_parts = Vec::new();
    for (name, read) in ATTRIBUTES {
        // A model that could not be measured has only its name.
        let has = |Stage { summary, .. }: &&Stage| match name {
            "model" => !summary.model.is_empty() || !is_of_other_tool(summary),
            "arm" => true,
            "limit in flight" => summary.error.is_none(),
            _ => summary.error.is_none() && !is_of_other_tool(summary),
        };
        let [of_base, of_new] = sides
            .each_ref()
            .map(|side| side.iter().filter(has).map(|stage| read(stage.summary)).collect::<BTreeSet<_>>());
        if of_base.len() > 1 || of_new.len() > 1 || (name == "model" && of_base == of_new) {
            label_parts.push(read);
        } else if of_base != of_new && !of_base.is_empty() && !of_new.is_empty() {
            notes.push(format!(
                "The sides differ in {name}: {} against {}.",
                joined(of_base),
                joined(of_new)
            ));
        }
    }
    let mut found: Vec<Match> = Vec::new();
    for (is_new, stage) in
        sides.iter().enumerate().flat_map(|(at, side)| side.iter().map(move |it| (at == 1, it)))
    {
        let same_model = |known: &&mut Match| {
            known.base.iter().any(|base| {
                (&base.summary.arm, &base.summary.model) == (&stage.summary.arm, &stage.summary.model)
            })
        };
        if is_new && stage.summary.error.is_some() {
            let mut unmatched =
                found.iter_mut().filter(same_model).filter(|known| known.new.is_empty()).peekable();
            if unmatched.peek().is_some() {
                unmatched.for_each(|known| known.new.push(*stage));
                continue;
            }
        }
        let names =
            label_parts.iter().map(|read| read(stage.summary)).chain([stage.summary.load.label.clone()]);
        let label = names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join(", ");
        let index = found.iter().position(|known| known.label == label).unwrap_or(found.len());
        if index == found.len() {
            found.push(Match { label, base: Vec::new(), new: Vec::new() });
        }
        if is_new { &mut found[index].new } else { &mut found[index].base }.push(*stage);
    }
    found
}

fn is_of_other_tool(stage: &StageSummary) -> bool {
    stage.api.is_none()
}

/// Another tool's result does not say what lengths it asked for, so those that it got are compared.
pub(super) fn differing_lengths(matched: &Match) -> Option<String> {
    /// Some tools count a prompt without its chat template.
    const TEMPLATE_TOKENS: f64 = 40.0;
    const TOLERANCE: f64 = 0.1;
    let (base, new) = (matched.base.first()?.summary, matched.new.first()?.summary);
    let means = |stage: &StageSummary| Some((stage.input_tokens?.mean, stage.output_tokens?.mean));
    let ((base_in, base_out), (new_in, new_out)) = (means(base)?, means(new)?);
    let differ = (new_in - base_in).abs() > TOLERANCE * base_in + TEMPLATE_TOKENS
        || (new_out - base_out).abs() > TOLERANCE * base_out;
    (differ && (is_of_other_tool(base) || is_of_other_tool(new))).then(|| {
        format!(
            "{}: the workloads differ, so a change may not be the server's. The mean request has {base_in:.0} tokens \
             in and {base_out:.0} out on the base side, and {new_in:.0} and {new_out:.0} on the new.",
            matched.label
        )
    })
}

pub(super) fn joined(words: impl IntoIterator<Item = String>) -> String {
    words.into_iter().collect::<Vec<_>>().join("; ")
}

/// Notes on differences between the sides' workloads, and on runs whose figures are in doubt.
pub(super) fn caveats(base: &[Run], new: &[Run]) -> Vec<String> {
    let mut notes = Vec::new();
    let is_ours = |run: &&Run| !run.analysis.summary.stages.iter().any(is_of_other_tool);
    if !base.iter().chain(new).all(|run| is_ours(&run)) {
        let note = "Another tool's figures are computed anew from its single requests, by Tokometer's definitions. Its \
                    client's own delay is in them, and may be part of a change.";
        notes.push(note.into());
    }
    let [of_base, of_new] = [base, new].map(|side| {
        side.iter().filter(is_ours).map(|run| run.analysis.summary.workload.clone()).collect::<BTreeSet<_>>()
    });
    if of_base.union(&of_new).count() > 1 {
        notes.push(format!(
            "The workloads differ, so a change may not be the server's. Base: {}. New: {}.",
            joined(of_base),
            joined(of_new)
        ));
    }
    if base
        .iter()
        .chain(new)
        .flat_map(|run| &run.analysis.summary.stages)
        .any(|stage| stage.sessions.is_some())
    {
        notes.push("The concurrency or rate of a stage counts sessions, not requests.".into());
    }
    let predicted = base.iter().chain(new).filter(|run| run.analysis.summary.predicted);
    notes.extend(predicted.map(|run| format!("{} is a twin's prediction, and no measurement.", run.name)));
    if base.iter().chain(new).any(|run| run.analysis.summary.simulated && !run.analysis.summary.predicted) {
        notes.push("Simulated runs describe no real hardware.".into());
    }
    for run in base.iter().chain(new) {
        let summary = &run.analysis.summary;
        if summary.stages.iter().any(|stage| stage.stop == Some(Stop::Interrupted)) {
            notes.push(format!("{} was interrupted.", run.name));
        }
        let warnings = summary.stages.iter().flat_map(|stage| &stage.warnings).chain(&summary.warnings);
        let codes = warnings.map(|warning| warning.code).filter(|&code| code != WarningCode::TooFewSamples);
        let codes: Vec<_> = codes.collect::<BTreeSet<_>>().into_iter().map(WarningCode::as_str).collect();
        if !codes.is_empty() {
            notes.push(format!("{} has warnings: {}.", run.name, codes.join(", ")));
        }
    }
    notes
}

/// A named run on one side of a comparison.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    pub name: &'a str,
    pub analysis: &'a Analysis,
}
