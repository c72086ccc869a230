//! The data that the page's script gets. `web/src/types.d.ts` describes the same shapes.

use std::collections::BTreeMap;

use analysis::summary::PauseBin;
use analysis::{Metric, StageDetail, StageSummary};
use record::{Quantity, printable};
use serde::Serialize;

use super::frontier::Frontier;
use crate::RunView;
use crate::content::{self, LabelledStage, Tile};
use crate::document::{Block, Table};
use crate::numbers::plural;

#[derive(Serialize)]
pub struct Report<'a> {
    pub title: String,
    caution: Option<String>,
    runs: Vec<Run>,
    /// It has a row for each of `stages`.
    overview: Table,
    frontier: Option<Frontier>,
    stages: Vec<Stage<'a>>,
}

#[derive(Serialize)]
struct Run {
    name: String,
    simulated: bool,
    workload: String,
    started_ms: Option<i64>,
    tags: BTreeMap<String, String>,
    /// Failed gates, and the answer of a search.
    verdicts: Vec<Block>,
    /// Each arm against the baseline.
    arms: Vec<Block>,
    diagnosis: Vec<Block>,
    warnings: Vec<Block>,
    errors: Vec<Block>,
    command: Option<String>,
    facts: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
struct Stage<'a> {
    run: usize,
    model: String,
    label: String,
    load: String,
    /// Stages of one curve differ only in their load.
    curve: String,
    /// Its concurrency or its rate.
    level: Option<f64>,
    closed_loop: bool,
    knee: bool,
    /// The best arm won by this stage.
    best: bool,
    /// Its speed for each user and its throughput, on the axes of `Report::frontier`.
    frontier: Option<[f64; 2]>,
    met: Option<bool>,
    error: Option<String>,
    /// Keyed like `ttft_ms.p50` or `output_tokens_per_s`.
    figures: BTreeMap<String, f64>,
    steady_s: Option<[f64; 2]>,
    tiles: Vec<Tile>,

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
    sessions: &'a [analysis::detail::SessionTimeline],
}

/// A request's index, its due, send, first token, first answer token and end times, and its outcome.
type TimelineBar<'a> = (u64, f64, Option<f64>, Option<f64>, Option<f64>, f64, &'a str);

impl<'a> Report<'a> {
    pub fn of(runs: &[RunView<'a>]) -> Self {
        let stages = content::label_stages(runs);
        let title = if let [only] = runs { only.title() } else { plural(runs.len() as u64, "run") };
        let frontier = Frontier::of(&stages);
        Self {
            title: printable(&title),
            caution: content::mixed_workloads(runs),
            runs: runs.iter().map(Run::of).collect(),
            overview: content::overview(&stages),
            stages: stages.iter().map(|stage| Stage::of(stage, frontier.as_ref())).collect(),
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
            workload: printable(&run.workload()),
            started_ms: info.map(|info| info.origin_unix_ns / 1_000_000).filter(|ms| *ms > 0),
            tags: summary.tags.iter().map(|(key, value)| (printable(key), printable(value))).collect(),
            verdicts: content::sessions_carried(summary)
                .into_iter()
                .chain(content::best_arm(summary))
                .chain(content::result(summary))
                .collect(),
            arms: content::arm_comparisons(summary),
            warnings: content::warnings(summary, ""),
            diagnosis: content::diagnosis(&stages),
            errors: content::errors(&stages),
            command: info.map(|info| info.command.clone()).filter(|command| !command.is_empty()),
            facts: facts.filter(|(_, value)| !value.is_empty()).collect(),
        }
    }
}

fn figures(stage: &StageSummary) -> BTreeMap<String, f64> {
    let rates = [
        ("output_tokens_per_s", stage.output_tokens_per_s),
        ("requests_per_s", stage.requests_per_s),
        ("error_rate", stage.requests.error_rate()),
    ];
    let mut figures: BTreeMap<_, _> =
        rates.into_iter().filter_map(|(key, rate)| Some((key.into(), rate?))).collect();
    for metric in [Metric::Ttft, Metric::Tpot, Metric::E2e] {
        let Some(stat) = stage.stat(metric) else { continue };
        let picks = [("mean", stat.mean), ("p50", stat.p50), ("p90", stat.p90), ("p99", stat.p99)];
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
            model: printable(&stage.model),
            label: printable(&labelled.label()),
            load: printable(&stage.load.in_words()),
            curve: printable(&labelled.curve()),
            level: stage.load.rate.or(stage.load.concurrency.map(f64::from)),
            closed_loop: stage.load.concurrency.is_some(),
            knee: labelled.is_knee(),
            best: labelled.is_best(),
            frontier: frontier.and_then(|frontier| frontier.point(stage)),
            met: stage.slo.as_ref().map(|slo| slo.met),
            error: stage.error.as_deref().map(printable),
            figures: figures(stage),
            steady_s: stage.steady.as_ref().map(|steady| [steady.from_s, steady.to_s]),
            tiles: content::tiles(stage),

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
            sessions: &detail.sessions,
        }
    }
}
