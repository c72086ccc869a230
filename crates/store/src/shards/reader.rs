//! Reads one shard's entries, with their times moved onto the merged run's clock.

use record::{Entry, Nanos, Shard, StageEnd, StageRecord};

use crate::error::Result;
use crate::records::Records;

pub struct ShardReader {
    /// The name of the shard's folder, for messages.
    pub name: String,
    pub shard: Shard,
    pub records: Records,
    /// How long after the merged run's origin this shard's origin is. It is added to every time.
    pub offset: Nanos,
    /// The next entry, with `offset` added; `None` before the first `advance` and at the end.
    pub head: Option<Entry>,
}

impl ShardReader {
    pub fn new(name: String, records: Records) -> Self {
        let shard = records.info.shard.unwrap_or(Shard::WHOLE);
        Self { name, shard, records, offset: Nanos::ZERO, head: None }
    }

    /// Returns `head`, and reads the following entry into it.
    pub fn advance(&mut self) -> Result<Option<Entry>> {
        let mut next = self.records.next_entry()?;
        next.iter_mut().for_each(|entry| shift(entry, self.offset));
        Ok(std::mem::replace(&mut self.head, next))
    }

    /// This shard's record of a stage, with `offset` added.
    pub fn stage(&self, index: u32) -> Option<StageRecord> {
        let stages = &self.records.info.stages;
        let mut stage = stages[stages.binary_search_by_key(&index, |stage| stage.plan.index).ok()?].clone();
        shift_stage(&mut stage, self.offset);
        Some(stage)
    }
}

fn shift(entry: &mut Entry, offset: Nanos) {
    let add_offset = |time: &mut Nanos| *time = *time + offset;
    match entry {
        Entry::Stage(stage) => shift_stage(stage, offset),
        Entry::Sent { due, at, .. } => [due, at].into_iter().for_each(add_offset),
        Entry::Request(exchange) => {
            let request = &mut exchange.request;
            [&mut request.due, &mut request.ended].into_iter().chain(&mut request.sent).for_each(add_offset);
            request.tool_calls.iter_mut().flat_map(|calls| &mut calls.first_whole).for_each(add_offset);
            exchange.chunks.iter_mut().map(|chunk| &mut chunk.at).for_each(add_offset);
        }
        Entry::Scrape(scrape) => add_offset(&mut scrape.at),
        Entry::Timing { .. } => {}
    }
}

fn shift_stage(stage: &mut StageRecord, offset: Nanos) {
    stage.started = stage.started + offset;
    stage.end = stage.end.map(|end| StageEnd { at: end.at + offset, ..end });
}
