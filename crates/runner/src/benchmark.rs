//! The entry point for a front end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use net::Clock;
use store::RunFolder;

use crate::checked::CheckedSpec;
use crate::context::RunContext;
use crate::disk::DiskNeed;
use crate::error::{Error, Result};
use crate::estimate::Estimate;
use crate::recorder::Recorder;
use crate::redactor::Redactor;
use crate::run::{Invocation, Outcome, run};
use crate::sink::{Sink, SinkQueue, Status, sink_queue};
use crate::spec::RunSpec;
use crate::strategy::LoadPlan;
use crate::tokenizer::LazyTokenizer;

/// A specification that has passed every check that needs no server.
pub struct Benchmark {
    checked: CheckedSpec,
    plan: LoadPlan,
    tokenizer: Option<LazyTokenizer>,
    /// How the front end would ask for this run again.
    pub invocation: Invocation,
}

impl Benchmark {
    /// Checks `spec`, and every row of its workload files. It uses no network.
    pub fn new(spec: RunSpec) -> Result<Self> {
        let mut checked = CheckedSpec::new(spec)?;
        let plan = LoadPlan::new(&mut checked)?;
        Ok(Self { checked, plan, tokenizer: None, invocation: Invocation::default() })
    }

    /// What the user should know of how the specification and its files were read.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.checked.notices.iter().map(|notice| self.redactor().redacted(notice))
    }

    /// Hides the specification's keys, for text that the front end makes itself.
    pub fn redactor(&self) -> &Redactor {
        &self.checked.redactor
    }

    /// What it looks for, in words, if its stages are chosen by a search.
    pub fn search_description(&self) -> Option<String> {
        self.plan.search_description(&self.checked)
    }

    /// What it would send and cost, worked out without the server.
    pub fn estimate(&self) -> Estimate {
        Estimate::new(&self.checked, &self.plan)
    }

    /// A warning if its records may not fit on their disk.
    pub fn disk_warning(&self) -> Option<String> {
        let warning = DiskNeed::new(&self.checked, &self.plan).warning(&self.checked)?;
        Some(self.redactor().redacted(warning))
    }

    /// Loads the tokenizer now, rather than at the start of [`run`](Self::run). A download cannot be interrupted, so a
    /// front end may want this done before it takes over Ctrl-C.
    pub fn load_tokenizer(&mut self) -> Result<()> {
        self.tokenizer = Some(LazyTokenizer::load(&self.checked)?);
        Ok(())
    }

    /// Sends the load and saves the results. Setting `interrupted` ends the run, and saves what it has.
    ///
    /// Each of `sinks` has had its last status by the time that this returns.
    pub fn run(self, interrupted: Arc<AtomicBool>, sinks: &mut [&mut dyn Sink]) -> Result<Outcome> {
        let Self { checked, plan, tokenizer, invocation } = self;
        let tokenizer = tokenizer.map_or_else(|| LazyTokenizer::load(&checked), Ok)?;
        let folder = RunFolder::create(&checked.folder).map_err(Error::input)?;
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
            let recorder =
                Arc::new(Recorder::new(checked.redactor.clone(), folder.journal(), Arc::clone(&queues)));
            let context = RunContext {
                checked: &checked,
                tokenizer: &tokenizer,
                clock: Clock::start(),
                interrupted,
                recorder,
                scratch: store::scratch(folder.local()),
            };
            run(&context, &plan, folder, invocation)
        });

        let mut outcome = result.map_err(|mut error| {
            error.message_mut().into_iter().for_each(|message| checked.redactor.redact(message));
            error
        })?;
        let dropped = queues.iter().map(SinkQueue::dropped_entries).filter(|&count| count > 0);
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
