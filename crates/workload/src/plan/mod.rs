//! A stage's conversations without their text. Every shard works out the same plan.

mod arrivals;
mod draft;
mod drafter;
mod fit;
mod sharing;

use std::sync::Arc;

use record::{Load, Nanos};

use self::arrivals::Arrivals;
pub(crate) use self::draft::{Draft, DraftTurn, Item, Part, Share};
use self::drafter::Drafter;
pub(crate) use self::fit::check as check_fit;
use self::sharing::Ledger;
use crate::random::{Purpose, Random};
use crate::{Settings, TooLong, Workload};

/// How many synthetic conversations stand for an endless stage.
const SURVEYED: usize = 10_000;
/// Totals are scaled up from this many conversations, or from all of a longer file.
const ADDED_UP: u64 = 1_000_000;

pub(crate) struct Plan {
    settings: Arc<Settings>,
    drafters: Vec<Drafter>,
    classes: Random,
    arrivals: Option<Arrivals>,
    ledger: Ledger,
    /// Files go once, as nothing asks for more.
    once: bool,
    /// So many skips in a row mean that nothing fits.
    most_skips: usize,
    ordinal: u64,
    index: u64,
}

impl Plan {
    pub fn new(workload: &Workload, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let arrivals = match settings.load {
            Load::Rate { rate, arrival, ramp_to } => {
                let count = match (ramp_to, settings.requests) {
                    (Some(_), Some(requests)) => Some(requests as f64 / workload.mean_turns()),
                    _ => workload.rows().filter(|_| settings.duration.is_none()).map(|rows| rows as f64),
                };
                let rates = (rate, ramp_to.unwrap_or(rate));
                Some(Arrivals::new(settings.seed, arrival, rates, settings.duration, count))
            }
            Load::Concurrency(_) | Load::Replay => None,
        };
        let classes = workload.classes.iter().cloned().enumerate();
        Self {
            drafters: classes.map(|(place, class)| Drafter::new(class, place, settings.clone())).collect(),
            classes: Random::new(settings.seed, Purpose::Class, 0),
            arrivals,
            ledger: Ledger::new(workload.classes.len(), settings.sent_before),
            once: settings.requests.is_none() && settings.duration.is_none() && workload.rows().is_some(),
            most_skips: SURVEYED + workload.classes.iter().map(|class| class.rows.len()).sum::<usize>(),
            ordinal: 0,
            index: 0,
            settings,
        }
    }

    /// The next conversation that is not skipped.
    fn draft(&mut self) -> Option<Draft> {
        for _ in 0..self.most_skips {
            let weights = self.drafters.iter().map(|drafter| match self.once && drafter.passes() > 0 {
                true => 0.0,
                false => drafter.class.weight,
            });
            let place = self.classes.weighted(weights)?;
            let drafter = &mut self.drafters[place];
            self.ledger.start_pass(place, drafter.passes());
            let mut draft = drafter.draft(self.once);
            match (self.settings.context, drafter.class.spec.too_long) {
                (Some(context), Some(TooLong::Skip)) if !fit::fits(&draft, context) => continue,
                // With no choice made, only a rare draw that the check did not meet can be too long.
                (Some(context), Some(TooLong::Clip) | None) if !fit::fits(&draft, context) => {
                    fit::clip(&mut draft, context, self.settings.tokenizer.as_deref());
                }
                _ => {}
            }
            return Some(draft);
        }
        None
    }

    /// Whether the stage ends with no help from the clock.
    pub fn is_finite(&self) -> bool {
        let timed = self.settings.duration.is_some() && !matches!(self.settings.load, Load::Concurrency(_));
        self.once || timed || self.settings.requests.is_some()
    }

    pub fn totals(mut self) -> Totals {
        let most = ADDED_UP.max(self.most_skips as u64);
        let mut totals = Totals::default();
        self.by_ref().take(most as usize).for_each(|draft| totals.add(&draft));
        if self.next().is_none() {
            return totals;
        }
        let by_count = self.settings.requests.map(|requests| requests as f64 / totals.requests as f64);
        let by_time = self.settings.duration.zip(totals.span).map(|(whole, part)| whole.secs() / part.secs());
        totals.scaled(by_count.into_iter().chain(by_time).reduce(f64::min).unwrap_or(1.0))
    }
}

impl Iterator for Plan {
    type Item = Draft;

    fn next(&mut self) -> Option<Draft> {
        let left =
            self.settings.requests.unwrap_or(u64::MAX).checked_sub(self.index).filter(|&left| left > 0)?;
        let mut draft = self.draft()?;
        draft.due = match self.settings.load {
            Load::Concurrency(_) => None,
            Load::Rate { .. } => self.arrivals.as_mut().map(Arrivals::next_due),
            Load::Replay => Some(draft.due.unwrap_or_default()),
        };
        if draft.due.is_some_and(|due| due >= self.settings.duration.unwrap_or(Nanos::MAX)) {
            return None;
        }
        draft.turns.truncate(usize::try_from(left).unwrap_or(usize::MAX));
        self.ledger.enter(&mut draft);
        (draft.ordinal, draft.first_index) = (self.ordinal, self.index);
        self.ordinal += 1;
        self.index += draft.turns.len() as u64;
        Some(draft)
    }
}

/// What a stage asks for, over all shards, if every reply reaches its cap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub conversations: u64,
    pub requests: u64,
    /// With the history that later turns carry, and without the chat template.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The input tokens that are planned to have been sent before.
    pub shared_tokens: u64,
    /// When the last conversation is due; `None` in a closed loop.
    pub span: Option<Nanos>,
}

impl Totals {
    pub(crate) fn add(&mut self, draft: &Draft) {
        self.conversations += 1;
        self.span = draft.due;
        for turn in &draft.turns {
            self.requests += 1;
            self.input_tokens += u64::from(turn.history) + u64::from(turn.tokens());
            self.output_tokens += u64::from(turn.output.unwrap_or(0));
            self.shared_tokens += u64::from(turn.shared.unwrap_or(0));
        }
    }

    fn scaled(self, factor: f64) -> Self {
        let scale = |count: u64| (count as f64 * factor).round() as u64;
        Self {
            conversations: scale(self.conversations),
            requests: scale(self.requests),
            input_tokens: scale(self.input_tokens),
            output_tokens: scale(self.output_tokens),
            shared_tokens: scale(self.shared_tokens),
            span: self.span.map(|span| Nanos::from_secs_f64(span.secs() * factor)),
        }
    }
}
