//! A run restated under another tool's formulas, to line it up with that tool's published figures.

mod measure;
mod tools;

use std::collections::BTreeMap;

pub use measure::Measure;
use record::{Entry, Exchange, Nanos, Outcome, RunInfo, StagePlan};
use serde::Serialize;
pub use tools::Tool;

use self::tools::{Definition, Formula, RequestTimes, Window};
use crate::gap_histogram::GapHistogram;
use crate::spool::{Scratch, Spool};
use crate::summary::{LoadSummary, Requests};

const CONNECTION_NOTE: &str = "Times start at the write to an open connection. The tool starts them before it \
                               connects, and adds its own delays.";

/// A run's figures under the formulas of `tool`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Restatement {
    pub tool: Tool,
    /// In the order of `Summary::stages`.
    pub stages: Vec<RestatedStage>,
    /// Where the records cannot reproduce the tool's formulas.
    pub notes: Vec<&'static str>,
}

/// One stage under another tool's formulas. Token totals and rates cover successful requests.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RestatedStage {
    pub index: u32,
    pub model: String,
    pub load: LoadSummary,
    /// The requests that have a recorded outcome.
    pub requests: Requests,
    /// The window of the rates.
    pub duration_s: Option<f64>,
    pub total_input_tokens: Option<u64>,
    pub total_output_tokens: Option<u64>,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    /// Input and output together.
    pub total_tokens_per_s: Option<f64>,
    pub measures: Vec<Measure>,
}

impl RestatedStage {
    /// By the tool's own name: `ttft`, `tpot`, `itl` and `e2el` for vLLM; `time_to_first_token`,
    /// `inter_token_latency` and `e2e_latency` for inference-benchmarker.
    pub fn measure(&self, name: &str) -> Option<&Measure> {
        self.measures.iter().find(|measure| measure.name == name)
    }
}

/// Takes a run's entries one by one, as [`crate::Analyzer`] does.
pub struct Restater {
    tool: Tool,
    scratch: Scratch,
    plans: BTreeMap<u32, StagePlan>,
    stages: BTreeMap<u32, StageTotals>,
}

impl Restater {
    pub fn new(tool: Tool, scratch: &Scratch) -> Self {
        Self { tool, scratch: scratch.clone(), plans: BTreeMap::new(), stages: BTreeMap::new() }
    }

    pub fn push(&mut self, entry: &Entry) {
        match entry {
            Entry::Stage(record) => drop(self.plans.insert(record.plan.index, record.plan.clone())),
            Entry::Request(exchange) if !exchange.request.plan.warmup => {
                self.stages.entry(exchange.request.plan.stage).or_default().add(
                    exchange,
                    self.tool.definition(),
                    &self.scratch,
                );
            }
            _ => {}
        }
    }

    /// `info` is the run's description as it stands at the end.
    pub fn finish(mut self, info: &RunInfo) -> Restatement {
        let definition = self.tool.definition();
        self.plans.extend(info.stages.iter().map(|record| (record.plan.index, record.plan.clone())));
        let restate =
            |plan: &StagePlan| self.stages.remove(&plan.index).unwrap_or_default().finish(plan, definition);
        Restatement {
            tool: self.tool,
            stages: self.plans.values().map(restate).collect(),
            notes: definition.caveats.iter().copied().chain([CONNECTION_NOTE]).collect(),
        }
    }
}

/// What is kept of one stage's requests as they are read.
#[derive(Default)]
struct StageTotals {
    requests: Requests,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    /// Values and weights, by the name of their measure.
    values: BTreeMap<&'static str, Spool<(f64, f64)>>,
    gaps: GapHistogram,
    first_send: Option<Nanos>,
    last_token: Option<Nanos>,
    last_end: Option<Nanos>,
    /// The end and the send of the request that ended first.
    first_finisher: Option<(Nanos, Nanos)>,
}

fn keep_min<T: Ord + Copy>(min: &mut Option<T>, value: T) {
    *min = Some(min.map_or(value, |min| min.min(value)));
}

impl StageTotals {
    fn add(&mut self, exchange: &Exchange, definition: &Definition, scratch: &Scratch) {
        let Exchange { request, chunks } = exchange;
        self.requests.planned += 1;
        match request.outcome {
            Outcome::Ok => self.requests.ok += 1,
            Outcome::Failed(_) => self.requests.failed += 1,
            Outcome::Cancelled => self.requests.cancelled += 1,
        }
        let Some(sent) = request.sent else { return };
        keep_min(&mut self.first_send, sent);
        keep_min(&mut self.first_finisher, (request.ended, sent));
        self.last_end = self.last_end.max(Some(request.ended));
        if request.outcome != Outcome::Ok {
            return;
        }
        self.last_token = self.last_token.max(Some(chunks.last().map_or(request.ended, |chunk| chunk.at)));
        let times = RequestTimes::of(exchange, sent);
        if let Some(count) = request.input_tokens {
            *self.input_tokens.get_or_insert(0) += u64::from(count.tokens);
        }
        if let Some(tokens) = (definition.tokens)(&times) {
            *self.output_tokens.get_or_insert(0) += tokens as u64;
        }
        for (name, _, formula) in definition.measures {
            let values = self.values.entry(name).or_insert_with(|| Spool::new(scratch));
            match formula {
                Formula::Each(value) => values.extend(value(&times).map(|value| (value, 1.0))),
                Formula::Weighted(value) => values.extend(value(&times)),
                Formula::Pooled => self.gaps.add_between(chunks),
            }
        }
    }

    fn seconds(&self, window: Window) -> Option<f64> {
        let (from, to) = match window {
            Window::SendToEnd => (self.first_send, self.last_end),
            Window::SendToLastToken => (self.first_send, self.last_token),
            Window::FirstFinisherToEnd => (self.first_finisher.map(|(_, sent)| sent), self.last_end),
        };
        Some((to? - from?).secs()).filter(|&seconds| seconds > 0.0)
    }

    fn finish(mut self, plan: &StagePlan, definition: &Definition) -> RestatedStage {
        let duration_s = self.seconds(definition.window);
        let rate = |count: Option<u64>| Some(count? as f64 / duration_s?);
        let all_tokens = self.input_tokens.map(|input| input + self.output_tokens.unwrap_or(0));
        let measures = definition.measures.iter().map(|&(name, description, ref formula)| {
            let values = self.values.remove(name).unwrap_or_default();
            match formula {
                Formula::Pooled => Measure::pooled(name, description, &self.gaps),
                _ if definition.stepwise => Measure::stepwise(name, description, &values),
                _ => Measure::linear(name, description, &values),
            }
        });
        RestatedStage {
            measures: measures.collect(),
            index: plan.index,
            model: plan.model.clone(),
            load: plan.into(),
            requests: self.requests,
            duration_s,
            total_input_tokens: self.input_tokens,
            total_output_tokens: self.output_tokens,
            requests_per_s: rate(Some(self.requests.ok)),
            output_tokens_per_s: rate(self.output_tokens),
            total_tokens_per_s: rate(all_tokens),
        }
    }
}
