//! One session, put together from the steps that came due.

use record::Nanos;

use super::step::Step;
use crate::analyzer::row::OutcomeKind;

/// How a session ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// Every step succeeded.
    Ok,
    Failed,
    /// A step was cancelled, and none failed.
    Cancelled,
    /// The stage ended before its remaining steps came due.
    CutOff,
}

/// A session's steps in ascending order of `turn`.
#[derive(Clone, Copy)]
pub(super) struct Session<'a>(pub &'a [Step]);

impl<'a> Session<'a> {
    /// Settles which step each one waited for last. `joins` has a pair of a step and one that it waited for, for each
    /// dependency beyond the step's `waited_for`.
    pub fn link(steps: &'a mut [Step], joins: impl Iterator<Item = (u32, u32)>) -> Self {
        // Old records hold no links, and their sessions are chains.
        if steps.iter().all(|step| step.waited_for.is_none() && step.agent == 0) {
            for index in 1..steps.len() {
                let before = Some(steps[index - 1]).filter(|before| before.ended <= steps[index].due);
                steps[index].waited_for = before.map(|before| before.turn);
                steps[index].extends = steps[index].waited_for;
            }
        }
        for (turn, other) in joins {
            let Some(index) = Session(steps).position(turn) else { continue };
            let ended = |turn: Option<u32>| Some(Session(steps).step(turn?)?.ended);
            if ended(Some(other)) > ended(steps[index].waited_for) {
                steps[index].waited_for = Some(other);
            }
        }
        Self(steps)
    }

    fn position(self, turn: u32) -> Option<usize> {
        self.0.binary_search_by_key(&turn, |step| step.turn).ok()
    }

    fn step(self, turn: u32) -> Option<&'a Step> {
        self.0.get(self.position(turn)?)
    }

    /// The step whose end started the pause before `step`. It is always an earlier one, so a walk back ends.
    pub fn waited_for(self, step: &Step) -> Option<&'a Step> {
        self.step(step.waited_for.filter(|&turn| turn < step.turn)?)
    }

    pub fn extended_by(self, step: &Step) -> Option<&'a Step> {
        self.step(step.extends.filter(|&turn| turn < step.turn)?)
    }

    pub fn planned_steps(self) -> u64 {
        self.0.iter().map(|step| u64::from(step.turns)).max().unwrap_or(0).max(self.0.len() as u64)
    }

    pub fn ending(self) -> Ending {
        if self.0.iter().any(|step| matches!(step.outcome, OutcomeKind::Failed(_))) {
            Ending::Failed
        } else if self.0.iter().any(|step| step.outcome == OutcomeKind::Cancelled) {
            Ending::Cancelled
        } else if (self.0.len() as u64) < self.planned_steps() {
            Ending::CutOff
        } else {
            Ending::Ok
        }
    }

    /// Its first send, or its first due time if nothing was sent.
    pub fn start(self) -> Nanos {
        let first_send = self.0.iter().filter_map(|step| step.sent).min();
        first_send.or(self.0.iter().map(|step| step.due).min()).unwrap_or_default()
    }

    /// The step that had the session's last token.
    pub fn last_step(self) -> Option<&'a Step> {
        self.0.iter().max_by_key(|step| step.last_token)
    }

    pub fn end(self) -> Nanos {
        self.last_step().map_or(Nanos::ZERO, |step| step.last_token)
    }

    /// The steps that decided how long it took, from the last to the first.
    pub fn longest_path(self) -> impl Iterator<Item = &'a Step> {
        std::iter::successors(self.last_step(), move |step| self.waited_for(step))
    }
}
