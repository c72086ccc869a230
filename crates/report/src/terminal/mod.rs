//! Results as text for a terminal.

mod blocks;
mod style;
mod table;

use analysis::definitions::Restatement;
use analysis::{Analysis, Comparison};
use record::RunInfo;
pub use style::Style;

use crate::{RunView, content};

/// A run's results, with its errors and any gates that failed, but without its warnings.
pub fn summary(analysis: &Analysis, info: &RunInfo, style: Style) -> String {
    style.render(&content::run(RunView::new(&info.id, analysis, info)))
}

/// Each kind of warning once, with its remedy; empty where there are none.
///
/// The text is already safe to print, and holds colour codes if `style` asks for them.
pub fn warnings(analysis: &Analysis, style: Style) -> String {
    style.render(&content::warnings(&analysis.summary, "warning "))
}

/// One table of every stage of several runs.
pub fn overlay(runs: &[RunView], style: Style) -> String {
    style.render(&content::overlay(runs))
}

/// What `fit` found.
pub fn fit(twin: &twin::Twin, style: Style) -> String {
    style.render(&content::fit(twin))
}

/// The verdict and the tables of `compare`.
pub fn comparison(comparison: &Comparison, style: Style) -> String {
    style.render(&content::comparison(comparison))
}

/// A run under another tool's formulas.
pub fn restatement(runs: &[(&str, &Restatement)], style: Style) -> String {
    style.render(&content::restatement(runs))
}
