//! Keeps the list of a run's stages, and runs those that a strategy chooses, one after another.

use std::sync::Arc;

use driver::{Pace, StageConfig, StreamPlan};
use record::{Api, Entry, Load, Nanos, RunInfo, StagePlan, StageRecord};
use store::RunFolder;
use workload::StageSettings;

use crate::arm::Arm;
use crate::collector::Tracking;
use crate::context::RunContext;
use crate::control::{self, Profilers};
use crate::error::{Error, Result};
use crate::level::Level;
use crate::sender::{Destination, Sender, warmup_length};
use crate::sink::Status;
use crate::strategy::Strategy;

/// Connections are opened this long before the agreed start of a sharded run.
const CONNECT_AHEAD: Nanos = Nanos::from_millis(1000);

/// The state that carries over from one stage to the next.
pub(crate) struct StageRunner<'a> {
    pub folder: &'a RunFolder,
    /// The run so far, with keys hidden.
    pub info: RunInfo,
    pub sender: Sender,
}

impl StageRunner<'_> {
    /// No further stage will run: the user interrupted, the token budget is spent, or the disk is full.
    pub fn is_over(&self, run: &RunContext) -> bool {
        self.sender.halted().is_some() || run.is_interrupted()
    }

    /// Runs the stages that `strategy` chooses for `arm`.
    pub fn run_strategy(&mut self, run: &RunContext, arm: &Arm, strategy: &mut dyn Strategy) -> Result<()> {
        while !self.is_over(run)
            && let Some(level) = strategy.next(run, &self.info)
        {
            run.sleep_until(run.now() + level.pause);
            if self.is_over(run) {
                break;
            }
            match control::reset_cache(run, arm.server.target.engine) {
                Ok(()) => self.run_stage(run, arm, &level, strategy)?,
                Err(error) if self.info.stages.is_empty() => return Err(error),
                // The earlier stages are worth their report.
                Err(error) => {
                    self.add_failed_stage(
                        run,
                        &arm.stage.model,
                        arm.stage.encoder.api,
                        &level,
                        error.to_string(),
                    );
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds a stage that could not run at all, so that its model still has a row in the results.
    pub fn add_failed_stage(
        &mut self,
        run: &RunContext,
        model: &str,
        api: Api,
        level: &Level,
        error: String,
    ) {
        let streamed = !run.checked.spec.arms.request.no_stream;
        let record = self.add_stage(run, model, api, streamed, level);
        // A journal cannot be read without `run.json`. If the disk refuses it, the final write says so.
        self.folder.write_info(&self.info).ok();
        self.close_stage(run, StageRecord { error: Some(error), ..record });
    }

    /// Adds the stage that `settings` describe.
    pub fn open_stage(
        &mut self,
        run: &RunContext,
        arm: &Arm,
        level: &Level,
        settings: &StageSettings,
    ) -> StageRecord {
        let level = Level { lengths: run.checked.workload.lengths(settings), ..level.clone() };
        self.add_stage(run, &arm.stage.model, arm.stage.encoder.api, arm.stage.encoder.options.stream, &level)
    }

    /// Saves a stage's last record, and returns it as it was saved.
    pub fn close_stage(&mut self, run: &RunContext, mut record: StageRecord) -> Arc<Entry> {
        run.checked.redactor.redact_stage(&mut record);
        let entry = run.recorder.record(Entry::Stage(record.clone()));
        // A long pause may follow. A write that fails is tried again, and reported, by the next stage.
        run.recorder.flush().ok();
        let index = record.plan.index as usize;
        self.info.stages[index] = record;
        entry
    }

    fn add_stage(
        &mut self,
        run: &RunContext,
        model: &str,
        api: Api,
        streamed: bool,
        level: &Level,
    ) -> StageRecord {
        let plan = StagePlan {
            index: self.info.stages.len() as u32,
            model: model.to_owned(),
            api,
            streamed,
            load: level.load,
            max_in_flight: level.max_in_flight,
            requests: level.requests,
            duration: level.duration,
            input_tokens: level.lengths.input_tokens.as_ref().map(ToString::to_string),
            output_tokens: level.lengths.output_tokens.as_ref().map(ToString::to_string),
            repeat: level.repeat,
            arm: run.checked.arm_name.clone(),
            schedule: level.schedule.clone(),
            ramp_up: run.checked.spec.load.ramp_up.map(Nanos::from).filter(|_| level.load.is_closed_loop()),
            prefix_tokens: level.lengths.prefix_tokens,
            batch_size: level.lengths.batch_size,
            profiled: run.checked.spec.arms.control.profiled_stage == Some(self.info.stages.len() as u32),
        };
        let mut record = StageRecord { plan, started: run.now(), end: None, error: None };
        run.checked.redactor.redact_stage(&mut record);
        self.info.stages.push(record.clone());
        record
    }

    fn run_stage(
        &mut self,
        run: &RunContext,
        arm: &Arm,
        level: &Level,
        strategy: &mut dyn Strategy,
    ) -> Result<()> {
        let (checked, settings) = (run.checked, arm.workload_settings(run, &self.info, level));
        let mut record = self.open_stage(run, arm, level, &settings);
        // Only a new model adds something to `run.json` that the journal does not hold.
        if self.info.stages.iter().filter(|stage| stage.plan.model == record.plan.model).count() == 1 {
            self.folder.write_info(&self.info).map_err(Error::storage)?;
        }
        let stage = &StageConfig {
            duration: level.duration,
            not_before: self.info.start_at.map_or(Nanos::ZERO, |start| start + level.offset),
            ..stage_config(run, arm, &record.plan)
        };
        if checked.workload.rows().is_some()
            && level.duration.is_none()
            && let Some(totals) = checked.workload.totals(&settings)
        {
            let requests = settings.shard.share(totals.requests);
            run.recorder.status(Status::ExpectRequests { stage: stage.index, requests });
        }

        let to = Destination { run, arm, stage };
        if let Some(length) = warmup_length(checked.spec.load.warmup).filter(|_| level.trial == 0) {
            run.recorder.record(Entry::Stage(record.clone()));
            self.sender.warm_up(to, &settings, length, &mut ())?;
        }
        if settings.mid_sessions > 0 {
            run.recorder.record(Entry::Stage(record.clone()));
            self.sender.warm_contexts(to, &settings)?;
        }
        if !self.is_over(run) {
            run.sleep_until(stage.not_before - CONNECT_AHEAD);
        }
        let _profilers =
            match record.plan.profiled.then(|| Profilers::start(run, arm.server.target.engine)).transpose() {
                Ok(profilers) => profilers,
                // Nothing has been measured, so this is an error of the whole run.
                Err(error) if stage.index == 0 => {
                    self.info.stages.clear();
                    return Err(error);
                }
                Err(error) => {
                    run.recorder.note(format_args!("{error}. The stage runs without it"));
                    record.plan.profiled = false;
                    None
                }
            };
        run.recorder.record(Entry::Stage(record.clone()));
        let tracking = Tracking { record: Some(&mut record), block: None, observer: strategy };
        let end = self.sender.measure(to, checked.workload.stream(settings), tracking);
        record.end = end.as_ref().ok().copied();
        strategy.observe(&self.close_stage(run, record));
        end.map(drop)
    }
}

/// What the driver needs to send the load of `plan` to `arm`, without an end.
pub(crate) fn stage_config(run: &RunContext, arm: &Arm, plan: &StagePlan) -> StageConfig {
    let pace = match plan.load {
        Load::Concurrency(streams) => Pace::Closed { streams: run.checked.share(streams) },
        _ => Pace::Open { max_in_flight: plan.max_in_flight.map(|limit| run.checked.share(limit)) },
    };
    let streams = match (pace, &plan.schedule, plan.ramp_up) {
        (Pace::Closed { .. }, Some(schedule), _) => {
            StreamPlan::Scheduled(schedule.clone(), run.checked.shard())
        }
        (Pace::Closed { streams }, None, Some(ramp_up)) => {
            let delay = |stream| Nanos::from_secs_f64(ramp_up.secs() * stream as f64 / streams as f64);
            StreamPlan::Delayed((0..streams).map(delay).collect())
        }
        _ => StreamPlan::Together,
    };
    StageConfig { index: plan.index, pace, streams, ..arm.stage.clone() }
}
