//! Runs under another tool's formulas, with that tool's names for its measures.

use analysis::definitions::{Measure, RestatedStage, Restatement};
use record::printable;
use serde_json::{Value, json};

const FIGURES: [&str; 5] = ["mean", "p50", "p90", "p95", "p99"];

pub fn json(name: &str, restated: &Restatement) -> Value {
    json!({"run": name, "definitions": restated.tool, "stages": restated.stages, "notes": restated.notes})
}

pub fn text(runs: &[(&str, &Restatement)]) -> String {
    let mut lines = Vec::new();
    for (name, restated) in runs {
        for stage in &restated.stages {
            lines.push(printable(&format!("{name} · {} · {}", stage.model, stage.load.label)));
            lines.extend(table(stage));
            lines.push(String::new());
        }
    }
    if let Some((_, restated)) = runs.first() {
        lines.push(format!("The formulas of {}:", restated.tool));
        let measures = restated.stages.iter().take(1).flat_map(|stage| &stage.measures);
        lines.extend(measures.map(|measure| format!("  {} = {}", measure.name, measure.formula)));
        lines.push(String::new());
        lines.extend(restated.notes.iter().map(ToString::to_string));
    }
    lines.join("\n") + "\n"
}

/// An indented block, in which Markdown obeys nothing.
pub fn markdown(runs: &[(&str, &Restatement)]) -> String {
    text(runs).lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect()
}

fn number(value: Option<f64>) -> String {
    value.map_or_else(|| "–".into(), |value| format!("{value:.2}"))
}

fn table(stage: &RestatedStage) -> Vec<String> {
    let width = stage.measures.iter().map(|measure| measure.name.len()).max().unwrap_or(0);
    let row = |name: &str, cells: [String; 5]| {
        format!("  {name:width$}") + &cells.map(|cell| format!(" {cell:>10}")).concat()
    };
    let figures = |measure: &Measure| {
        let stat = json!(measure.ms);
        row(measure.name, FIGURES.map(|figure| number(stat[figure].as_f64())))
    };
    let totals = format!(
        "  {} ok, {} failed in {} s · {} requests/s · {} output tokens/s · {} total tokens/s",
        stage.requests.ok,
        stage.requests.failed,
        number(stage.duration_s),
        number(stage.requests_per_s),
        number(stage.output_tokens_per_s),
        number(stage.total_tokens_per_s),
    );
    [row("ms", FIGURES.map(String::from))]
        .into_iter()
        .chain(stage.measures.iter().map(figures))
        .chain([totals])
        .collect()
}
