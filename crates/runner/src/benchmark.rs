//! The entry point for a front end.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use net::Clock;
use store::RunFolder;

use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::disk::DiskNeed;
use crate::error::{Error, Result, require};
use crate::estimate::Estimate;
use crate::models::{measure_each_model, predict};
use crate::prediction::{self, Predictor};
use crate::recorder::Recorder;
use crate::redactor::Redactor;
use crate::run::{Invocation, Outcome, describe, run};
use crate::sender::Sender;
use crate::sink::{Sink, SinkQueue, Status, sink_queue};
use crate::spec::{
    CapacitySpec, ControlSpec, RunSpec, ServerSpec, StageLength, StrategySpec, TwinSpec, VersusSpec,
};
use crate::strategy::LoadPlan;
use crate::tokenizer::LazyTokenizer;
use crate::versus::{self, VersusPlan};

/// A twin's time costs nothing, so its search ends by its precision alone.
const PREDICTION_BUDGET: Duration = Duration::from_secs(24 * 3600);

/// A specification that has passed every check that needs no server.
pub struct Benchmark {
    /// One for each arm of a `versus` run, and otherwise one in all. They share their folder and their redactor.
    checked: Vec<CheckedSpec>,
    plans: Vec<LoadPlan>,
    versus: Option<VersusPlan>,
    predictor: Option<Predictor>,
    /// Empty until they are loaded.
    tokenizers: Vec<LazyTokenizer>,
    /// How the front end would ask for this run again.
    pub invocation: Invocation,
}

impl Benchmark {
    /// Checks `spec`, and every row of its workload files. It uses the network only to fetch a dataset.
    pub fn new(spec: RunSpec) -> Result<Self> {
        Self::of_checked(CheckedSpec::new(spec, &[])?, None)
    }

    fn of_checked(mut checked: CheckedSpec, predictor: Option<Predictor>) -> Result<Self> {
        let (plans, checked) = (vec![LoadPlan::new(&mut checked)?], vec![checked]);
        Ok(Self {
            checked,
            plans,
            versus: None,
            predictor,
            tokenizers: Vec::new(),
            invocation: Invocation::default(),
        })
    }

    /// The same for a run on a twin. Where nothing says what the load is, it searches for `capacity` if there are
    /// targets, and sweeps if there are none.
    pub fn predict(mut spec: RunSpec, twin: TwinSpec, capacity: CapacitySpec) -> Result<Self> {
        // Requests are prepared as ever, so they need an address. Nothing connects to it.
        spec.arms.server =
            ServerSpec { urls: vec!["127.0.0.1:1".into()], is_one_of_several: true, ..ServerSpec::default() };
        let mut checked = CheckedSpec::new(spec, &[])?;
        prediction::check(&checked, &twin)?;
        let (has_targets, strategy) = (checked.targets().is_some(), &mut checked.spec.load.strategy);
        if *strategy == StrategySpec::default() && !checked.workload.has_times() {
            *strategy = if has_targets {
                StrategySpec::Capacity(capacity)
            } else {
                StrategySpec::Sweep(StageLength::default())
            };
        }
        if let StrategySpec::Capacity(search) = strategy {
            search.budget.get_or_insert(PREDICTION_BUDGET);
        }
        Self::of_checked(checked, Some(Predictor::new(twin)))
    }

    /// The same for a comparison of several arms.
    pub fn versus(spec: VersusSpec) -> Result<Self> {
        require!(
            spec.arms.iter().all(|arm| arm.run.arms.control == ControlSpec::default()),
            "--reset-cache and --engine-profiler are for `run` and `capacity`, as the arms of `versus` have no \
             stage to themselves"
        );
        let (checked, versus) = VersusPlan::new(spec)?;
        let plans = versus.arms.iter().map(|arm| LoadPlan::Fixed(arm.levels.clone())).collect();
        Ok(Self {
            checked,
            plans,
            versus: Some(versus),
            predictor: None,
            tokenizers: Vec::new(),
            invocation: Invocation::default(),
        })
    }

