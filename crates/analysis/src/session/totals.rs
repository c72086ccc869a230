//! Counts and sums over a stage's sessions.

use record::Nanos;

use super::graph::{Ending, Session};
use super::path::PathSums;
use crate::summary::{Pauses, Sessions};

/// How long a stage's sessions take, estimated from all of them, even those that it cut off.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SessionPace {
    /// The mean number of steps planned for a session.
    pub steps: f64,
    /// The time that sessions were open, pauses included, over the steps that they sent.
    pub step_s: f64,
    /// From the first session's start until the last one ended or was cut off.
    pub span_s: f64,
}

impl SessionPace {
    /// The mean time of a whole session.
    pub fn session_s(self) -> f64 {
        self.steps * self.step_s
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub sessions: Sessions,
    pub turns_not_sent: u64,
    /// The successful sessions, of which a shortened one counts for the share of its steps that it had.
    pub whole_sessions: f64,
    pub path: PathSums,
    pub pauses: Pauses,
    planned_steps: f64,
    steps: f64,
    open_s: f64,
    span: Option<(Nanos, Nanos)>,
}

impl Totals {
    /// `cutoff` is when the stage stopped sending. A session that it cut off was open until then. Only one that
    /// `is_timed` counts in the path.
    pub fn add(&mut self, session: Session, cutoff: Nanos, is_timed: bool) {
        let ending = session.ending();
        self.sessions.planned += 1;
        match ending {
            Ending::Ok => self.sessions.ok += 1,
            Ending::Failed => self.sessions.failed += 1,
            Ending::Cancelled | Ending::CutOff => self.sessions.cancelled += 1,
        }
        if let (Ending::Ok, Some(step)) = (ending, session.0.first()) {
            let steps = session.0.len() as f64;
            self.whole_sessions += steps / (steps + f64::from(step.missing_turns));
        }
        match ending {
            Ending::Ok if is_timed => self.path.add(session),
            Ending::Failed | Ending::Cancelled => {
                self.turns_not_sent += session.planned_steps() - session.0.len() as u64;
            }
            Ending::Ok | Ending::CutOff => {}
        }
        for step in session.0 {
            self.pauses.total_s +=
                session.waited_for(step).map_or(0.0, |before| (step.due - before.ended).secs());
            self.pauses.cut += u64::from(step.pause_cut > Nanos::ZERO);
            self.pauses.cut_s += step.pause_cut.secs();
        }
        let start = session.start();
        let end = if ending == Ending::CutOff { session.end().max(cutoff) } else { session.end() };
        self.planned_steps += session.planned_steps() as f64;
        self.steps += session.0.len() as f64;
        self.open_s += (end - start).secs().max(0.0);
        self.span = Some(self.span.map_or((start, end), |(from, to)| (from.min(start), to.max(end))));
    }

    fn span_s(&self) -> Option<f64> {
        self.span.map(|(from, to)| (to - from).secs()).filter(|&seconds| seconds > 0.0)
    }

    /// The mean number of sessions that were open at once, over `seconds` or else from the first start to the last end.
    pub fn mean_open(&self, seconds: Option<f64>) -> Option<f64> {
        Some(self.open_s / seconds.or(self.span_s())?)
    }

    pub fn pace(&self) -> Option<SessionPace> {
        Some(SessionPace {
            steps: self.planned_steps / self.sessions.planned as f64,
            step_s: Some(self.open_s / self.steps).filter(|&seconds| seconds > 0.0)?,
            span_s: self.span_s()?,
        })
    }
}
