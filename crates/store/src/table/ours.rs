//! Our own columns, and the way back from them to summaries.

use std::collections::BTreeSet;
use std::path::Path;

use analysis::{Metric, StageSummary};
use serde_json::{Value, json};

use super::Kind::{self, Bool, Float, Int, Text};
use super::{MAIN_TAGS, Row, Table};
use crate::collect::{Collected, Tool};
use crate::error::{At, Error, Result, check_format};
use crate::tools;

pub const NEEDED: &[&str] = &["tool", "run_id", "model", "requests_ok"];

/// Columns of a run, each with the way to its value.
type RunColumn = (&'static str, Kind, fn(&Collected) -> Value);
const RUN: [RunColumn; 8] = [
    ("format", Int, |_| json!(record::FORMAT)),
    ("tool", Text, |run| json!(run.tool)),
    ("tool_version", Text, |run| json!(run.summary.version)),
    ("source", Text, |run| json!(run.source.to_string_lossy())),
    ("run_id", Text, |run| json!(run.summary.run_id)),
    ("started", Text, |run| json!(run.started)),
    ("simulated", Bool, |run| json!(run.summary.simulated)),
    ("workload", Text, |run| json!(run.summary.workload)),
];

/// Columns of a stage, each with its place in a stage of `summary.json`.
const STAGE: &[(&str, Kind, &str)] = &[
    ("stage", Int, "/index"),
    ("repeat", Int, "/repeat"),
    ("model", Text, "/model"),
    ("api", Text, "/api"),
    ("streamed", Bool, "/streamed"),
    ("load", Text, "/load/label"),
    ("concurrency", Int, "/load/concurrency"),
    ("rate", Float, "/load/rate"),
    ("arrival", Text, "/load/arrival"),
    ("max_in_flight", Int, "/load/max_in_flight"),
    ("planned_input_tokens", Text, "/load/input_tokens"),
    ("planned_output_tokens", Text, "/load/output_tokens"),
    ("stop", Text, "/stop"),
    ("duration_s", Float, "/duration_s"),
    ("requests_planned", Int, "/requests/planned"),
    ("requests_ok", Int, "/requests/ok"),
    ("requests_failed", Int, "/requests/failed"),
    ("requests_cancelled", Int, "/requests/cancelled"),
    ("error_rate", Float, "/error_rate"),
    ("requests_per_s", Float, "/requests_per_s"),
    ("input_tokens_per_s", Float, "/input_tokens_per_s"),
    ("output_tokens_per_s", Float, "/output_tokens_per_s"),
    ("documents_per_s", Float, "/documents_per_s"),
    ("goodput_per_s", Float, "/goodput_per_s"),
    ("mean_in_flight", Float, "/mean_in_flight"),
    ("total_input_tokens", Int, "/total_input_tokens"),
    ("total_output_tokens", Int, "/total_output_tokens"),
    ("prefix_hit_rate", Float, "/prefix_hit_rate/reported"),
    ("server_queue_ms_p50", Float, "/server/phases_ms/queue/p50"),
    ("server_prefill_ms_p50", Float, "/server/phases_ms/prefill/p50"),
    ("server_kv_transfer_ms_p50", Float, "/server/phases_ms/kv_transfer/p50"),
    ("server_decode_ms_p50", Float, "/server/phases_ms/decode/p50"),
    ("server_kv_cache_use_max", Float, "/server/gauges/kv_cache_use/max"),
    ("slo_met", Bool, "/slo/met"),
    ("cost_per_million_output_tokens", Float, "/cost/per_million_output_tokens"),
];

/// Each has a column for every figure of its distribution.
const METRICS: [Metric; 11] = [
    Metric::Ttft,
    Metric::Ttfo,
    Metric::Tpot,
    Metric::Itl,
    Metric::E2e,
    Metric::TtftFromDue,
    Metric::E2eFromDue,
    Metric::InputTokens,
    Metric::OutputTokens,
    Metric::ReasoningTokens,
    Metric::CachedTokens,
];

pub fn table(runs: &[Collected]) -> Table {
    let all_tags = runs.iter().flat_map(|run| run.summary.tags.keys()).map(String::as_str);
    let other_tags: BTreeSet<&str> = all_tags.filter(|tag| !MAIN_TAGS.contains(tag)).collect();
    let cells = |run: &Collected, stage: &StageSummary| {
        let json = json!(stage);
        let at = |pointer: &str| json.pointer(pointer).cloned().unwrap_or_default();
        let mut cells: Vec<((String, Kind), Value)> = Vec::new();
        let mut put = |name: &str, kind, value| cells.push(((name.to_owned(), kind), value));
        RUN.iter().for_each(|(name, kind, get)| put(name, *kind, get(run)));
        MAIN_TAGS.iter().for_each(|tag| put(tag, Text, json!(run.tag(tag))));
        other_tags.iter().for_each(|tag| put(&format!("tag_{tag}"), Text, json!(run.tag(tag))));
        put("warmup", Bool, json!(run.warmups.contains(&stage.index)));
        STAGE.iter().for_each(|(name, kind, pointer)| put(name, *kind, at(pointer)));
        for (metric, figure) in
            METRICS.iter().flat_map(|metric| tools::FIGURES.map(|figure| (metric, figure)))
        {
            put(&format!("{metric}_{figure}"), Float, at(&format!("/{metric}/{figure}")));
        }
        let warnings = run.summary.warnings.iter().chain(&stage.warnings);
        let codes: BTreeSet<&str> = warnings.map(|warning| warning.code.as_str()).collect();
        put("warnings", Text, json!(Vec::from_iter(codes).join(" ")));
        cells.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let rows = runs.iter().flat_map(|run| run.summary.stages.iter().map(move |stage| cells(run, stage).1));
    Table {
        columns: cells(&Collected::new(Tool::Tokometer), &StageSummary::default()).0,
        rows: rows.collect(),
    }
}

/// Rows that agree in the columns of a run and in their tags are one run, wherever they stand.
pub fn runs(rows: &[Row], location: &Path) -> Result<Vec<Collected>> {
    let mut runs: Vec<Collected> = Vec::new();
    for row in rows {
        check_format(location, row.get("format", Int)?.as_u64().unwrap_or(0))?;
        let new = run(row, location)?;
        let same = |old: &Collected| {
            let (a, b) = (&old.summary, &new.summary);
            a.run_id == b.run_id
                && a.tags == b.tags
                && (old.tool, &old.source, &old.started) == (new.tool, &new.source, &new.started)
        };
        let at = runs.iter().rposition(same).unwrap_or(runs.len());
        if at == runs.len() {
            runs.push(new);
        }
        let (run, mut stage) = (&mut runs[at], stage(row)?);
        if !row.cells.contains_key("stage") {
            stage.index = run.summary.stages.len() as u32;
        }
        if row.get("warmup", Bool)? == true {
            run.warmups.push(stage.index);
        }
        if run.summary.stages.iter().all(|known| json!(known) != json!(stage)) {
            run.summary.stages.push(stage);
        }
    }
    runs.iter_mut().for_each(|run| run.summary.stages.sort_by_key(|stage| stage.index));
    Ok(runs)
}

fn run(row: &Row, location: &Path) -> Result<Collected> {
    let mut run =
        Collected::new(row.text("tool").unwrap_or_default().parse().at(&row.place, "has an unknown `tool`")?);
    run.source = row.text("source").map_or_else(|| location.to_owned(), Into::into);
    run.started = row.text("started");
    run.summary.run_id = row.text("run_id").unwrap_or_default();
    run.summary.version = row.text("tool_version").unwrap_or_default();
    run.summary.workload = row.text("workload").unwrap_or_default();
    run.summary.simulated = row.get("simulated", Bool)? == true;
    for name in row.cells.keys() {
        let tag = name.strip_prefix("tag_").or(MAIN_TAGS.contains(&name.as_str()).then_some(name));
        run.summary.tags.extend(tag.map(str::to_owned).zip(row.tag(name)));
    }
    Ok(run)
}

fn stage(row: &Row) -> Result<StageSummary> {
    if row.get("requests_ok", Int)?.is_null() {
        return Err(Error::new(&row.place, "has no `requests_ok`"));
    }
    let mut json = json!(StageSummary::default());
    for (name, kind, pointer) in STAGE {
        let value = row.get(name, *kind)?;
        if let Some(slot) = json.pointer_mut(pointer).filter(|_| !value.is_null()) {
            *slot = value;
        }
    }
    let mut stage: StageSummary = serde_json::from_value(json).at(&row.place, "has an impossible value")?;
    for metric in METRICS {
        let figures =
            tools::FIGURES.iter().map(|figure| Ok((*figure, row.get(&format!("{metric}_{figure}"), Float)?)));
        let figures: Value = figures.collect::<Result<_>>()?;
        stage.set_stat(metric, tools::stat(stage.requests.ok, |figure| figures[figure].as_f64()));
    }
    Ok(stage)
}
