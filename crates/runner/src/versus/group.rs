//! The stages of all arms under one load.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use analysis::Analyzer;
use analysis::versus::{BlockPlan, BlockPlanner, BlockSettings, is_look};
use record::{StageEnd, StageRecord, Stop};
use workload::StageSettings;

use super::arms::Arms;
use super::block_stage::{BlockStage, LoadTotals};
use crate::error::{Error, Result};
use crate::sender::{in_parallel, warmup_length};
use crate::spec::StageLength;
use crate::stage::StageRunner;

pub(super) struct Group {
    /// Its position among the run's loads.
    pub load: usize,
    planner: BlockPlanner,
    /// One for each arm, once that has had its first turn.
    stages: Vec<Option<BlockStage>>,
    /// The current round's block. It is planned late, as the first arm's warm-up may be all that is known of the speed.
    block: Option<BlockPlan>,
    /// Only in a run that may stop early.
    analyzer: Option<Mutex<Analyzer>>,
    /// Why it ended before its plan did.
    stop: Option<Stop>,
    pub requests_sent: u64,
}

impl Group {
    pub fn new(load: usize, settings: BlockSettings, arms: &Arms, stages: &StageRunner) -> Self {
        let is_sequential = stages.info.versus.as_ref().is_some_and(|versus| versus.sequential);
        Self {
            load,
            planner: BlockPlanner::new(BlockSettings { arms: arms.remaining().count().max(1), ..settings }),
            stages: arms.runs.iter().map(|_| None).collect(),
            block: None,
            analyzer: is_sequential.then(|| Mutex::new(Analyzer::new(&stages.info, &arms.runs[0].scratch))),
            stop: None,
            requests_sent: 0,
        }
    }

    /// Ask only between rounds.
    pub fn is_over(&self) -> bool {
        self.stop.is_some() || self.planner.is_over()
    }

    /// Opens an arm's stage if this is its first turn, and sends its warm-up.
    pub fn warm_up(&mut self, position: usize, arms: &Arms, stages: &mut StageRunner) -> Result<()> {
        let (run, plan, Some(arm)) = (&arms.runs[position], &arms.plans[position], arms.ready(position))
        else {
            return Ok(());
        };
        let stage = match &mut self.stages[position] {
            Some(stage) => stage,
            empty => {
                let level = &plan.levels[self.load];
                let settings = StageSettings {
                    stage: (self.load * arms.runs.len()) as u32 + plan.text_set,
                    sent_before: self.load > 0 || plan.shares_cache,
                    ..arm.workload_settings(run, &stages.info, level)
                };
                let record = stages.open_stage(run, arm, level, &settings);
                stages.folder.write_info(&stages.info).map_err(Error::storage)?;
                empty.insert(BlockStage::new(run, record, settings))
            }
        };
        let pilot = self.planner.pilot().filter(|_| stage.end.is_none()).map(|(requests, seconds)| {
            StageLength { requests: Some(requests), duration: Duration::try_from_secs_f64(seconds).ok() }
        });
        let length = run.checked.spec.load.warmup.map_or(pilot, |warmup| warmup_length(Some(warmup)));
        let totals = stage.warm_up(run, arm, &stages.sender, length)?;
        self.planner.observe(totals.requests, totals.seconds(), totals.in_flight_s);
        Ok(())
    }

    /// Sends the current round's block to the arms at `positions`, all at once.
    pub fn send_block(&mut self, positions: &[usize], arms: &Arms, stages: &StageRunner) -> Result<()> {
        let (block, analyzer) =
            (&*self.block.get_or_insert_with(|| self.planner.next_block()), self.analyzer.as_ref());
        let chosen = self.stages.iter_mut().enumerate().filter(|(position, _)| positions.contains(position));
        let chosen =
            chosen.filter_map(|(at, stage)| Some((&arms.runs[at], arms.ready(at)?, stage.as_mut()?)));
        let sender = &stages.sender;
        let sent: Vec<Result<LoadTotals>> =
            in_parallel(chosen, |(run, arm, stage)| stage.send_block(run, arm, sender, block, analyzer));
        for totals in sent {
            let totals = totals?;
            self.planner.observe(totals.requests, totals.seconds(), totals.in_flight_s);
            self.requests_sent += totals.requests;
        }
        let mut stops = self.stages.iter().flatten().filter_map(|stage| Some(stage.end?.stop));
        self.stop = stops.find(|&stop| stop != Stop::Done);
        Ok(())
    }

    /// Ends a round, and the whole load if its verdict is clear.
    pub fn end_round(&mut self) {
        self.block = None;
        if !self.is_over()
            && is_look(self.planner.rounds_planned())
            && let Some(analyzer) = &mut self.analyzer
        {
            let indices: Vec<_> = self.stages.iter().flatten().map(|stage| stage.record.plan.index).collect();
            let is_decided =
                analyzer.get_mut().unwrap_or_else(PoisonError::into_inner).is_versus_decided(&indices);
            self.stop = is_decided.then_some(Stop::Decided);
        }
    }

    /// Saves the end of each arm's stage. An arm that failed gets a stage that says why.
    pub fn close(self, arms: &Arms, stages: &mut StageRunner) {
        let was_cut_short = self.block.is_some() || !self.planner.is_over();
        for (position, (stage, run)) in self.stages.into_iter().zip(arms.runs).enumerate() {
            let Some(BlockStage { record, end, .. }) = stage else {
                arms.add_failed_stage(position, self.load, stages);
                continue;
            };
            let of_run = run.is_interrupted().then_some(Stop::Interrupted).or(stages.sender.halted());
            let stop = self.stop.or(of_run.filter(|_| was_cut_short)).unwrap_or(Stop::Done);
            let end = end.unwrap_or(StageEnd { at: run.now(), stop, client: Default::default() });
            let error = arms.error(position).map(ToString::to_string);
            stages.close_stage(run, StageRecord { end: Some(StageEnd { stop, ..end }), error, ..record });
        }
    }
}
