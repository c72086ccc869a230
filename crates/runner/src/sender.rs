//! Sends one load at a time: a warm-up, or measured requests with a watch on the server. All of a run's loads share one
//! token budget.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use driver::{Control, StageConfig, StopMode, drive};
use record::{Entry, LoadSchedule, Nanos, StageEnd, Stop};
use session::Session;
use workload::StageSettings;

use crate::arm::Arm;
use crate::collector::{Collector, Tracking};
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::observer::Observer;
use crate::spec::{StageLength, Warmup};
use crate::tokenizer_queue::TokenizerQueue;

/// One stage of one arm, as its loads need it.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub run: &'a RunContext<'a>,
    pub arm: &'a Arm,
    pub stage: &'a StageConfig,
}

pub(crate) struct Sender {
    /// Input and output tokens so far.
    spent_tokens: AtomicU64,
    /// How many loads may run at once. Each gets an equal part of what is left of the budget.
    parallel_loads: u64,
    halted: OnceLock<Stop>,
}

impl Sender {
    pub fn new(parallel_loads: usize) -> Self {
        Self {
            spent_tokens: AtomicU64::new(0),
            parallel_loads: parallel_loads as u64,
            halted: OnceLock::new(),
        }
    }

    /// Why no further load may run.
    pub fn halted(&self) -> Option<Stop> {
        self.halted.get().copied()
    }

    /// Sends unmeasured requests that are like those of `settings`.
    pub fn warm_up(
        &self,
        to: Destination,
        settings: &StageSettings,
        length: StageLength,
        observer: &mut dyn Observer,
    ) -> Result<StageEnd> {
        let (requests, duration) = (length.requests, length.duration.map(Nanos::from));
        // A schedule sends nothing after its end.
        let duration =
            duration.into_iter().chain(settings.schedule.as_ref().map(LoadSchedule::duration)).min();
        let stage = &StageConfig { warmup: true, duration, not_before: Nanos::ZERO, ..to.stage.clone() };
        let settings =
            StageSettings { warmup: true, requests, duration, mid_sessions: 0, ..settings.clone() };
        let tracking = Tracking { record: None, block: None, observer };
        self.send(Destination { stage, ..to }, to.run.checked.workload.stream(settings), tracking)
    }

    /// Puts the contexts of the sessions that start in the middle into the server's cache.
    pub fn warm_contexts(&self, to: Destination, settings: &StageSettings) -> Result<StageEnd> {
        let stage =
            &StageConfig { warmup: true, duration: None, not_before: Nanos::ZERO, ..to.stage.clone() };
        let sessions = to.run.checked.workload.context_warmups(settings.clone());
        self.send(
            Destination { stage, ..to },
            sessions,
            Tracking { record: None, block: None, observer: &mut () },
        )
    }

    /// Sends `sessions`, and reads the server's own figures meanwhile.
    pub fn measure(
        &self,
        to: Destination,
        sessions: impl Iterator<Item = Session> + Send,
        tracking: Tracking,
    ) -> Result<StageEnd> {
        let recorder = Arc::clone(&to.run.recorder);
        let record_scrape: Arc<dyn Fn(Entry) + Send + Sync> =
            Arc::new(move |entry| drop(recorder.record(entry)));
        let watches = in_parallel(&*to.arm.server.watchers, |watcher| {
            watcher.begin(to.stage.index, &to.stage.model, Arc::clone(&record_scrape))
        });
        let end = self.send(to, sessions, tracking);
        in_parallel(watches, |watch| watch.finish());
        end
    }

    /// Drives one load to its end, within the token budget.
    fn send(
        &self,
        Destination { run, arm, stage }: Destination,
        sessions: impl Iterator<Item = Session> + Send,
        tracking: Tracking,
    ) -> Result<StageEnd> {
        let (checked, control) = (run.checked, Control::new(Arc::clone(&run.interrupted)));
        self.halted().into_iter().for_each(|reason| control.stop(StopMode::Drain, reason));
        let budget = checked.spec.gates.token_budget.map_or(u64::MAX, |total| checked.shard().share(total));
        let spent = || self.spent_tokens.load(Ordering::Relaxed);
        let (mut tokens_left, cut_by_budget) =
            (budget.saturating_sub(spent()) / self.parallel_loads, AtomicBool::new(false));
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
                tracking,
                tokenizer: TokenizerQueue::start(scope, |text| run.tokenizer.get()?.count(text))?,
                spent_tokens: &self.spent_tokens,
                budget,
                started: Nanos::ZERO,
                flushed: run.clock.now().into(),
            };
            let on_event = |event| collector.handle(event);
            let driven = match run.predictor {
                Some(predictor) => Ok(predictor.drive(stage, sessions, &control, on_event)),
                None => drive(stage, sessions, run.clock, &control, on_event),
            };
            let started = collector.finish();
            driven.map(|end| (started, end))
        });

        let (started, mut end) = driven.map_err(|error| Error::Client(error.to_string()))?;
        // The tokenizer's counts may have passed the budget only after the load had ended.
        let is_over_budget = spent() > budget;
        let ran_its_time = stage.duration.is_some_and(|duration| end.at - started >= duration);
        if run.recorder.flush().is_err() {
            end.stop = Stop::StorageFailed;
        } else if end.stop == Stop::Done && (is_over_budget || cut_by_budget.into_inner() && !ran_its_time) {
            end.stop = Stop::TokenBudget;
        }
        let why = match end.stop {
            Stop::TokenBudget => format!(" at its token budget, with {} of {budget} used", spent()),
            Stop::StorageFailed => ", as its records can no longer be saved".into(),
            _ => return Ok(end),
        };
        if self.halted.set(end.stop).is_ok() {
            run.recorder.note(format_args!("the run stops{why}"));
        }
        Ok(end)
    }
}

/// `None` if there is no warm-up.
pub(crate) fn warmup_length(warmup: Option<Warmup>) -> Option<StageLength> {
    match warmup? {
        Warmup::Requests(count) => {
            (count > 0).then_some(StageLength { requests: Some(count), duration: None })
        }
        Warmup::Duration(time) => {
            (!time.is_zero()).then_some(StageLength { requests: None, duration: Some(time) })
        }
    }
}

/// Does `work` on all items at once, so that replicas whose pages hang cost one wait and not one each.
pub(crate) fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}
