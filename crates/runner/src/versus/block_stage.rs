//! One arm's stage under one load, which is sent a block at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;
use std::sync::{Mutex, PoisonError};

use analysis::Analyzer;
use analysis::versus::BlockPlan;
use driver::StreamPlan;
use record::{Entry, Load, Nanos, Outcome, StageEnd, StageRecord};
use session::Session;
use workload::StageSettings;

use crate::arm::Arm;
use crate::collector::Tracking;
use crate::context::RunContext;
use crate::error::Result;
use crate::observer::Observer;
use crate::sender::{Destination, Sender};
use crate::spec::StageLength;
use crate::stage::stage_config;

pub(super) struct BlockStage {
    /// Its `end` stays empty until the last block, as a reader takes that for the end of the stage's entries.
    pub record: StageRecord,
    /// The end of the latest block, with the client's health in the worst one.
    pub end: Option<StageEnd>,
    settings: StageSettings,
    sessions: Peekable<Box<dyn Iterator<Item = Session> + Send>>,
    /// How far apart the streams ended the latest block. They start the next as far apart, so that it has no opening
    /// burst that a plain run would lack.
    stream_delays: Vec<Nanos>,
}

/// What one load showed of the arm's speed.
#[derive(Default)]
pub(super) struct LoadTotals<'a> {
    pub requests: u64,
    pub in_flight_s: f64,
    span: Option<(Nanos, Nanos)>,
    /// When the latest sessions ended, one for each stream.
    session_ends: BinaryHeap<Reverse<Nanos>>,
    streams: usize,
    analyzer: Option<&'a Mutex<Analyzer>>,
}

impl LoadTotals<'_> {
    pub fn seconds(&self) -> f64 {
        self.span.map_or(0.0, |(from, to)| (to - from).secs())
    }
}

impl Observer for LoadTotals<'_> {
    fn observe(&mut self, entry: &Entry) {
        if let Some(analyzer) = self.analyzer {
            analyzer.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
        }
        let Entry::Request(exchange) = entry else { return };
        let request = &exchange.request;
        self.requests += 1;
        self.in_flight_s += (request.ended - request.due).secs();
        let (from, to) = self.span.unwrap_or((request.due, request.ended));
        self.span = Some((from.min(request.due), to.max(request.ended)));
        if request.outcome == Outcome::Ok && request.plan.turn + 1 >= request.plan.turns {
            self.session_ends.push(Reverse(request.ended));
            if self.session_ends.len() > self.streams {
                self.session_ends.pop();
            }
        }
    }
}

impl BlockStage {
    pub fn new(run: &RunContext, record: StageRecord, settings: StageSettings) -> Self {
        run.recorder.record(Entry::Stage(record.clone()));
        let sessions: Box<dyn Iterator<Item = Session> + Send> =
            Box::new(run.checked.workload.stream(settings.clone()));
        Self { record, end: None, settings, sessions: sessions.peekable(), stream_delays: Vec::new() }
    }

    /// Sends a warm-up of `length`, and before the first block also the contexts of sessions that start in the middle.
    pub fn warm_up(
        &mut self,
        run: &RunContext,
        arm: &Arm,
        sender: &Sender,
        length: Option<StageLength>,
    ) -> Result<LoadTotals<'static>> {
        let (stage, mut totals) = (&stage_config(run, arm, &self.record.plan), LoadTotals::default());
        if let Some(length) = length {
            sender.warm_up(Destination { run, arm, stage }, &self.settings, length, &mut totals)?;
        }
        if self.settings.mid_sessions > 0 && self.end.is_none() {
            sender.warm_contexts(Destination { run, arm, stage }, &self.settings)?;
        }
        Ok(totals)
    }

    /// `analyzer` also gets the block's entries.
    pub fn send_block<'a>(
        &mut self,
        run: &RunContext,
        arm: &Arm,
        sender: &Sender,
        block: &BlockPlan,
        analyzer: Option<&'a Mutex<Analyzer>>,
    ) -> Result<LoadTotals<'a>> {
        // A block that was cut off has left some of its sessions behind.
        while self.sessions.next_if(|session| session.first_index < block.requests.start).is_some() {}
        let first_due = self.sessions.peek().and_then(|session| session.due).unwrap_or_default();
        let sessions =
            std::iter::from_fn(|| self.sessions.next_if(|session| session.first_index < block.requests.end))
                .map(|session| Session { due: session.due.map(|due| due - first_due), ..session });

        let mut stage = stage_config(run, arm, &self.record.plan);
        stage.duration = block.max_seconds.map(Nanos::from_secs_f64);
        if !self.stream_delays.is_empty() {
            stage.streams = StreamPlan::Delayed(std::mem::take(&mut self.stream_delays));
        }
        let streams =
            if let Load::Concurrency(streams) = self.record.plan.load { streams as usize } else { 0 };
        let mut totals = LoadTotals { streams, analyzer, ..LoadTotals::default() };
        let record = self.end.is_none().then_some(&mut self.record);
        let tracking = Tracking { record, block: Some(block.number), observer: &mut totals };
        let mut end = sender.measure(Destination { run, arm, stage: &stage }, sessions, tracking)?;

        end.client.busy =
            self.end.map_or(end.client.busy, |earlier| earlier.client.busy.max(end.client.busy));
        self.end = Some(end);
        let ends = std::mem::take(&mut totals.session_ends).into_sorted_vec();
        if let Some(&Reverse(first)) = ends.last() {
            self.stream_delays = ends.iter().rev().map(|&Reverse(end)| end - first).collect();
        }
        Ok(totals)
    }
}
