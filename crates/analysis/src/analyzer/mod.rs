//! Reads a run's entries in one pass, and builds its analysis.

pub(crate) mod accumulator;
pub(crate) mod blocks;
mod client_view;
pub(crate) mod figures;
mod gates;
pub(crate) mod opening;
pub(crate) mod reply_shape;
pub(crate) mod row;
mod stage;
mod steps;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
pub(crate) mod token_checks;
pub(crate) mod turns;

use std::collections::BTreeMap;

use record::{Entry, Exchange, FORMAT, LoadUnit, Nanos, RunInfo, StageRecord};

use self::accumulator::StageAccumulator;
use self::blocks::BlockLog;
use crate::search::{Conclusion, StageTrial};
use crate::server::ServerAnalyzer;
use crate::spool::Scratch;
use crate::versus::{self, ArmStage};
use crate::{Analysis, Detail, Metric, StageDetail, StageSummary, Summary};

/// One request's value of each metric, as the summary counts it.
pub fn measures(exchange: &Exchange) -> impl Fn(Metric) -> Option<f64> + use<> {
    let row = row::Row::new(exchange, &reply_shape::ReplyShape::of(exchange), 0);
    move |metric| row.value(metric)
}

/// Takes a run's entries one by one. It keeps nothing for a chunk, and a row in its [`Scratch`] for each request of a
/// stage that is not finished.
pub struct Analyzer {
    info: RunInfo,
    scratch: Scratch,
    stages: BTreeMap<u32, StageState>,
    finished: BTreeMap<u32, StageResults>,
    late_entries: u64,
}

struct StageState {
    record: Option<StageRecord>,
    client: StageAccumulator,
    server: ServerAnalyzer,
    first_scrape: Option<Nanos>,
}

struct StageResults {
    summary: StageSummary,
    detail: StageDetail,
    trial: StageTrial,
    blocks: BlockLog,
}

impl Analyzer {
    pub fn new(info: &RunInfo, scratch: &Scratch) -> Self {
        let (stages, finished) = Default::default();
        Self { info: info.clone(), scratch: scratch.clone(), stages, finished, late_entries: 0 }
    }

    pub fn push(&mut self, entry: &Entry) {
        let index = match entry {
            Entry::Stage(record) => record.plan.index,
            Entry::Request(exchange) => exchange.request.plan.stage,
            Entry::Scrape(scrape) => scrape.stage,
            Entry::Timing { stage, .. } => *stage,
            // Reading a crashed run turns each of these that has no outcome into a cancelled request.
            Entry::Sent { .. } => return,
        };
        if self.finished.contains_key(&index) {
            self.late_entries += u64::from(!matches!(entry, Entry::Stage(_)));
            return;
        }
        let stage = self.stages.entry(index).or_insert_with(|| StageState::new(&self.info, &self.scratch));
        stage.server.push(entry);
        match entry {
            Entry::Stage(record) => stage.record = Some(record.clone()),
            Entry::Request(exchange) if !exchange.request.plan.warmup => stage.client.add(exchange),
            Entry::Scrape(scrape) => stage.first_scrape = stage.first_scrape.or(Some(scrape.at)),
            _ => {}
        }
        if matches!(entry, Entry::Stage(record) if record.end.is_some()) {
            self.finish_stages_before(index);
        }
    }

    /// Reduces the earlier stages that have ended to their results. Waiting for a later stage's end leaves time for a
    /// slow scrape.
    fn finish_stages_before(&mut self, index: u32) {
        let has_ended = |stage: &StageState| stage.record.as_ref().is_some_and(|record| record.end.is_some());
        for (index, stage) in self.stages.extract_if(..index, |_, stage| has_ended(stage)) {
            self.finished.extend(stage.finish(&self.info).map(|results| (index, results)));
        }
    }

    /// How many entries are left out because their stage had been finished. No run records in such an order.
    pub fn late_entries(&self) -> u64 {
        self.late_entries
    }

    /// The summary of a stage from the requests that have ended so far, without the server's figures.
    pub fn so_far(&mut self, stage: u32) -> Option<StageSummary> {
        let stage = self.stages.get_mut(&stage)?;
        Some(stage.client.finish(stage.record.as_ref()?, &self.info).0)
    }

