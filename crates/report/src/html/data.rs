//! The data that the page's script gets. `web/src/types.d.ts` describes the same shapes.

use std::collections::BTreeMap;

use analysis::summary::PauseBin;
use analysis::{Metric, StageDetail, StageSummary};
use record::{Quantity, printable};
use serde::Serialize;

use super::capacity::CapacityChart;
use super::frontier::Frontier;
use super::trend::TrendChart;
use crate::RunView;
use crate::content::{self, LabelledStage, Tile};
use crate::document::{Block, Table};
use crate::numbers::plural;

#[derive(Serialize)]
pub struct Report<'a> {
    pub title: String,
    caution: Option<String>,
    /// The answer of an overlay. A single run has its own.
    answer: Vec<Block>,
    /// The statistic that the first target limits, such as `p95`.
    target_statistic: Option<&'a str>,
    runs: Vec<Run>,
    /// It has a row for each of `stages`.
    overview: Table,
    overview_legend: Vec<Block>,
    /// Empty unless the stages differ in the length of their prompts.
    depth_table: Vec<Block>,
    frontier: Option<Frontier>,
    trends: Vec<TrendChart>,
    stages: Vec<Stage<'a>>,
}

#[derive(Serialize)]
struct Run {
    name: String,
    simulated: bool,
    predicted: bool,
    workload: String,
    started_ms: Option<i64>,
    tags: BTreeMap<String, String>,
    /// Its answer, and the gates that failed.
    verdicts: Vec<Block>,
    capacity: Option<CapacityChart>,
    evidence: Vec<Block>,
    /// Each arm against the baseline.
    arms: Vec<Block>,
    diagnosis: Vec<Block>,
    warnings: Vec<Block>,
    command: Option<String>,
    facts: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
struct Stage<'a> {
    run: usize,
    /// Its position in that run.
    index: u32,
    model: String,
    label: String,
    load: String,
    /// Stages of one curve differ only in their load.
    curve: String,
    /// Its concurrency or its rate.
    level: Option<f64>,
    closed_loop: bool,
    predicted: bool,
    knee: bool,
    /// The best arm won by this stage, or it is the best load within the targets.
    best: bool,
    /// Its speed for each user and its throughput, on the axes of `Report::frontier`.
    frontier: Option<[f64; 2]>,
    met: Option<bool>,
    error: Option<String>,
    /// Keyed like `ttft_ms.p50` or `output_tokens_per_s`.
    figures: BTreeMap<String, f64>,
    steady_s: Option<[f64; 2]>,
    tiles: Vec<Tile>,
    failed: u64,
    errors: Vec<Block>,
    /// The name of its line in the charts against depth, its prompts' tokens, and its speeds of prefill and decoding.
    depth: Option<(String, f64, f64, Option<f64>)>,
    steps: Vec<Block>,
    /// When each step of a schedule began, with its level.
    step_starts: Vec<(f64, &'a str)>,
    slowest: Vec<Block>,
    /// A mean request's milliseconds in each phase.
    mean_phases: Vec<(&'static str, f64)>,
    phases: Vec<Block>,
    sessions: Vec<Block>,
    /// Each bin with its label.
    cache_by_pause: Vec<(String, PauseBin)>,
    tables: Vec<Block>,
    detail: Option<ChartData<'a>>,
}

/// A stage's detail, without the rows that are already in its tables.
#[derive(Serialize)]
struct ChartData<'a> {
    distributions: &'a BTreeMap<Metric, analysis::detail::Distribution>,
    series: &'a analysis::detail::Series,
    /// Times and values, by quantity.
    server: BTreeMap<Quantity, Vec<(f64, f64)>>,
    timeline: Vec<TimelineBar<'a>>,
    scatter: Vec<ScatterDot>,
    sessions: &'a [analysis::detail::SessionTimeline],
}

/// A request's index, its due, send, first token, first answer token and end times, and its outcome.
type TimelineBar<'a> = (u64, f64, Option<f64>, Option<f64>, Option<f64>, f64, &'a str);

