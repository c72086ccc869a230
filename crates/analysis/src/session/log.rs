//! Keeps a stage's steps in the order in which they come, and gives them back one session at a time.

use itertools::Itertools;
use record::{Nanos, RequestRecord, StageRecord, Stop};

use super::cache::BlockSize;
use super::graph::{Ending, Session};
use super::step::Step;
use super::totals::{SessionPace, Totals};
use crate::analyzer::reply_shape::ReplyShape;
use crate::analyzer::row::Row;
use crate::spool::{Scratch, Spool};

/// Only the session that is being read is sure to be in memory.
#[derive(Default)]
pub(crate) struct SessionLog {
    /// The steps of sessions that have several.
    steps: Spool<Step>,
    /// A session, a step, and one that it waited for, for each dependency that `Step::waited_for` has no room for.
    joins: Spool<(u64, u32, u32)>,
    /// Sessions of one step are added up at once, so that a stage of single requests keeps little.
    pub(super) singles: Totals,
    /// The start and the milliseconds of each of those that succeeded.
    pub(super) single_times: Spool<(Nanos, f64)>,
    pub(super) block_size: BlockSize,
    pub(super) last_start: Option<Nanos>,
    pub(super) last_send: Option<Nanos>,
    /// The highest step that came due, from 0.
    pub last_turn: u32,
    /// The sum of the planned pauses.
    pub planned_pauses: Nanos,
}

impl SessionLog {
    pub fn new(scratch: &Scratch) -> Self {
        let (steps, joins, single_times) = (Spool::new(scratch), Spool::new(scratch), Spool::new(scratch));
        Self { steps, joins, single_times, ..Self::default() }
    }

    pub fn add(&mut self, request: &RequestRecord, row: &Row, shape: &ReplyShape) {
        let (plan, step) = (&request.plan, Step::new(request, row, shape));
        self.last_send = self.last_send.max(step.sent);
        self.last_start = self.last_start.max(step.sent.filter(|_| step.turn == 0));
        self.last_turn = self.last_turn.max(step.turn.saturating_add(plan.shortening.skipped_turns));
        self.planned_pauses = self.planned_pauses + plan.pause;
        if plan.turns <= 1 {
            let is_timed = self.is_timed(Session(&[step]));
            self.singles.add(Session(&[step]), step.ended, is_timed);
            let sent = step.sent.filter(|_| is_timed);
            return self.single_times.extend(sent.map(|sent| (sent, (step.last_token - sent).ms())));
        }
        self.block_size.add(step.cached.unwrap_or(0));
        self.joins.extend(plan.waits_for.iter().rev().skip(1).map(|&other| (step.session, step.turn, other)));
        self.steps.push(step);
    }

    /// Whether a session ran successfully from its first step to its last.
    pub(super) fn is_timed(&self, session: Session) -> bool {
        session.ending() == Ending::Ok && session.0.iter().all(|step| step.missing_turns == 0)
    }

    /// Whether any session has more than one step.
    pub fn has_sessions(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn scratch(&self) -> &Scratch {
        self.steps.scratch()
    }

    /// Puts each session's steps together. Whatever reads sessions needs that.
    pub fn sort(&mut self) {
        self.steps.sort_by(|a, b| (a.session, a.turn, a.due).cmp(&(b.session, b.turn, b.due)));
        self.joins.sort_by(Ord::cmp);
    }

    /// Visits the sessions of several steps, and returns the totals of all sessions.
    pub(super) fn read(&self, record: &StageRecord, mut visit: impl FnMut(Session)) -> Totals {
        let (mut totals, cutoff) = (self.singles, self.cutoff(record));
        let (mut joins, mut steps) = (self.joins.iter().peekable(), Vec::new());
        for (ordinal, group) in &self.steps.iter().chunk_by(|step| step.session) {
            steps.clear();
            steps.extend(group);
            let own_joins = joins.peeking_take_while(|join| join.0 <= ordinal);
            let session = Session::link(&mut steps, own_joins.map(|(_, turn, other)| (turn, other)));
            totals.add(session, cutoff, self.is_timed(session));
            visit(session);
        }
        totals
    }

    /// When the stage stopped sending. It may end before its time is up, if every session pauses until after that.
    fn cutoff(&self, record: &StageRecord) -> Nanos {
        let planned = record.plan.duration.map(|duration| record.started + duration);
        match record.end {
            Some(end) if end.stop == Stop::Done => planned.unwrap_or(end.at),
            Some(end) => planned.map_or(end.at, |planned| planned.min(end.at)),
            None => self.last_send.unwrap_or(record.started),
        }
    }

    /// `None` for a stage of single requests.
    pub fn pace(&self, record: &StageRecord) -> Option<SessionPace> {
        self.has_sessions().then(|| self.read(record, |_| ()).pace())?
    }
}
