//! Draws the graph of a synthetic agent's session: tool calls, a person's turns, sub-agents and compactions.

use std::ops::RangeInclusive;

use record::Nanos;

use super::planned::PlannedTurn;
use crate::agent_spec::{AgentSpec, SUB_AGENT_STEPS, SUB_AGENTS_AT_ONCE};
use crate::random::Random;
use crate::row::{Link, RowTurn};
use crate::{ContextLimits, MAX_TURNS};

/// The deviation of the logarithm of a tool's time. TraceLab's median of 0.3 s and p90 of 13.6 s give it.
const TOOL_TIME_LOG_DEVIATION: f64 = 3.0;
/// No tool takes longer than this many times the median. Without a cap, rare draws would take days.
const MAX_TOOL_TIME_RATIO: f64 = 2000.0;
/// An agent compacts when it has used this share of the model's context, which leaves room for the chat template.
const USABLE_CONTEXT_SHARE: f64 = 0.9;

/// The context at which an agent compacts on this model.
pub fn compaction_limit(spec: &AgentSpec, context: Option<ContextLimits>) -> Option<u32> {
    let tokens = context.map(|context| context.prompt_tokens.unwrap_or(context.tokens).min(context.tokens));
    let usable = tokens.map_or(u32::MAX, |tokens| (f64::from(tokens) * USABLE_CONTEXT_SHARE) as u32);
    spec.compact_at.map(|limit| limit.min(usable))
}

/// The turns of one session so far.
pub struct AgentSession<'a, PlanTurn> {
    pub spec: &'a AgentSpec,
    pub compaction_limit: Option<u32>,
    pub random: &'a mut Random,
    /// Draws the lengths of a turn, given the turns before it.
    pub plan_turn: PlanTurn,
    pub turns: Vec<PlannedTurn>,
}

/// The last turn of one agent, and the context after its reply.
#[derive(Clone, Copy)]
struct Position {
    turn: u32,
    context: u32,
}

impl<PlanTurn: FnMut(&RowTurn, &[PlannedTurn]) -> PlannedTurn> AgentSession<'_, PlanTurn> {
    /// A session whose main agent takes `steps` steps.
    pub fn plan(mut self, steps: usize) -> Vec<PlannedTurn> {
        let mut main = self.add(None, Link::default(), false);
        let mut agents = 0;
        for _ in 1..steps {
            let follows_tool = self.random.unit() < self.spec.tool_share;
            let mut after = Vec::new();
            if follows_tool && self.random.unit() < self.spec.sub_agent_share {
                for _ in 0..self.draw(SUB_AGENTS_AT_ONCE) {
                    agents += 1;
                    after.push(self.add_sub_agent(agents, main.turn));
                }
            }
            main = self.add(Some(main), Link { after, ..Link::default() }, follows_tool);
            if self.turns.len() >= MAX_TURNS as usize {
                break;
            }
        }
        self.turns
    }

    /// Adds all steps of a sub-agent that starts empty, and returns the last.
    fn add_sub_agent(&mut self, agent: u32, parent: u32) -> u32 {
        let mut position = self.add(None, Link { agent, after: vec![parent], ..Link::default() }, false);
        for _ in 1..self.draw(SUB_AGENT_STEPS) {
            position = self.add(Some(position), Link { agent, ..Link::default() }, true);
        }
        position.turn
    }

    fn add(&mut self, previous: Option<Position>, link: Link, follows_tool: bool) -> Position {
        let mut row = RowTurn {
            link: Some(Box::new(Link { extends: previous.map(|previous| previous.turn), ..link.clone() })),
            is_tool_result: follows_tool && self.spec.tool_tokens > 0,
            tool_tokens: self.spec.tool_tokens,
            ..RowTurn::default()
        };
        let mut turn = (self.plan_turn)(&row, &self.turns);
        let added = |turn: &PlannedTurn| {
            turn.prompts[0].tokens().saturating_add(turn.tool_tokens).saturating_add(turn.output.unwrap_or(0))
        };
        let mut context = previous.map_or(0, |previous| previous.context).saturating_add(added(&turn));
        if let Some(previous) =
            previous.filter(|_| self.compaction_limit.is_some_and(|limit| context > limit))
        {
            let after = link.after.iter().copied().chain([previous.turn]).collect();
            (row.link, row.is_tool_result) = (Some(Box::new(Link { after, ..link })), false);
            turn = (self.plan_turn)(&row, &self.turns);
            context = added(&turn);
        }
        if follows_tool {
            let ratio = libm::exp(TOOL_TIME_LOG_DEVIATION * self.random.normal()).min(MAX_TOOL_TIME_RATIO);
            turn.think_time = Nanos::from_secs_f64(self.spec.tool_time.unwrap_or_default().secs() * ratio);
        } else if previous.is_none() {
            turn.think_time = Nanos::ZERO;
        }
        self.turns.push(turn);
        Position { turn: self.turns.len() as u32 - 1, context }
    }

    fn draw(&mut self, range: RangeInclusive<u32>) -> u32 {
        range.start() + self.random.below(u64::from(range.end() - range.start()) + 1) as u32
    }
}
