//! Turns runs into rows with our own columns, and such rows back into runs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use analysis::{Metric, StageSummary, Stat};
use serde_json::{Value, json};

use super::grid::ColumnType::{self, Bool, Float, Int, Text};
use super::grid::{Column, Grid, MAIN_TAGS};
use super::row::Row;
use crate::collected::{Collected, Tool};
use crate::error::{Context, Error, Result, check_format};
use crate::statistics::{STATISTICS, build_stat};

/// A table that has these is recognised as ours.
pub const REQUIRED_COLUMNS: &[&str] = &["tool", "run_id", "model", "requests_ok"];

/// A column that has the same value in all rows of a run.
struct RunColumn {
    name: &'static str,
    column_type: ColumnType,
    get: fn(&Collected) -> Value,
}

const RUN_COLUMNS: [RunColumn; 8] = [
    RunColumn { name: "format", column_type: Int, get: |_| json!(record::FORMAT) },
    RunColumn { name: "tool", column_type: Text, get: |run| json!(run.tool) },
    RunColumn { name: "tool_version", column_type: Text, get: |run| json!(run.summary.version) },
    RunColumn { name: "source", column_type: Text, get: |run| json!(run.source.to_string_lossy()) },
    RunColumn { name: "run_id", column_type: Text, get: |run| json!(run.summary.run_id) },
    RunColumn { name: "started", column_type: Text, get: |run| json!(run.started) },
    RunColumn { name: "simulated", column_type: Bool, get: |run| json!(run.summary.simulated) },
    RunColumn { name: "workload", column_type: Text, get: |run| json!(run.summary.workload) },
];

/// A column that is copied from a stage of `summary.json`.
struct StageColumn {
    name: &'static str,
    column_type: ColumnType,
    /// The JSON pointer to the value within the stage.
    pointer: &'static str,
}

impl StageColumn {
    const fn new(name: &'static str, column_type: ColumnType, pointer: &'static str) -> Self {
        Self { name, column_type, pointer }
    }
}

const STAGE_COLUMNS: &[StageColumn] = &[
    StageColumn::new("stage", Int, "/index"),
    StageColumn::new("repeat", Int, "/repeat"),
    StageColumn::new("model", Text, "/model"),
    StageColumn::new("api", Text, "/api"),
    StageColumn::new("streamed", Bool, "/streamed"),
    StageColumn::new("load", Text, "/load/label"),
    StageColumn::new("concurrency", Int, "/load/concurrency"),
    StageColumn::new("rate", Float, "/load/rate"),
    StageColumn::new("arrival", Text, "/load/arrival"),
    StageColumn::new("max_in_flight", Int, "/load/max_in_flight"),
    StageColumn::new("planned_input_tokens", Text, "/load/input_tokens"),
    StageColumn::new("planned_output_tokens", Text, "/load/output_tokens"),
    StageColumn::new("stop", Text, "/stop"),
    StageColumn::new("duration_s", Float, "/duration_s"),
    StageColumn::new("requests_planned", Int, "/requests/planned"),
    StageColumn::new("requests_ok", Int, "/requests/ok"),
    StageColumn::new("requests_failed", Int, "/requests/failed"),
    StageColumn::new("requests_cancelled", Int, "/requests/cancelled"),
    StageColumn::new("error_rate", Float, "/error_rate"),
    StageColumn::new("requests_per_s", Float, "/requests_per_s"),
    StageColumn::new("input_tokens_per_s", Float, "/input_tokens_per_s"),
    StageColumn::new("output_tokens_per_s", Float, "/output_tokens_per_s"),
    StageColumn::new("documents_per_s", Float, "/documents_per_s"),
    StageColumn::new("goodput_per_s", Float, "/goodput_per_s"),
    StageColumn::new("mean_in_flight", Float, "/mean_in_flight"),
    StageColumn::new("total_input_tokens", Int, "/total_input_tokens"),
    StageColumn::new("total_output_tokens", Int, "/total_output_tokens"),
    StageColumn::new("prefix_hit_rate", Float, "/prefix_hit_rate/reported"),
    StageColumn::new("server_queue_ms_p50", Float, "/server/phases_ms/queue/p50"),
    StageColumn::new("server_prefill_ms_p50", Float, "/server/phases_ms/prefill/p50"),
    StageColumn::new("server_kv_transfer_ms_p50", Float, "/server/phases_ms/kv_transfer/p50"),
    StageColumn::new("server_decode_ms_p50", Float, "/server/phases_ms/decode/p50"),
    StageColumn::new("server_kv_cache_use_max", Float, "/server/gauges/kv_cache_use/max"),
    StageColumn::new("slo_met", Bool, "/slo/met"),
    StageColumn::new("cost_per_million_output_tokens", Float, "/cost/per_million_output_tokens"),
];