/// A request's index, its input and output tokens, its TTFT and end-to-end time, and whether it is slow.
type ScatterDot = (u64, Option<u32>, Option<u32>, Option<f64>, Option<f64>, bool);

impl<'a> Report<'a> {
    pub fn of(runs: &[RunView<'a>]) -> Self {
        let stages = content::label_stages(runs);
        let title = if let [only] = runs { only.title() } else { plural(runs.len() as u64, "run") };
        let frontier = Frontier::of(&stages);
        let mut targets = stages.iter().flat_map(|labelled| &labelled.stage.slo).flat_map(|slo| &slo.targets);
        let has_depths = content::depth::varies(&stages);
        let best_loads = content::targets::best_of_each_curve(&stages);
        let is_best = |labelled: &LabelledStage| {
            let summary = labelled.run.summary;
            let has_own_answer = summary.capacity.is_some() || summary.versus.is_some();
            labelled.is_best()
                || !has_own_answer && best_loads.iter().any(|best| std::ptr::eq(*best, labelled))
        };
        let stage = |labelled| {
            let plain = Stage::of(labelled, frontier.as_ref());
            Stage { best: is_best(labelled), depth: plain.depth.filter(|_| has_depths), ..plain }
        };
        let trends = content::trends::of(runs);
        Self {
            answer: match runs.len() {
                0 | 1 => vec![],
                _ => [content::trends::shifts(&trends, runs), content::overlay_answer(&stages)].concat(),
            },
            trends: trends.iter().map(TrendChart::of).collect(),
            target_statistic: targets.find_map(|verdict| Some(verdict.figure.split_once('.')?.1)),
            overview_legend: content::legend(&stages),
            depth_table: content::depth::table(&stages),
            title: printable(&title),
            caution: content::mixed_workloads(runs),
            runs: runs.iter().map(Run::of).collect(),
            overview: content::overview(&stages),
            stages: stages.iter().map(stage).collect(),
            frontier,
        }
    }
}

impl Run {
    fn of(run: &RunView) -> Self {
        let (summary, info, stages) = (run.summary, run.info, content::label_stages(&[*run]));
        let arms = info.and_then(|info| info.versus.as_ref()).map_or(&[][..], |versus| &versus.arms);
        let facts = [
            ("Server", run.server().filter(|_| arms.is_empty())),
            ("URL", info.filter(|_| arms.is_empty()).map(|info| info.urls.join(", "))),
            ("API", summary.stages.first().and_then(|stage| stage.api).map(|api| api.to_string())),
            ("Workload", Some(run.workload())),
            ("Tokenizer", info.and_then(|info| info.tokenizer.clone())),
            ("Seed", info.map(|info| info.seed.to_string())),
            ("Salt", info.map(|info| info.salt.clone())),
            (
                "Client",
                info.map(|info| format!("{}, {}", info.client.os, plural(info.client.cores.into(), "core"))),
            ),
            ("Proxy", info.and_then(|info| info.client.proxy.clone())),
            ("Run id", Some(summary.run_id.clone())),
            ("Tokometer", info.map(|info| info.version.clone())),
        ];
        let arms = arms.iter().map(|arm| {
            let server = content::server_name(&arm.target).unwrap_or_else(|| "a server".into());
            ("Arm", Some(format!("{}: {server} at {}", arm.name, arm.urls.join(", "))))
        });
        let facts = arms.chain(facts).filter_map(|(name, value)| Some((name, printable(&value?))));
        Self {
            name: printable(run.name),
            simulated: run.simulated(),
            predicted: summary.predicted,
            workload: printable(&run.workload()),
            started_ms: info.map(|info| info.origin_unix_ns / 1_000_000).filter(|ms| *ms > 0),
            tags: summary.tags.iter().map(|(key, value)| (printable(key), printable(value))).collect(),
            verdicts: [content::answer(summary, &stages), content::result(summary)].concat(),
            capacity: CapacityChart::of(&stages),
            evidence: content::evidence(summary),
            arms: content::arm_comparisons(summary),
            warnings: content::warnings(summary, ""),
            diagnosis: content::diagnosis(&stages),
            command: info.map(|info| info.command.clone()).filter(|command| !command.is_empty()),
            facts: facts.filter(|(_, value)| !value.is_empty()).collect(),
        }
    }
}

fn figures(stage: &StageSummary) -> BTreeMap<String, f64> {
    let rates = [
        ("output_tokens_per_s", stage.output_tokens_per_s),
        ("audio_seconds_per_s", stage.audio_seconds_per_s),
        ("documents_per_s", stage.documents_per_s),
        ("requests_per_s", stage.requests_per_s),
        ("error_rate", stage.requests.error_rate()),
    ];
    let mut figures: BTreeMap<_, _> =
        rates.into_iter().filter_map(|(key, rate)| Some((key.into(), rate?))).collect();
    for metric in [Metric::Ttft, Metric::Tpot, Metric::FirstAudio, Metric::Underrun, Metric::E2e] {
        let Some(stat) = stage.stat(metric) else { continue };
        let picks =
            [("mean", stat.mean), ("p50", stat.p50), ("p90", stat.p90), ("p95", stat.p95), ("p99", stat.p99)];
        figures.extend(picks.map(|(name, value)| (format!("{metric}.{name}"), value)));
    }
    figures.retain(|_, value| value.is_finite());
    figures
}

impl<'a> Stage<'a> {
    fn of(labelled: &LabelledStage<'a>, frontier: Option<&Frontier>) -> Self {
        let stage = labelled.stage;
        Self {
            run: labelled.run_index,
            index: stage.index,
            model: printable(&stage.model),
            label: printable(&labelled.label()),
            load: printable(&labelled.load()),
            curve: printable(&labelled.curve()),
            level: content::level(stage),
            closed_loop: stage.load.concurrency.is_some(),
            predicted: labelled.run.summary.predicted,
            knee: labelled.is_knee(),
            best: false,
            frontier: frontier.and_then(|frontier| frontier.point(stage)),
            met: stage.slo.as_ref().map(|slo| slo.met),
            error: stage.error.as_deref().map(printable),
            figures: figures(stage),
            steady_s: stage.steady.as_ref().map(|steady| [steady.from_s, steady.to_s]),
            tiles: content::tiles(stage),
            failed: stage.requests.failed,
            errors: content::errors(std::slice::from_ref(labelled)),
            depth: content::depth::point(labelled).map(|(tokens, prefill, decode)| {
                (printable(&labelled.label_without_input()), tokens, prefill, decode)
            }),
            steps: content::stage_steps(labelled),
            step_starts: stage.steps.iter().map(|step| (step.from_s, &*step.level)).collect(),
            slowest: content::stage_slowest(labelled),
            mean_phases: content::mean_phases(stage),
            phases: content::stage_phases(labelled),
            sessions: content::stage_sessions(labelled),
            cache_by_pause: stage
                .cache_by_pause
                .iter()
                .map(|bin| (content::pause_label(bin), *bin))
                .collect(),
            tables: content::stage_tables(labelled),
            detail: labelled.run.detail_of(stage).map(ChartData::of),
        }
    }
}

impl<'a> ChartData<'a> {
    fn of(detail: &'a StageDetail) -> Self {
        let rows = detail.timeline.iter();
        let timeline =
            rows.map(|r| (r.index, r.due_s, r.sent_s, r.first_s, r.first_answer_s, r.last_s, &*r.outcome));
        let mut server: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for point in &detail.server.points {
            let gauges = [
                (Quantity::Running, point.running),
                (Quantity::Queued, point.queued),
                (Quantity::KvCacheUse, point.kv_cache_use),
            ];
            for (quantity, value) in gauges {
                server.entry(quantity).or_default().extend(value.map(|value| (point.at_s, value)));
            }
        }
        Self {
            server,
            distributions: &detail.distributions,
            series: &detail.series,
            timeline: timeline.collect(),
            scatter: detail
                .scatter
                .iter()
                .map(|it| (it.index, it.input_tokens, it.output_tokens, it.ttft_ms, it.e2e_ms, it.is_slow))
                .collect(),
            sessions: &detail.sessions,
        }
    }
}
