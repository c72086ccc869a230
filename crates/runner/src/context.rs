//! What every part of a run needs, and none changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use analysis::Scratch;
use net::Clock;
use record::Nanos;

use crate::checked::CheckedSpec;
use crate::prediction::Predictor;
use crate::recorder::Recorder;
use crate::tokenizer::LazyTokenizer;

const INTERRUPT_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct RunContext<'a> {
    pub checked: &'a CheckedSpec,
    pub tokenizer: &'a LazyTokenizer,
    pub clock: Clock,
    pub interrupted: Arc<AtomicBool>,
    pub recorder: Arc<Recorder>,
    /// For the strategies that analyse a stage while it runs.
    pub scratch: Scratch,
    /// A twin that stands in for the server. The run's time is then the twin's.
    pub predictor: Option<&'a Predictor>,
}

impl<'a> RunContext<'a> {
    /// The same run under another specification, such as that of one of its classes.
    pub fn with(&self, checked: &'a CheckedSpec) -> Self {
        Self { checked, ..self.clone() }
    }

    /// The time on the run's clock.
    pub fn now(&self) -> Nanos {
        self.predictor.map_or_else(|| self.clock.now().into(), |predictor| predictor.clock.now())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::SeqCst)
    }

    /// Returns early if the run is interrupted.
    pub fn sleep_until(&self, time: Nanos) {
        self.predictor.inspect(|predictor| predictor.clock.advance_to(time));
        while self.now() < time && !self.is_interrupted() {
            std::thread::sleep((time - self.now()).max(Nanos::ZERO).duration().min(INTERRUPT_POLL_INTERVAL));
        }
    }
}