/// These follow the metrics' columns. They are null for single requests, except `load_unit`.
const SESSION_COLUMNS: &[StageColumn] = &[
    StageColumn::new("load_unit", Text, "/load/unit"),
    StageColumn::new("sessions_planned", Int, "/sessions/planned"),
    StageColumn::new("sessions_ok", Int, "/sessions/ok"),
    StageColumn::new("sessions_failed", Int, "/sessions/failed"),
    StageColumn::new("sessions_cancelled", Int, "/sessions/cancelled"),
    StageColumn::new("sessions_per_s", Float, "/sessions_per_s"),
    StageColumn::new("mean_open_sessions", Float, "/mean_open_sessions"),
    StageColumn::new("pauses_cut_s", Float, "/pauses/cut_s"),
    StageColumn::new("prefilled_again_tokens", Int, "/prefilled_again/tokens"),
    StageColumn::new("prefilled_again_time_s", Float, "/prefilled_again/time_s"),
    StageColumn::new("tool_calls_parsed_share", Float, "/tool_calls/parsed_share"),
];
/// These come last, and are null but for speech and transcription.
const AUDIO_COLUMNS: &[StageColumn] = &[
    StageColumn::new("audio_seconds_per_s", Float, "/audio_seconds_per_s"),
    StageColumn::new("gapless_share", Float, "/gapless_share"),
    StageColumn::new("word_error_rate", Float, "/word_error_rate"),
];
const AUDIO_METRICS: [Metric; 4] = [Metric::FirstAudio, Metric::Underrun, Metric::GaplessAudio, Metric::Rtfx];
const SESSION_TIME: &str = "session_ms";

/// Each has a column for every one of `STATISTICS`.
const METRICS: [Metric; 12] = [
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
    Metric::ToolCall,
];

pub fn grid(runs: &[Collected]) -> Grid {
    let all_tags = runs.iter().flat_map(|run| run.summary.tags.keys()).map(String::as_str);
    let other_tags: BTreeSet<&str> = all_tags.filter(|tag| !MAIN_TAGS.contains(tag)).collect();
    // The columns are taken from an empty stage, so that a table without rows has them too.
    let (columns, _) = cells(&Collected::new(Tool::Tokometer), &StageSummary::default(), &other_tags);
    let stages = runs.iter().flat_map(|run| run.summary.stages.iter().map(move |stage| (run, stage)));
    Grid { columns, rows: stages.map(|(run, stage)| cells(run, stage, &other_tags).1).collect() }
}

/// The columns, and one stage's value for each.
fn cells(run: &Collected, stage: &StageSummary, other_tags: &BTreeSet<&str>) -> (Vec<Column>, Vec<Value>) {
    let json = json!(stage);
    let lookup = |pointer: &str| json.pointer(pointer).cloned().unwrap_or_default();
    let mut cells = Vec::new();
    let mut put = |name: &str, column_type, value| cells.push((Column::new(name, column_type), value));
    RUN_COLUMNS.iter().for_each(|column| put(column.name, column.column_type, (column.get)(run)));
    MAIN_TAGS.iter().for_each(|tag| put(tag, Text, json!(run.tag(tag))));
    other_tags.iter().for_each(|tag| put(&format!("tag_{tag}"), Text, json!(run.tag(tag))));
    put("warmup", Bool, json!(run.warmups.contains(&stage.index)));
    STAGE_COLUMNS.iter().for_each(|column| put(column.name, column.column_type, lookup(column.pointer)));
    for (name, pointer) in statistic_columns(METRICS.map(Metric::as_str).into_iter().chain([SESSION_TIME])) {
        put(&name, Float, lookup(&pointer));
    }
    SESSION_COLUMNS.iter().for_each(|column| put(column.name, column.column_type, lookup(column.pointer)));
    let warnings = run.summary.warnings.iter().chain(&stage.warnings);
    let codes: BTreeSet<&str> = warnings.map(|warning| warning.code.as_str()).collect();
    put("warnings", Text, json!(Vec::from_iter(codes).join(" ")));
    put("arm", Text, json!(stage.arm));
    put("planned_prefix_tokens", Int, json!(stage.load.prefix_tokens));
    put("batch_size", Int, json!(stage.load.batch_size));
    put("schedule", Text, json!(stage.load.schedule));
    put("predicted", Bool, json!(run.summary.predicted));
    AUDIO_COLUMNS.iter().for_each(|column| put(column.name, column.column_type, lookup(column.pointer)));
    for (name, pointer) in statistic_columns(AUDIO_METRICS.map(Metric::as_str).into_iter()) {
        put(&name, Float, lookup(&pointer));
    }
    cells.into_iter().unzip()
}