    /// What the user should know of how the specification and its files were read.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let mut seen = HashSet::new();
        let notices = self.checked.iter().flat_map(|checked| &checked.notices);
        notices.filter(move |notice| seen.insert(*notice)).map(|notice| self.redactor().redacted(notice))
    }

    /// Hides the specification's keys, for text that the front end makes itself.
    pub fn redactor(&self) -> &Redactor {
        &self.checked[0].redactor
    }

    /// What it looks for, in words, if its stages are chosen by a search.
    pub fn search_description(&self) -> Option<String> {
        self.plans[0].search_description(&self.checked[0])
    }

    /// What it would send and cost, worked out without the server. A `versus` run has one for each arm.
    pub fn estimates(&self) -> Vec<Estimate> {
        self.checked.iter().zip(&self.plans).map(|(checked, plan)| Estimate::new(checked, plan)).collect()
    }

    /// A warning if its records may not fit on their disk.
    pub fn disk_warning(&self) -> Option<String> {
        let needs = self.checked.iter().zip(&self.plans).map(|(checked, plan)| DiskNeed::new(checked, plan));
        Some(self.redactor().redacted(needs.reduce(DiskNeed::plus)?.warning(&self.checked[0])?))
    }

    /// Loads the tokenizer now, rather than at the start of [`run`](Self::run). A download cannot be interrupted, so a
    /// front end may want this done before it takes over Ctrl-C.
    pub fn load_tokenizer(&mut self) -> Result<()> {
        if self.tokenizers.is_empty() {
            self.tokenizers = self.checked.iter().map(LazyTokenizer::load).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// Sends the load and saves the results. Setting `interrupted` ends the run, and saves what it has.
    ///
    /// Each of `sinks` has had its last status by the time that this returns.
    pub fn run(mut self, interrupted: Arc<AtomicBool>, sinks: &mut [&mut dyn Sink]) -> Result<Outcome> {
        self.load_tokenizer()?;
        let Self { checked, plans, versus, predictor, tokenizers, invocation } = self;
        let (redactor, folder) =
            (&checked[0].redactor, RunFolder::create(&checked[0].folder).map_err(Error::input)?);
        let (queues, inboxes): (Vec<_>, Vec<_>) = sinks.iter().map(|_| sink_queue()).unzip();
        let queues: Arc<[SinkQueue]> = queues.into();

        let result = thread::scope(|scope| {
            let _finish = FinishSinks(&queues);
            for (sink, inbox) in sinks.iter_mut().zip(inboxes) {
                let spawned = thread::Builder::new()
                    .name("sink".into())
                    .spawn_scoped(scope, || inbox.deliver_to(*sink));
                spawned.map_err(|error| Error::Client(error.to_string()))?;
            }
            let recorder = Arc::new(Recorder::new(redactor.clone(), folder.journal(), Arc::clone(&queues)));
            let (clock, scratch) = (Clock::start(), store::scratch(folder.local()));
            let context = |(checked, tokenizer)| RunContext {
                checked,
                tokenizer,
                clock,
                interrupted: Arc::clone(&interrupted),
                recorder: Arc::clone(&recorder),
                scratch: scratch.clone(),
                predictor: predictor.as_ref(),
            };
            let contexts: Vec<_> = checked.iter().zip(&tokenizers).map(context).collect();
            let (first, plan) = (&contexts[0], &plans[0]);
            let sender = Sender::new(versus.as_ref().map_or(1, VersusPlan::parallel_loads));
            run(first, folder, describe(first, plan.search(), invocation)?, sender, |stages| {
                match (&versus, &predictor) {
                    (Some(versus), _) => versus::measure(&contexts, versus, stages),
                    (None, Some(predictor)) => predict(first, plan, predictor, stages),
                    (None, None) => measure_each_model(first, plan, stages),
                }
            })
        });

        let mut outcome = result.map_err(|mut error| {
            error.message_mut().into_iter().for_each(|message| redactor.redact(message));
            error
        })?;
        let dropped =
            queues.iter().map(SinkQueue::dropped_entries).filter(|&count| count > 0 && predictor.is_none());
        outcome.notices.extend(dropped.map(|count| {
            format!("A live display fell behind and missed {count} records. The saved results have them all.")
        }));
        Ok(outcome)
    }
}

/// Ends the sinks' threads however the run ends.
struct FinishSinks<'a>(&'a [SinkQueue]);

impl Drop for FinishSinks<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|queue| queue.send_status(Status::Finished));
    }
}
