//! Reads a run's entries in one pass, and builds its analysis.

pub(crate) mod accumulator;
mod client_view;
mod figures;
mod gates;

pub(crate) mod reply_shape;
pub(crate) mod row;
mod stage;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
pub(crate) mod token_checks;

use std::collections::BTreeMap;

use record::{Entry, Exchange, FORMAT, Nanos, RunInfo, StageRecord};

use self::accumulator::StageAccumulator;
use crate::search::Conclusion;
use crate::server::ServerAnalyzer;
use crate::{Analysis, Detail, Metric, StageDetail, StageSummary, Summary};

/// One request's value of each metric, as the summary counts it.
pub fn measures(exchange: &Exchange) -> impl Fn(Metric) -> Option<f64> + use<> {
    let row = row::Row::new(exchange, &reply_shape::ReplyShape::of(exchange), 0);
    move |metric| row.value(metric)
}

/// Takes a run's entries one by one. It keeps 128 bytes for each request and nothing for a chunk.
pub struct Analyzer {
    info: RunInfo,
    stages: BTreeMap<u32, StageState>,
}

#[derive(Default)]
struct StageState {
    record: Option<StageRecord>,
    client: StageAccumulator,
    server: ServerAnalyzer,
    first_scrape: Option<Nanos>,
}

impl Analyzer {
    pub fn new(info: &RunInfo) -> Self {
        Self { info: info.clone(), stages: BTreeMap::new() }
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
        let stage = self.stages.entry(index).or_default();
        stage.server.push(entry);
        match entry {
            Entry::Stage(record) => stage.record = Some(record.clone()),
            Entry::Request(exchange) if !exchange.request.plan.warmup => stage.client.add(exchange),
            Entry::Scrape(scrape) => stage.first_scrape = stage.first_scrape.or(Some(scrape.at)),
            _ => {}
        }
    }

    /// The summary of a stage from the requests that have ended so far, without the server's figures.
    pub fn so_far(&mut self, stage: u32) -> Option<StageSummary> {
        let stage = self.stages.get_mut(&stage)?;
        Some(stage.client.finish(stage.record.as_ref()?, &self.info).0)
    }

    /// `info` is the run's description as it stands at the end.
    pub fn finish(mut self, info: &RunInfo) -> Analysis {
        for record in &info.stages {
            let known = &mut self.stages.entry(record.plan.index).or_default().record;
            if known.is_none() || record.end.is_some() || record.error.is_some() {
                *known = Some(record.clone());
            }
        }
        let mut conclusion = Conclusion::new(info);
        let (stages, details): (Vec<_>, _) =
            self.stages.into_values().filter_map(|stage| stage.finish(info, &mut conclusion)).unzip();
        let mut summary = Summary {
            format: FORMAT,
            run_id: info.id.clone(),
            version: info.version.clone(),
            simulated: info.target.simulated,
            tags: info.tags.clone(),
            workload: info.workload.clone(),
            target: info.target.clone(),
            failures: gates::failures(&stages, info),
            warnings: crate::warning::of_run(info),
            stages,
            ..Summary::default()
        };
        conclusion.fill(&mut summary, info);
        Analysis { summary, detail: Detail { stages: details } }
    }
}

impl StageState {
    fn finish(mut self, info: &RunInfo, conclusion: &mut Conclusion) -> Option<(StageSummary, StageDetail)> {
        let record = self.record?;
        let (mut summary, mut detail) = self.client.finish(&record, info);
        conclusion.add(&record, &self.client);
        let view = client_view::client_view(&self.client, &summary, info);
        drop(self.client);
        let warnings;
        (summary.server, detail.server, warnings) = self.server.finish(&view);
        summary.warnings.extend(warnings);
        let offset_s = (self.first_scrape.unwrap_or_default() - record.started).secs();
        detail.server.points.iter_mut().for_each(|point| point.at_s += offset_s);
        // Points before the stage's start belong to the warm-up.
        detail.server.points.retain(|point| point.at_s >= 0.0);
        Some((summary, detail))
    }
}
