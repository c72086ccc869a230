//! Runs stages one after another: each one's warm-up, its load, and the watch on the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use driver::{Control, Pace, StageConfig, StopMode, drive};
use record::{Api, Entry, Load, Nanos, RunInfo, StageEnd, StagePlan, StageRecord, Stop};
use session::Session;
use store::RunFolder;
use workload::StageSettings;

use crate::arm::Arm;
use crate::collector::{Collector, Measured};
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::level::Level;
use crate::sink::Status;
use crate::spec::Warmup;
use crate::strategy::Strategy;
use crate::tokenizer_queue::TokenizerQueue;

/// Connections are opened this long before the agreed start of a sharded run.
const CONNECT_AHEAD: Nanos = Nanos::from_millis(1000);

/// The state that carries over from one stage to the next.
pub(crate) struct StageRunner<'a> {
    run: &'a RunContext<'a>,
    folder: &'a RunFolder,
    /// The run so far, with keys hidden.
    pub info: RunInfo,
    /// Input and output tokens so far, for the budget.
    spent_tokens: u64,
    /// Why no further stage may run.
    pub halted: Option<Stop>,
}

impl<'a> StageRunner<'a> {
    pub fn new(run: &'a RunContext<'a>, folder: &'a RunFolder, info: RunInfo) -> Self {
        Self { run, folder, info, spent_tokens: 0, halted: None }
    }

    /// No further stage will run: the user interrupted, the token budget is spent, or the disk is full.
    pub fn is_over(&self) -> bool {
        self.halted.is_some() || self.run.is_interrupted()
    }

    /// Runs the stages that `strategy` chooses for `arm`.
    pub fn run_strategy(&mut self, arm: &Arm, strategy: &mut dyn Strategy) -> Result<()> {
        while !self.is_over()
            && let Some(level) = strategy.next(self.run, &self.info)
        {
            self.run.sleep_until(self.run.now() + level.pause);
            if !self.is_over() {
                self.run_stage(arm, &level, strategy)?;
            }
        }
        Ok(())
    }

    /// Adds a stage that could not run at all, so that its model still has a row in the results.
    pub fn add_failed_stage(&mut self, model: &str, api: Api, level: &Level, error: String) {
        let streamed = !self.run.checked.spec.arms.request.no_stream;
        let record = self.add_stage(model, api, streamed, level, Some(error));
        // A journal cannot be read without `run.json`. If the disk refuses it, the final write says so.
        self.folder.write_info(&self.info).ok();
        self.run.recorder.record(Entry::Stage(record));
        self.run.recorder.flush().ok();
    }

