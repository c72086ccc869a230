//! Turns the driver's events into entries, saves them, and stops the load when a strategy, the budget or the disk
//! calls for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use driver::{Control, Event, StopMode};
use protocol::Texts;
use record::{Entry, Exchange, Nanos, Planned, StageRecord, Stop};
use store::RequestTexts;

use crate::arm::Arm;
use crate::context::RunContext;
use crate::counts;
use crate::digest::digest;
use crate::observer::Observer;
use crate::tokenizer_queue::TokenizerQueue;

const FLUSH_INTERVAL: Nanos = Nanos::from_millis(500);
/// The longest that a tick waits for the tokenizer.
const MAX_TOKENIZER_WAIT: Duration = Duration::from_millis(100);
/// After an interrupt, the tokenizer gets this long to catch up.
const INTERRUPT_GRACE: Nanos = Nanos::from_millis(1000);

/// Where a load stands in its stage, and what follows it.
pub(crate) struct Tracking<'a> {
    /// The stage's record, if the stage's clock starts with this load.
    pub record: Option<&'a mut StageRecord>,
    /// The block of a `versus` stage that it is.
    pub block: Option<u32>,
    pub observer: &'a mut dyn Observer,
}

/// Follows one load.
pub(crate) struct Collector<'a, 'm> {
    pub run: &'a RunContext<'a>,
    pub arm: &'a Arm,
    pub control: &'a Control,
    pub tracking: Tracking<'m>,
    pub tokenizer: TokenizerQueue,
    /// The run's input and output tokens so far, and the most that it may use.
    pub spent_tokens: &'a AtomicU64,
    pub budget: u64,
    /// When the load's clock started.
    pub started: Nanos,
    pub flushed: Nanos,
}

impl Collector<'_, '_> {
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Started { at, .. } => {
                self.started = at;
                if let Some(record) = &mut self.tracking.record {
                    record.started = at;
                    let entry = Entry::Stage(record.clone());
                    self.record(entry);
                }
            }
            Event::Sent { plan, due, at } => {
                self.record(Entry::Sent { plan: Planned { block: self.tracking.block, ..plan }, due, at })
            }
            Event::Finished(mut finished) => {
                if let Some(prompt) = finished.prompt_text.take() {
                    let Texts { reasoning, answer: reply, tools: tool_calls } = finished.reply.texts.clone();
                    let texts = RequestTexts { prompt, reasoning, reply, tool_calls };
                    self.run.recorder.record_texts(finished.record.plan.clone(), texts);
                }
                let digest = self.tracking.block.and_then(|_| digest(&finished.reply.texts));
                let (mut exchange, uncounted) = counts::complete(*finished);
                (exchange.request.plan.block, exchange.request.digest) = (self.tracking.block, digest);
                exchange.request.idle_gap = self.arm.calibration.idle_gap;
                let ready = match uncounted.filter(|_| self.run.checked.spec.workload.tokenizer.is_some()) {
                    Some(texts) => self.tokenizer.push(exchange, texts),
                    None => Some(exchange),
                };
                ready.into_iter().for_each(|exchange| self.record_request(exchange));
            }
            Event::Tick => {
                self.record_counted(MAX_TOKENIZER_WAIT);
                // A strategy would take a request that waits for the tokenizer for one that the server has not answered.
                if self.tokenizer.is_empty()
                    && let Some(mode) = self.tracking.observer.stop_early(self.run.now())
                {
                    self.control.stop(mode, Stop::Decided);
                }
            }
        }
        self.flush_if_due();
    }

    /// Waits for the tokenizer once the load has ended, and returns when the load had started.
    pub fn finish(mut self) -> Nanos {
        let mut interrupted_at = None;
        while !self.tokenizer.is_empty() {
            self.record_counted(MAX_TOKENIZER_WAIT);
            self.flush_if_due();
            let now = self.run.now();
            if self.run.is_interrupted() && now - *interrupted_at.get_or_insert(now) >= INTERRUPT_GRACE {
                self.tokenizer.abandon().into_iter().for_each(|exchange| self.record_request(exchange));
                // The tokenizer may take long over its last reply.
                self.flush();
            }
        }
        self.started
    }

    fn record_counted(&mut self, wait: Duration) {
        let deadline = Instant::now() + wait;
        while let Some(exchange) = self.tokenizer.pop(deadline) {
            self.record_request(exchange);
        }
    }

    fn record_request(&mut self, exchange: Exchange) {
        let tokens = counts::billed_tokens(&exchange.request);
        if self.spent_tokens.fetch_add(tokens, Ordering::Relaxed) + tokens > self.budget {
            self.control.stop(StopMode::Drain, Stop::TokenBudget);
        }
        self.record(Entry::Request(exchange));
    }

    fn record(&mut self, entry: Entry) {
        let entry = self.run.recorder.record(entry);
        self.tracking.observer.observe(&entry);
    }

    fn flush_if_due(&mut self) {
        if Nanos::from(self.run.clock.now()) - self.flushed >= FLUSH_INTERVAL {
            self.flush();
        }
    }

    /// After this, a kill loses no request that has been handed over.
    fn flush(&mut self) {
        self.flushed = self.run.clock.now().into();
        self.record_counted(Duration::ZERO);
        self.tokenizer
            .take_unseen()
            .for_each(|exchange| self.run.recorder.record_provisional(exchange.clone()));
        if self.run.recorder.flush().is_err() {
            self.control.stop(StopMode::Cancel, Stop::StorageFailed);
        }
    }
}
