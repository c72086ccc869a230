//! What each report says, in the same words for the terminal, Markdown and HTML.

mod answer;
mod capacity;
mod changes;
mod compare;
pub mod depth;
mod distinct;
mod overview;
mod parts;
mod prompt;
mod restated;
mod run_view;
mod server;
mod sessions;
mod slowest;
mod stage;
mod stages;
mod steps;
pub mod targets;
pub mod trends;
mod twin;
mod verdicts;
mod versus;

pub use answer::{of_overlay as overlay_answer, of_run as answer};
pub use capacity::{evidence, load_unit};
pub use compare::comparison;
use distinct::distinct;
pub use overview::{legend, overview};
pub use restated::restatement;
pub use run_view::server_name;
pub use server::{diagnosis, mean_phases};
pub use sessions::pause_label;
use stage::percentiles;
pub use stage::{Tile, tiles};
pub use stages::{LabelledStage, label_stages, level};
pub use twin::fit;
pub use verdicts::{errors, result, warnings};
pub use versus::arm_comparisons;

use crate::RunView;
use crate::document::{Block, Tone, section};
use crate::numbers::plural;

/// One run: a header, one table, and then only what applies to it.
pub fn run(run: RunView) -> Vec<Block> {
    let stages = label_stages(&[run]);
    let mut blocks = vec![Block::heading(run.title())];
    blocks.extend((!run.summary.workload.is_empty()).then(|| Block::aside(run.workload())));
    blocks.extend(run.provenance().map(|text| Block::text(Tone::Warn.of(text))));
    blocks.extend(
        answer(run.summary, &stages)
            .into_iter()
            .filter(|_| run.summary.versus.is_some() || !run.is_small_prompt_run()),
    );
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
            blocks.extend(legend(&stages));
            blocks.extend(evidence(run.summary));
            blocks.extend(depth::table(&stages));
            blocks.extend(sessions::overview(&stages));
            blocks.extend(parts::thinking(&stages));
        }
    }
    blocks.extend(steps::tables(&stages));
    blocks.extend(arm_comparisons(run.summary));
    if !run.is_small_prompt_run() {
        blocks.extend(server::time_table(&stages));
    }
    blocks.extend(sessions::longest_path(&stages));
    blocks.extend(parts::by_turn_and_class(&stages));
    blocks.extend(sessions::cache_by_pause(&stages));
    blocks.extend(parts::optional_figures(&stages));
    blocks.extend(sessions::findings(&stages));
    blocks.extend(parts::model_loading(&stages));
    blocks.extend(section("Diagnosis", server::diagnosis(&stages)));
    blocks.extend(slowest::of_worst_stage(&stages));
    blocks.extend(targets::targets(&stages));
    blocks.extend(errors(&stages));
    blocks.extend(section("Result", result(run.summary)));
    blocks
}

/// Where a stage's time went, as the client and as the server saw it.
pub fn stage_phases(stage: &LabelledStage) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    [
        parts::client_time(stage.stage),
        server::server_time(stage.stage, true),
        server::diagnosis(only),
        parts::model_loading(only),
        parts::thinking(only),
    ]
    .concat()
}

/// What the HTML report says of a stage's sessions, beside their charts.
pub fn stage_sessions(stage: &LabelledStage) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    let totals = sessions::totals(stage.stage).into_iter().chain(sessions::findings(only));
    [totals.collect(), sessions::longest_path(only), sessions::cache_by_pause(only)].concat()
}

/// A stage's schedule, step by step.
pub fn stage_steps(stage: &LabelledStage) -> Vec<Block> {
    steps::tables(std::slice::from_ref(stage))
}

/// All of a stage's slowest requests.
pub fn stage_slowest(stage: &LabelledStage) -> Vec<Block> {
    slowest::blocks(stage.stage, usize::MAX)
}

/// The tables that the HTML report shows below a stage's charts.
pub fn stage_tables(stage: &LabelledStage) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    let mut blocks = section("Percentiles", percentiles(stage.stage, true));
    blocks.extend(stage::steady(stage.stage));
    blocks.extend(section("Each request", prompt::requests(stage)));
    blocks.extend(server::detailed_tables(stage.stage));
    blocks.extend(section("Cache, energy and cost", parts::optional_figures(only)));
    blocks.extend([parts::by_turn_and_class(only), targets::targets(only)].concat());
    blocks
}

/// One run in full, or a row for each stage of several.
pub fn overlay(runs: &[RunView]) -> Vec<Block> {
    if let [only] = runs {
        return run(*only);
    }
    let stages = label_stages(runs);
    let mut blocks = vec![Block::heading(plural(runs.len() as u64, "run"))];
    blocks.extend(mixed_workloads(runs).map(|note| Block::text(Tone::Warn.of(note))));
    blocks.extend(trends::shifts(&trends::of(runs), runs));
    blocks.extend(overlay_answer(&stages));
    blocks.push(Block::Table(overview(&stages)));
    blocks.extend(legend(&stages));
    blocks.extend(sessions::overview(&stages));
    blocks.extend(errors(&stages));
    blocks
}

/// A caution for runs that are shown together but did not do the same work.
pub fn mixed_workloads(runs: &[RunView]) -> Option<String> {
    let workloads = distinct(runs.iter().map(RunView::workload).filter(|line| !line.is_empty())).len();
    (workloads > 1)
        .then(|| format!("These runs have {workloads} different workloads, so compare them with care."))
}