    /// Whether a `versus` run may stop these stages, one for each arm, as more blocks would not change its verdicts.
    pub fn is_versus_decided(&mut self, stages: &[u32]) -> bool {
        let mut results = Vec::new();
        for (_, stage) in self.stages.iter_mut().filter(|(index, _)| stages.contains(index)) {
            let Some(record) = &stage.record else { continue };
            let (summary, detail) = stage.client.finish(record, &self.info.for_stage(&record.plan));
            results.push((summary, detail, &stage.client.blocks));
        }
        let stages = results.iter().map(|(summary, detail, blocks)| ArmStage::new(summary, detail, blocks));
        versus::is_decided(stages.collect(), &self.info)
    }

    /// `info` is the run's description as it stands at the end. Only its stages and arms may differ from those given to `new`.
    pub fn finish(mut self, info: &RunInfo) -> Analysis {
        for record in info.stages.iter().filter(|record| !self.finished.contains_key(&record.plan.index)) {
            let stage = self.stages.entry(record.plan.index);
            let known = &mut stage.or_insert_with(|| StageState::new(info, &self.scratch)).record;
            if known.is_none() || record.end.is_some() || record.error.is_some() {
                *known = Some(record.clone());
            }
        }
        let unfinished = self.stages.into_iter();
        self.finished.extend(unfinished.filter_map(|(index, stage)| Some((index, stage.finish(info)?))));
        let (mut conclusion, mut stages, mut details) = (Conclusion::new(info), Vec::new(), Vec::new());
        let mut block_logs = Vec::new();
        for StageResults { summary, detail, trial, blocks } in self.finished.into_values() {
            conclusion.add(trial);
            block_logs.push(blocks);
            stages.push(summary);
            details.push(detail);
        }
        // A stage of one request, such as a health check, shows nothing of the workload's sessions.
        if stages.iter().any(|stage| stage.sessions.is_some()) {
            stages.iter_mut().for_each(|stage| stage.load.unit = LoadUnit::Sessions);
        }
        let mut summary = Summary {
            format: FORMAT,
            run_id: info.id.clone(),
            version: info.version.clone(),
            simulated: info.target.simulated
                || info.versus.iter().flat_map(|versus| &versus.arms).any(|arm| arm.target.simulated),
            predicted: info.prediction.is_some(),
            tags: info.tags.clone(),
            workload: info.workload.clone(),
            target: info.target.clone(),
            failures: gates::failures(&stages, info),
            warnings: crate::warning::of_run(info),
            stages,
            ..Summary::default()
        };
        conclusion.fill(&mut summary, info);
        versus::conclude(&mut summary, &details, &block_logs, info);
        Analysis { summary, detail: Detail { stages: details } }
    }
}

impl StageState {
    fn new(info: &RunInfo, scratch: &Scratch) -> Self {
        let (client, server) = (StageAccumulator::new(info, scratch), ServerAnalyzer::new(scratch));
        Self { record: None, client, server, first_scrape: None }
    }

    fn finish(mut self, info: &RunInfo) -> Option<StageResults> {
        let record = self.record?;
        let info = &info.for_stage(&record.plan);
        let (mut summary, mut detail) = self.client.finish(&record, info);
        let trial = StageTrial::of(&record, &self.client, info);
        let view = client_view::client_view(&self.client, &summary, info);
        let blocks = std::mem::take(&mut self.client.blocks);
        drop(self.client);
        let warnings;
        (summary.server, detail.server, warnings) = self.server.finish(&view);
        summary.warnings.extend(warnings);
        crate::prediction::qualify(&mut summary, info);
        let offset_s = (self.first_scrape.unwrap_or_default() - record.started).secs();
        detail.server.points.iter_mut().for_each(|point| point.at_s += offset_s);
        // Points before the stage's start belong to the warm-up.
        detail.server.points.retain(|point| point.at_s >= 0.0);
        Some(StageResults { summary, detail, trial, blocks })
    }
}
