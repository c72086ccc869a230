//! `report.html`: one file that holds its data, styles and scripts, and fetches nothing.

mod capacity;
mod data;
mod frontier;
mod json;
mod trend;

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::RunView;

const STYLES: [&str; 2] =
    [include_str!("../../web/vendor/uPlot.min.css"), include_str!("../../web/report.css")];
const UPLOT: &str = include_str!("../../web/vendor/uPlot.iife.min.js");
const UPLOT_LICENCE: &str = include_str!("../../web/vendor/uPlot.LICENSE");
/// Each module comes after those that it imports.
const MODULES: [&str; 21] = [
    include_str!("../../web/src/dom.js"),
    include_str!("../../web/src/format.js"),
    include_str!("../../web/src/theme.js"),
    include_str!("../../web/src/save.js"),
    include_str!("../../web/src/tables.js"),
    include_str!("../../web/src/chart.js"),
    include_str!("../../web/src/lines.js"),
    include_str!("../../web/src/controls.js"),
    include_str!("../../web/src/points.js"),
    include_str!("../../web/src/curves.js"),
    include_str!("../../web/src/frontier.js"),
    include_str!("../../web/src/capacity.js"),
    include_str!("../../web/src/lengths.js"),
    include_str!("../../web/src/distributions.js"),
    include_str!("../../web/src/time.js"),
    include_str!("../../web/src/sessions.js"),
    include_str!("../../web/src/phases.js"),
    include_str!("../../web/src/address.js"),
    include_str!("../../web/src/layout.js"),
    include_str!("../../web/src/trends.js"),
    include_str!("../../web/src/main.js"),
];

/// The report of one run, or of several overlaid.
pub fn render(runs: &[RunView]) -> String {
    let report = data::Report::of(runs);
    let data = json::for_script(&report);
    let title = report.title.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // Only elements with the nonce may run. It is the data's hash, which text inside the data cannot predict.
    let mut hasher = DefaultHasher::new();
    data.hash(&mut hasher);
    let nonce = format!("{:016x}", hasher.finish());
    let (styles, script) = (STYLES.concat(), bundle());
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title} · Tokometer</title>
<style nonce="{nonce}">{styles}</style>
</head>
<body>
<noscript>This report draws itself with JavaScript. The same figures are in summary.json.</noscript>
<script type="application/json" id="data">{data}</script>
<script nonce="{nonce}">/* uPlot
{UPLOT_LICENCE}*/
{UPLOT}</script>
<script type="module" nonce="{nonce}">{script}</script>
</body>
</html>
"#
    )
}

/// Joins the modules into one script. Without their import lines they share a scope, so no bundler is needed.
fn bundle() -> String {
    let mut importing = false;
    let kept = MODULES.iter().flat_map(|module| module.split_inclusive('\n')).filter(|line| {
        let dropped = importing || line.starts_with("import ");
        importing = dropped && !line.trim_end().ends_with(';');
        !dropped
    });
    kept.collect()
}
