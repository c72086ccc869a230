//! What each report says, in the same words for the terminal, Markdown and HTML.

mod changes;
mod compare;
mod distinct;
mod overview;
mod parts;
mod prompt;
mod restated;
mod run_view;
mod server;
mod sessions;
mod stage;
mod stages;
mod verdicts;
mod versus;

pub use compare::comparison;
use distinct::distinct;
pub use overview::overview;
pub use restated::restatement;
pub use run_view::server_name;
pub use server::diagnosis;
pub use sessions::pause_label;
use stage::percentiles;
pub use stage::{Tile, tiles};
pub use stages::{LabelledStage, label_stages};
pub use verdicts::{errors, result, sessions_carried, warnings};
pub use versus::{arm_comparisons, best_arm};

use crate::RunView;
use crate::document::{Block, Tone, section};
use crate::numbers::plural;

const SIMULATED: &str = "SIMULATED: these figures describe no real hardware.";

/// One run: a header, one table, and then only what applies to it.
pub fn run(run: RunView) -> Vec<Block> {
    let stages = label_stages(&[run]);
    let mut blocks = vec![Block::heading(run.title())];
    blocks.extend((!run.summary.workload.is_empty()).then(|| Block::aside(run.workload())));
    blocks.extend(run.simulated().then(|| Block::text(Tone::Warn.of(SIMULATED))));
    blocks.extend(sessions_carried(run.summary));
    blocks.extend(best_arm(run.summary));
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
            blocks.extend(sessions::overview(&stages));
            blocks.extend(parts::thinking(&stages));
        }
    }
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
    blocks.extend(verdicts::targets(&stages));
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

/// The tables that the HTML report shows below a stage's charts.
pub fn stage_tables(stage: &LabelledStage) -> Vec<Block> {
    let only = std::slice::from_ref(stage);
    let mut blocks = section("Percentiles", percentiles(stage.stage, true));
    blocks.extend(stage::steady(stage.stage));
    blocks.extend(section("Each request", prompt::requests(stage)));
    blocks.extend(server::detailed_tables(stage.stage));
    blocks.extend(section("Cache, energy and cost", parts::optional_figures(only)));
    blocks.extend([parts::by_turn_and_class(only), verdicts::targets(only)].concat());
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
    blocks.push(Block::Table(overview(&stages)));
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
