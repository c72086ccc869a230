//! Runs engines as `versus` and `run` would, and analyses their records.

use record::{ArmInfo, Entry, Exchange, Load, RunInfo, StageEnd, StageRecord, Stop, VersusInfo};
use tokometer_analysis::summary::{ArmComparison, Change};
use tokometer_analysis::versus::{BlockPlanner, BlockSettings, arm_order, is_look};
use tokometer_analysis::{Analysis, Analyzer, Scratch, Summary};

use super::engine::{Engine, Job, Machine, jobs};
use crate::support::TestRun;

pub const EIGHT_STREAMS: Load = Load::Concurrency(8);

#[derive(Clone)]
pub struct Experiment {
    /// They are named `a`, `b` and so on.
    pub arms: Vec<Engine>,
    pub loads: Vec<Load>,
    /// For each arm and load.
    pub requests: u64,
    pub drift: f64,
    pub info: RunInfo,
    /// Changes a record, given its arm's position.
    pub spoil: fn(usize, &mut Exchange),
}

impl Experiment {
    /// One arm for each slowness, on a machine that drifts by 30%.
    pub fn of(slownesses: &[f64], requests: u64) -> Self {
        let arm = |name: char| ArmInfo { name: name.into(), prompt_set: Some(0), ..ArmInfo::default() };
        let arms = ('a'..).take(slownesses.len()).map(arm).collect();
        let versus = VersusInfo { arms, thresholds: "3%".into(), ..VersusInfo::default() };
        Self {
            arms: slownesses.iter().map(|&slowness| Engine { slowness, ..Engine::USUAL }).collect(),
            loads: vec![EIGHT_STREAMS],
            requests,
            drift: 0.3,
            info: RunInfo { versus: Some(versus), ..RunInfo::default() },
            spoil: |_, _| {},
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn plan(&mut self) -> &mut VersusInfo {
        self.info.versus.as_mut().unwrap()
    }

    pub fn versus(&self, seed: u64) -> Summary {
        let mut info = self.clone().with(|it| it.plan().loads = self.loads.len() as u32).info;
        let (mut machine, mut analyzer) =
            (Machine::new(seed, self.drift), Analyzer::new(&info, &Scratch::default()));
        for &load in &self.loads {
            let template = TestRun::of(load, []).info.stages.remove(0);
            let first = info.stages.len();
            for name in ('a'..).take(self.arms.len()) {
                let mut record = StageRecord { end: None, ..template.clone() };
                (record.plan.index, record.plan.arm) = (info.stages.len() as u32, Some(name.into()));
                analyzer.push(&Entry::Stage(record.clone()));
                info.stages.push(record);
            }
            let stop = self.run_blocks(seed, load, first as u32, &mut machine, &mut analyzer);
            info.stages[first..]
                .iter_mut()
                .for_each(|it| it.end = template.end.map(|end| StageEnd { stop, ..end }));
        }
        analyzer.finish(&info).summary
    }

    fn run_blocks(
        &self,
        seed: u64,
        load: Load,
        first_stage: u32,
        machine: &mut Machine,
        analyzer: &mut Analyzer,
    ) -> Stop {
        let (arms, all): (_, Vec<Job>) = (self.arms.len(), jobs(seed).take(self.requests as usize).collect());
        let streams = if let Load::Concurrency(streams) = load { Some(streams) } else { None };
        let requests = Some(self.requests);
        let settings =
            BlockSettings { arms, streams, steps_per_session: 1.0, requests, seconds: None, rounds: None };
        let (mut planner, mut delays_ms) = (BlockPlanner::new(settings), vec![Vec::new(); arms]);
        while !planner.is_over() {
            let block = planner.next_block();
            let jobs = &all[block.requests.start as usize..block.requests.end.min(self.requests) as usize];
            for arm in arm_order(arms, block.number) {
                let started = machine.now_ms;
                let ended = self.arms[arm].serve(machine, load, jobs, &delays_ms[arm]);
                let in_flight_s = ended.iter().map(|it| (it.request.ended - it.request.due).secs()).sum();
                planner.observe(ended.len() as u64, (machine.now_ms - started) / 1e3, in_flight_s);
                let last = &ended[ended.len().saturating_sub(streams.unwrap_or(0) as usize)..];
                delays_ms[arm] =
                    last.iter().map(|it| (it.request.ended - last[0].request.ended).ms()).collect();
                for mut exchange in ended {
                    let plan = &mut exchange.request.plan;
                    (plan.stage, plan.block) = (first_stage + arm as u32, Some(block.number));
                    (self.spoil)(arm, &mut exchange);
                    analyzer.push(&Entry::Request(exchange));
                }
            }
            let may_stop = self.info.versus.as_ref().unwrap().sequential && is_look(planner.rounds_planned());
            let stages = Vec::from_iter((first_stage..).take(arms));
            if may_stop && !planner.is_over() && analyzer.is_versus_decided(&stages) {
                return Stop::Decided;
            }
        }
        Stop::Done
    }

    /// A plain run of each arm at the first load, one after the other, with the same seed.
    pub fn plain_runs(&self, seed: u64) -> Vec<Analysis> {
        let (mut machine, load) = (Machine::new(seed, self.drift), self.loads[0]);
        let jobs: Vec<_> = jobs(seed).take(self.requests as usize).collect();
        self.arms
            .iter()
            .map(|arm| TestRun::of(load, arm.serve(&mut machine, load, &jobs, &[])).analyse())
            .collect()
    }
}

pub fn second_arm(summary: &Summary) -> &ArmComparison {
    &summary.versus.as_ref().unwrap().arms[0]
}

pub fn change<'a>(arm: &'a ArmComparison, figure: &str) -> &'a Change {
    arm.changes.iter().find(|change| change.figure == figure).unwrap()
}
