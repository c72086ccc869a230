//! What each report says, in the same words for the terminal, Markdown and HTML.

mod compare;
mod parts;
mod prompt;
mod restated;
mod server;
mod stage;
mod stages;
mod verdicts;

use analysis::{StageDetail, StageSummary};
pub use compare::comparison;
use record::Engine;
pub use restated::restatement;
pub use server::diagnosis;
use stage::percentiles;
pub use stage::{Tile, tiles};
pub use stages::{Staged, overview, staged};
pub use verdicts::{errors, result, warnings};

use crate::RunView;
use crate::document::{Block, Tone, section};
use crate::figure::plural;

const SIMULATED: &str = "SIMULATED: these figures describe no real hardware.";

impl<'a> RunView<'a> {
    /// The engine and its version, as far as they are known.
    pub(crate) fn server(&self) -> Option<String> {
        let target = &self.summary.target;
        let version = target.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        match target.engine {
            _ if self.simulated() => Some("simulator".into()),
            Engine::Unknown => None,
            engine => Some(format!("{engine}{version}")),
        }
    }

    pub(crate) fn simulated(&self) -> bool {
        self.summary.simulated || self.summary.target.simulated
    }

    /// The models, the load where there is only one, and the server.
    pub(crate) fn title(&self) -> String {
        let stages = &self.summary.stages;
        let models = distinct(stages.iter().map(|stage| stage.model.as_str()));
        let loads = distinct(stages.iter().map(|stage| stage.load.label.as_str()));
        let parts = [
            Some(if models.len() > 1 { plural(models.len() as u64, "model") } else { models.concat() }),
            (loads.len() == 1).then(|| loads.concat()),
            self.server(),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() { self.name.into() } else { parts.join(" · ") }
    }

    /// The workload, with the lengths that were chosen for the user where they left them open.
    pub(crate) fn workload(&self) -> String {
        let mut line = self.summary.workload.clone();
        let loads = || self.summary.stages.iter().map(|stage| &stage.load);
        let inputs = distinct(loads().filter_map(|load| load.input_tokens.as_deref()));
        let outputs = distinct(loads().filter_map(|load| load.output_tokens.as_deref()));
        for (side, lengths) in [(", input ", inputs), (", output ", outputs)] {
            if let [only] = lengths[..]
                && !line.is_empty()
                && !line.contains(side)
            {
                line += &format!("{side}{only} tokens");
            }
        }
        line
    }

    pub(crate) fn detail_of(&self, stage: &StageSummary) -> Option<&'a StageDetail> {
        self.detail?.stages.iter().find(|detail| detail.index == stage.index)
    }

    /// Whether it sent one prompt a few times, so that single requests say more than percentiles.
    fn is_small_prompt_run(&self) -> bool {
        let listed = |stage: &StageSummary| {
            stage.requests.planned == 0
                || self.detail_of(stage).is_some_and(|detail| !detail.requests.is_empty())
        };
        let prompt = self.info.and_then(|info| info.settings.get("prompt"));
        prompt.is_some_and(|prompt| !prompt.is_null())
            && self.summary.stages.iter().all(|stage| listed(stage) && stage.slo.is_none())
    }
}

/// The different items, in the order that they first occur.
fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

/// One run: a header, one table, and then only what applies to it.
pub fn run(run: RunView) -> Vec<Block> {
    let stages = staged(&[run]);
    let mut blocks = vec![Block::heading(run.title())];
    blocks.extend((!run.summary.workload.is_empty()).then(|| Block::aside(run.workload())));
    blocks.extend(run.simulated().then(|| Block::text(Tone::Warn.of(SIMULATED))));
    match stages.as_slice() {
        [] => blocks.push(Block::text("No stage ran.")),
        _ if run.is_small_prompt_run() => blocks.extend(prompt::tables(&stages)),
        [only] => {
            blocks.extend(percentiles(only.stage, false));
            blocks.extend(stage::totals(only.stage));
            blocks.extend(parts::thinking(&stages));
        }
        _ => {
            blocks.push(Block::Table(overview(&stages)));
            blocks.extend(parts::thinking(&stages));
        }
    }
    if !run.is_small_prompt_run() {
        blocks.extend(server::time_table(&stages));
    }
    blocks.extend(parts::by_turn_and_class(&stages));
    blocks.extend(parts::facts(&stages));
    blocks.extend(parts::model_loading(&stages));
    blocks.extend(section("Diagnosis", server::diagnosis(&stages)));
    blocks.extend(verdicts::targets(&stages));
    blocks.extend(errors(&stages));
    blocks.extend(section("Result", result(run.summary)));
    blocks
}

/// Where a stage's time went, as the client and as the server saw it.
pub fn stage_phases(stage: &Staged) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    [
        parts::time_seen(stage.stage),
        server::time_spent(stage.stage, true),
        server::diagnosis(only),
        parts::model_loading(only),
        parts::thinking(only),
    ]
    .concat()
}

/// What a stage's page of the HTML report holds below its charts.
pub fn stage_tables(stage: &Staged) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    let mut blocks = section("Percentiles", percentiles(stage.stage, true));
    blocks.extend(stage::steady(stage.stage));

    blocks.extend(section("Each request", prompt::requests(stage)));
    blocks.extend(server::in_full(stage.stage));
    blocks.extend(section("Cache, energy and cost", parts::facts(only)));
    blocks.extend([parts::by_turn_and_class(only), verdicts::targets(only)].concat());
    blocks
}

/// One run in full, or a row for each stage of several.
pub fn overlay(runs: &[RunView]) -> Vec<Block> {
    if let [only] = runs {
        return run(*only);
    }
    let stages = staged(runs);
    let mut blocks = vec![Block::heading(plural(runs.len() as u64, "run"))];
    blocks.extend(mixed_workloads(runs).map(|note| Block::text(Tone::Warn.of(note))));
    blocks.push(Block::Table(overview(&stages)));
    blocks.extend(errors(&stages));
    blocks
}

/// A caution for runs that are shown together but did not do the same work.
pub fn mixed_workloads(runs: &[RunView]) -> Option<String> {
    let workloads = distinct(runs.iter().map(RunView::workload).filter(|line| !line.is_empty())).len();
    (workloads > 1)
        .then(|| format!("These runs have {workloads} different workloads, so compare them with care."))
}
