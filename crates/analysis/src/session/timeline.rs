//! The few sessions of a stage that the report draws step by step.

use std::collections::BTreeSet;

use record::Nanos;
use serde::Serialize;

use super::cache::CacheReader;
use super::graph::{Ending, Session};

/// Further steps of a session are not drawn.
const MAX_STEPS: usize = 2000;

/// One session, step by step.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct SessionTimeline {
    /// Its ordinal in the stage, from 0.
    pub session: u64,
    /// Why it was chosen: `the longest` or `the one with the most sub-agents`.
    pub reason: &'static str,
    /// `ok`, `failed` or `cancelled`.
    pub outcome: &'static str,
    /// How many steps came due. `steps` holds only the first 2,000.
    pub step_count: u64,
    pub steps: Vec<TimelineStep>,
}

/// One step. Times are seconds from its session's first send.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TimelineStep {
    /// From 1.
    pub turn: u32,
    /// 0 for the main agent.
    pub agent: u32,
    /// When the last step that it waited for ended.
    pub ready_s: f64,
    pub due_s: f64,
    pub sent_s: Option<f64>,
    pub queue_s: Option<f64>,
    pub first_s: Option<f64>,
    pub last_s: f64,
    /// `ok`, `cancelled` or an error kind.
    pub outcome: String,
    pub on_longest_path: bool,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub prefilled_again_tokens: Option<u32>,
}

/// Keeps the longest session so far, and the one with the most sub-agents.
pub(super) struct Timelines {
    reader: CacheReader,
    longest: Option<(Nanos, SessionTimeline)>,
    widest: Option<((usize, Nanos), SessionTimeline)>,
}

impl Timelines {
    pub fn new(reader: CacheReader) -> Self {
        Self { reader, longest: None, widest: None }
    }

    pub fn add(&mut self, session: Session) {
        let time = session.end() - session.start();
        if self.longest.as_ref().is_none_or(|(longest, _)| time > *longest) {
            self.longest = Some((time, self.timeline(session, "the longest")));
        }
        let sub_agents: BTreeSet<_> = session.0.iter().map(|step| step.agent).filter(|&id| id > 0).collect();
        let width = (sub_agents.len(), time);
        if !sub_agents.is_empty() && self.widest.as_ref().is_none_or(|(widest, _)| width > *widest) {
            self.widest = Some((width, self.timeline(session, "the one with the most sub-agents")));
        }
    }

    pub fn finish(self) -> Vec<SessionTimeline> {
        let (longest, widest) = (self.longest.map(|kept| kept.1), self.widest.map(|kept| kept.1));
        let mut timelines: Vec<_> = longest.into_iter().chain(widest).collect();
        timelines.dedup_by_key(|timeline| timeline.session);
        timelines
    }

    fn timeline(&self, session: Session, reason: &'static str) -> SessionTimeline {
        let (start, path) =
            (session.start(), BTreeSet::from_iter(session.longest_path().map(|step| step.turn)));
        let seconds = |at: Nanos| (at - start).secs();
        let steps = self.reader.reuses(session).take(MAX_STEPS).map(|(step, reuse)| TimelineStep {
            turn: step.turn.saturating_add(1),
            agent: step.agent,
            ready_s: seconds(session.waited_for(step).map_or(step.due, |before| before.ended)),
            due_s: seconds(step.due),
            sent_s: step.sent.map(seconds),
            queue_s: step.queue.map(Nanos::secs),
            first_s: step.first_token.map(seconds),
            last_s: seconds(step.last_token),
            outcome: step.outcome.word(),
            on_longest_path: path.contains(&step.turn),
            input_tokens: step.input,
            cached_tokens: self.reader.cached(step),
            prefilled_again_tokens: reuse.and_then(|reuse| reuse.prefilled_again),
        });
        SessionTimeline {
            session: session.0.first().map_or(0, |step| step.session),
            reason,
            outcome: match session.ending() {
                Ending::Ok => "ok",
                Ending::Failed => "failed",
                Ending::Cancelled | Ending::CutOff => "cancelled",
            },
            step_count: session.0.len() as u64,
            steps: steps.collect(),
        }
    }
}