    fn add_stage(
        &mut self,
        model: &str,
        api: Api,
        streamed: bool,
        level: &Level,
        error: Option<String>,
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
        };
        let mut record = StageRecord { plan, started: self.run.now(), end: None, error };
        self.run.checked.redactor.redact_stage(&mut record);
        self.info.stages.push(record.clone());
        record
    }

    fn run_stage(&mut self, arm: &Arm, level: &Level, strategy: &mut dyn Strategy) -> Result<()> {
        let (run, checked) = (self.run, self.run.checked);
        let (settings, encoder) = (arm.workload_settings(run, &self.info, level), &arm.stage.encoder);
        let with_lengths = Level { lengths: checked.workload.lengths(&settings), ..level.clone() };
        let mut record =
            self.add_stage(&arm.stage.model, encoder.api, encoder.options.stream, &with_lengths, None);
        // Only a new model adds something to `run.json` that the journal does not hold.
        if !settings.sent_before {
            self.folder.write_info(&self.info).map_err(Error::storage)?;
        }
        let stage = StageConfig {
            index: record.plan.index,
            pace: match level.load {
                Load::Concurrency(streams) => Pace::Closed { streams: checked.share(streams) },
                _ => Pace::Open { max_in_flight: level.max_in_flight.map(|limit| checked.share(limit)) },
            },
            duration: level.duration,
            not_before: self.info.start_at.map_or(Nanos::ZERO, |start| start + level.offset),
            ..arm.stage.clone()
        };
        if checked.workload.rows().is_some()
            && level.duration.is_none()
            && let Some(totals) = checked.workload.totals(&settings)
        {
            let requests = settings.shard.share(totals.requests);
            run.recorder.status(Status::ExpectRequests { stage: stage.index, requests });
        }

        if let Some((requests, duration)) =
            warmup_length(checked.spec.load.warmup).filter(|_| level.trial == 0)
        {
            run.recorder.record(Entry::Stage(record.clone()));
            let stage = StageConfig { warmup: true, duration, not_before: Nanos::ZERO, ..stage.clone() };
            let settings =
                StageSettings { warmup: true, requests, duration, mid_sessions: 0, ..settings.clone() };
            self.send_load(arm, &stage, checked.workload.stream(settings), None)?;
        }
        if settings.mid_sessions > 0 {
            run.recorder.record(Entry::Stage(record.clone()));
            let stage =
                StageConfig { warmup: true, duration: None, not_before: Nanos::ZERO, ..stage.clone() };
            self.send_load(arm, &stage, checked.workload.context_warmups(settings.clone()), None)?;
        }
        if !self.is_over() {
            run.sleep_until(stage.not_before - CONNECT_AHEAD);
        }
        run.recorder.record(Entry::Stage(record.clone()));
        let recorder = Arc::clone(&run.recorder);
        let record_scrape: Arc<dyn Fn(Entry) + Send + Sync> =
            Arc::new(move |entry| drop(recorder.record(entry)));
        let watches = in_parallel(&*arm.server.watchers, |watcher| {
            watcher.begin(stage.index, &arm.stage.model, Arc::clone(&record_scrape))
        });
        let sessions = checked.workload.stream(settings);
        let end = self.send_load(arm, &stage, sessions, Some(Measured { record: &mut record, strategy }));
        in_parallel(watches, |watch| watch.finish());

        record.end = end.as_ref().ok().copied();
        strategy.observe(&run.recorder.record(Entry::Stage(record.clone())));
        // A long pause may follow. A write that fails is tried again, and reported, by the next stage.
        run.recorder.flush().ok();
        self.info.stages[stage.index as usize] = record;
        end.map(drop)
    }

    /// Drives one load to its end, within the token budget.
    fn send_load(
        &mut self,
        arm: &Arm,
        stage: &StageConfig,
        sessions: impl Iterator<Item = Session> + Send,
        measured: Option<Measured<'_>>,
    ) -> Result<StageEnd> {
        let (run, checked) = (self.run, self.run.checked);
        let control = Control::new(Arc::clone(&run.interrupted));
        self.halted.into_iter().for_each(|reason| control.stop(StopMode::Drain, reason));
        let budget = checked.spec.gates.token_budget.map_or(u64::MAX, |total| checked.shard().share(total));
        let (mut tokens_left, cut_by_budget) =
            (budget.saturating_sub(self.spent_tokens), AtomicBool::new(false));
        let choices = checked.limits.choices;
        let sessions = sessions.take_while(|session| {
            let rest = tokens_left.checked_sub(arm.max_tokens(session, choices));
            cut_by_budget.store(rest.is_none(), Ordering::Relaxed);
            rest.map(|rest| tokens_left = rest).is_some()
        });

        let driven = std::thread::scope(|scope| {
            let mut collector = Collector {
                run,
                arm,
                control: &control,
                measured,
                tokenizer: TokenizerQueue::start(scope, |text| run.tokenizer.get()?.count(text))?,
                spent_tokens: &mut self.spent_tokens,
                budget,
                started: Nanos::ZERO,
                flushed: run.now(),
            };
            let driven = drive(stage, sessions, run.clock, &control, |event| collector.handle(event));
            let started = collector.finish();
            driven.map(|end| (started, end))
        });

        let (started, mut end) = driven.map_err(|error| Error::Client(error.to_string()))?;
        // The tokenizer's counts may have passed the budget only after the load had ended.
        let is_over_budget = self.spent_tokens > budget;
        let ran_its_time = stage.duration.is_some_and(|duration| end.at - started >= duration);
        if run.recorder.flush().is_err() {
            end.stop = Stop::StorageFailed;
        } else if end.stop == Stop::Done && (is_over_budget || cut_by_budget.into_inner() && !ran_its_time) {
            end.stop = Stop::TokenBudget;
        }
        self.halt_if_needed(end.stop, budget);
        Ok(end)
    }

    fn halt_if_needed(&mut self, stop: Stop, budget: u64) {
        let why = match stop {
            _ if self.halted.is_some() => return,
            Stop::TokenBudget => format!(" at its token budget, with {} of {budget} used", self.spent_tokens),
            Stop::StorageFailed => ", as its records can no longer be saved".into(),
            _ => return,
        };
        self.halted = Some(stop);
        self.run.recorder.note(format_args!("the run stops{why}"));
    }
}

/// The warm-up's number of requests and its duration; `None` if there is no warm-up.
fn warmup_length(warmup: Option<Warmup>) -> Option<(Option<u64>, Option<Nanos>)> {
    match warmup? {
        Warmup::Requests(count) => (count > 0).then_some((Some(count), None)),
        Warmup::Duration(duration) => (!duration.is_zero()).then(|| (None, Some(duration.into()))),
    }
}

/// Does `work` on all items at once, so that replicas whose pages hang cost one wait and not one each.
fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}
