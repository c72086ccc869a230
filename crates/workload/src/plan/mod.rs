//! Plans a stage's sessions, without their text. Every shard computes the same plan.

mod agent;
mod arrivals;
mod class_planner;
mod context;
mod context_check;
mod history;
mod planned;
mod prefixes;
mod shuffle;
mod totals;
mod turn_planner;

use std::sync::Arc;

use record::{Load, Nanos};

use self::arrivals::Arrivals;
use self::class_planner::ClassPlanner;
pub(crate) use self::planned::{
    PlannedPrompt, PlannedReply, PlannedSession, PlannedTurn, Segment, Sharing, Tools,
};
use self::prefixes::PrefixTracker;
pub use self::totals::Totals;
use crate::random::{Purpose, Random};
use crate::{StageSettings, TooLong, Workload};

/// How many synthetic sessions are taken as representative of a stage that may never end.
const SAMPLE_SESSIONS: usize = 10_000;
/// A session may hold tens of thousands of prompts, so a sample of sessions also ends after this many prompts.
const SAMPLE_PROMPTS: usize = 2_000_000;

/// An iterator over a stage's planned sessions, for all shards.
pub(crate) struct Plan {
    settings: Arc<StageSettings>,
    planners: Vec<ClassPlanner>,
    /// Picks each session's class.
    class_choices: Random,
    arrivals: Option<Arrivals>,
    prefixes: PrefixTracker,
    /// Only lengths are wanted, as they are before any is fitted to the context.
    lengths_only: bool,
    /// Each file is sent once, because neither a count nor a duration was given.
    single_pass: bool,
    /// After this many skipped sessions in a row, none is expected to fit the context.
    max_skips: usize,
    /// The most prompts to plan for a sample of the stage. It allows for one pass over every file.
    max_sampled_prompts: usize,
    /// The number of sessions planned so far.
    sessions_planned: u64,
    /// The number of requests planned so far.
    requests_planned: u64,
}

impl Plan {
    pub fn new(workload: &Workload, settings: StageSettings) -> Self {
        let settings = Arc::new(settings);
        let arrivals = match settings.load {
            Load::Rate { arrival, .. } if let Some(schedule) = &settings.schedule => {
                Some(Arrivals::scheduled(settings.seed, arrival, schedule))
            }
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
            planners: classes
                .map(|(class_index, class)| ClassPlanner::new(class, class_index, &settings))
                .collect(),
            class_choices: Random::new(settings.seed, Purpose::Class, 0),
            arrivals,
            prefixes: PrefixTracker::new(workload.classes.len(), settings.sent_before),
            lengths_only: false,
            single_pass: settings.requests.is_none()
                && settings.duration.is_none()
                && workload.rows().is_some(),
            max_skips: SAMPLE_SESSIONS
                + workload.classes.iter().map(|class| class.rows.count() as usize).sum::<usize>(),
            max_sampled_prompts: SAMPLE_PROMPTS
                + workload.classes.iter().map(|class| class.facts.turns as usize).sum::<usize>(),
            sessions_planned: 0,
            requests_planned: 0,
            settings,
        }
    }

    /// The next session that is not skipped for its length.
    fn next_fitting(&mut self) -> Option<PlannedSession> {
        for _ in 0..self.max_skips {
            let weights =
                self.planners.iter().map(|planner| match self.single_pass && planner.passes() > 0 {
                    true => 0.0,
                    false => planner.class.weight,
                });
            let class_index = self.class_choices.weighted(weights)?;
            let planner = &mut self.planners[class_index];
            self.prefixes.start_pass(class_index, planner.passes());
            let mut planned = planner.next_session(self.single_pass);
            let context = planner.settings.context.filter(|_| !self.lengths_only);
            if let Some(context) = context.filter(|&context| !context::fits(&planned, context)) {
                let (tokenizer, whole) = (self.settings.tokenizer.as_deref(), planned.tokens());
                match planner.class.spec.too_long {
                    Some(TooLong::Skip) => continue,
                    // Without `--too-long` the context check has passed, so this is a rare draw that its sample
                    // missed.
                    Some(TooLong::Clip) | None => context::clip(&mut planned, context, tokenizer),
                    Some(TooLong::Scale) => context::scale(&mut planned, context, tokenizer),
                    Some(TooLong::Send) => {}
                }
                planned.token_share =
                    Some(planned.tokens() as f64 / whole as f64).filter(|&share| share < 1.0);
            }
            if self.sessions_planned < self.settings.mid_sessions {
                planner.start_in_the_middle(&mut planned);
            }
            return Some(planned);
        }
        None
    }

    /// Whether the plan ends by itself, without the caller stopping it at a deadline.
    pub fn is_finite(&self) -> bool {
        let timed = self.settings.duration.is_some() && !matches!(self.settings.load, Load::Concurrency(_));
        self.single_pass || timed || self.settings.requests.is_some()
    }
}

impl Iterator for Plan {
    type Item = PlannedSession;

    fn next(&mut self) -> Option<PlannedSession> {
        let remaining = self
            .settings
            .requests
            .unwrap_or(u64::MAX)
            .checked_sub(self.requests_planned)
            .filter(|&remaining| remaining > 0)?;
        let mut planned = self.next_fitting()?;
        planned.due = match self.settings.load {
            Load::Concurrency(_) => None,
            Load::Rate { .. } => self.arrivals.as_mut().map(Arrivals::next_due),
            Load::Replay => Some(planned.due.unwrap_or_default()),
        };
        if planned.due.is_some_and(|due| due >= self.settings.duration.unwrap_or(Nanos::MAX)) {
            return None;
        }
        planned
            .turns
            .truncate(usize::try_from(remaining).unwrap_or(usize::MAX).saturating_add(planned.skipped));
        if !self.lengths_only {
            self.prefixes.add(&mut planned);
        }
        (planned.ordinal, planned.first_index) = (self.sessions_planned, self.requests_planned);
        self.sessions_planned += 1;
        self.requests_planned += planned.sent_turns().len() as u64;
        Some(planned)
    }
}
