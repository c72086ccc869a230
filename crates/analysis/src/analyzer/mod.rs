//! The fold from a run's entries to its analysis.

mod figures;
mod gates;
pub(crate) mod row;
pub(crate) mod stage;
mod stream;
pub(crate) mod tally;

use std::collections::BTreeMap;

use record::{Entry, Exchange, FORMAT, Outcome, RequestRecord, RunInfo, StageEnd, StageRecord, Stop};

use self::stage::StageFold;
use crate::{Analysis, Detail, StageSummary, Summary};

/// Takes a run's entries one by one. It keeps 128 bytes for each request and nothing for a chunk.
pub struct Analyzer {
    info: RunInfo,
    records: BTreeMap<u32, StageRecord>,
    stages: BTreeMap<u32, StageFold>,
    /// Requests that went out and have no outcome yet, by stage and index.
    in_flight: BTreeMap<(u32, u64), RequestRecord>,
}

impl Analyzer {
    pub fn new(info: &RunInfo) -> Self {
        Self {
            info: info.clone(),
            records: BTreeMap::new(),
            stages: BTreeMap::new(),
            in_flight: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, entry: &Entry) {
        match entry {
            Entry::Stage(record) => self.note_stage(record),
            Entry::Sent { plan, due, at } if !plan.warmup => {
                let lost = RequestRecord::new(plan.clone(), *due, Outcome::Cancelled);
                self.in_flight
                    .insert((plan.stage, plan.index), RequestRecord { sent: Some(*at), ended: *at, ..lost });
            }
            Entry::Request(exchange) if !exchange.request.plan.warmup => self.add(exchange),
            _ => {}
        }
    }

    /// A stage as it stands, from the requests that have an outcome. It leaves out the server's figures.
    pub fn so_far(&mut self, stage: u32) -> Option<StageSummary> {
        Some(self.stages.get_mut(&stage)?.finish(self.records.get(&stage)?, &self.info).0)
    }

    /// `info` is the run's description as it stands at the end.
    pub fn finish(mut self, info: &RunInfo) -> Analysis {
        for request in std::mem::take(&mut self.in_flight).into_values() {
            self.add(&Exchange { request, chunks: Vec::new() });
        }
        info.stages.iter().for_each(|record| self.note_stage(record));
        let mut summary = Summary {
            format: FORMAT,
            run_id: info.id.clone(),
            version: info.version.clone(),
            simulated: info.target.simulated,
            tags: info.tags.clone(),
            workload: info.workload.clone(),
            target: info.target.clone(),
            ..Summary::default()
        };
        let mut detail = Detail::default();
        for (index, record) in &self.records {
            let (stage, stage_detail) = self.stages.remove(index).unwrap_or_default().finish(record, info);
            summary.stages.push(stage);
            detail.stages.push(stage_detail);
        }
        summary.failures = gates::failures(&summary.stages, info);
        Analysis { summary, detail }
    }

    fn add(&mut self, exchange: &Exchange) {
        let plan = &exchange.request.plan;
        self.in_flight.remove(&(plan.stage, plan.index));
        self.stages.entry(plan.stage).or_default().add(exchange);
    }

    /// A later record replaces one of a running stage. Records of an ended stage are its shards', and merge.
    fn note_stage(&mut self, record: &StageRecord) {
        let known = self.records.entry(record.plan.index).or_insert_with(|| record.clone());
        match (known.end, record.end) {
            (None, _) => *known = StageRecord { error: known.error.take(), ..record.clone() },
            (Some(ours), Some(theirs)) => {
                known.started = known.started.min(record.started);
                known.end = Some(StageEnd {
                    at: ours.at.max(theirs.at),
                    stop: if ours.stop == Stop::Done { theirs.stop } else { ours.stop },
                    client: if theirs.client.busy > ours.client.busy { theirs.client } else { ours.client },
                });
            }
            (Some(_), None) => {}
        }
        known.error = known.error.take().or_else(|| record.error.clone());
    }
}