/// The name and the JSON pointer of each statistic of each of `keys`.
fn statistic_columns(keys: impl Iterator<Item = &'static str>) -> impl Iterator<Item = (String, String)> {
    keys.flat_map(|key| {
        STATISTICS.map(|statistic| (format!("{key}_{statistic}"), format!("/{key}/{statistic}")))
    })
}

/// Groups rows into runs by their run id, tags, tool, source and start time. The rows need not be adjacent.
pub fn runs(rows: &[Row], location: &Path) -> Result<Vec<Collected>> {
    let mut runs: Vec<Collected> = Vec::new();
    let (mut run_indices, mut seen_stages) = (HashMap::new(), HashSet::new());
    for row in rows {
        check_format(location, row.get("format", Int)?.as_u64().unwrap_or(0))?;
        let new = read_run(row, location)?;
        let Collected { tool, source, started, summary, .. } = &new;
        let key =
            (tool.as_str(), source.clone(), started.clone(), summary.run_id.clone(), summary.tags.clone());
        let index = *run_indices.entry(key).or_insert(runs.len());
        if index == runs.len() {
            runs.push(new);
        }
        let (run, mut stage) = (&mut runs[index], read_stage(row)?);
        if !row.cells.contains_key("stage") {
            stage.index = run.summary.stages.len() as u32;
        }
        if row.get("warmup", Bool)? == true {
            run.warmups.push(stage.index);
        }
        if seen_stages.insert((index, json!(stage).to_string())) {
            run.summary.stages.push(stage);
        }
    }
    runs.iter_mut().for_each(|run| run.summary.stages.sort_by_key(|stage| stage.index));
    Ok(runs)
}

/// The run that a row belongs to, without its stages.
fn read_run(row: &Row, location: &Path) -> Result<Collected> {
    let mut run = Collected::new(
        row.text("tool").unwrap_or_default().parse().context(&row.location, "has an unknown `tool`")?,
    );
    run.source = row.text("source").map_or_else(|| location.to_owned(), Into::into);
    run.started = row.text("started");
    run.summary.run_id = row.text("run_id").unwrap_or_default();
    run.summary.version = row.text("tool_version").unwrap_or_default();
    run.summary.workload = row.text("workload").unwrap_or_default();
    run.summary.simulated = row.get("simulated", Bool)? == true;
    run.summary.predicted = row.get("predicted", Bool)? == true;
    for name in row.cells.keys() {
        let tag = name.strip_prefix("tag_").or(MAIN_TAGS.contains(&name.as_str()).then_some(name));
        run.summary.tags.extend(tag.map(str::to_owned).zip(row.tag(name)));
    }
    Ok(run)
}

fn read_stage(row: &Row) -> Result<StageSummary> {
    if row.get("requests_ok", Int)?.is_null() {
        return Err(Error::new(&row.location, "has no `requests_ok`"));
    }
    let sessions = (!row.get("sessions_planned", Int)?.is_null()).then(Default::default);
    let mut json = json!(StageSummary { sessions, ..StageSummary::default() });
    for column in STAGE_COLUMNS.iter().chain(SESSION_COLUMNS).chain(AUDIO_COLUMNS) {
        let value = row.get(column.name, column.column_type)?;
        if let Some(slot) = json.pointer_mut(column.pointer).filter(|_| !value.is_null()) {
            *slot = value;
        }
    }
    let mut stage: StageSummary =
        serde_json::from_value(json).context(&row.location, "has an impossible value")?;
    (stage.arm, stage.load.schedule) = (row.text("arm"), row.text("schedule"));
    let count = |column| row.text(column).and_then(|text| text.parse().ok());
    (stage.load.prefix_tokens, stage.load.batch_size) = (count("planned_prefix_tokens"), count("batch_size"));
    for metric in METRICS.into_iter().chain(AUDIO_METRICS) {
        stage.set_stat(metric, read_stat(row, metric.as_str(), stage.requests.ok)?);
    }
    stage.session_ms = read_stat(row, SESSION_TIME, stage.sessions.map_or(0, |sessions| sessions.ok))?;
    Ok(stage)
}

fn read_stat(row: &Row, key: &str, count: u64) -> Result<Option<Stat>> {
    let cell = |name| Ok((name, row.get(&format!("{key}_{name}"), Float)?));
    let values: Value = STATISTICS.into_iter().map(cell).collect::<Result<_>>()?;
    Ok(build_stat(count, |name| values[name].as_f64()))
}
