//! The settings that make synthetic sessions behave like a coding agent's.

use std::ops::RangeInclusive;

use record::Nanos;
use serde::{Deserialize, Serialize};

/// How many sub-agents start together, and how many steps each takes. In the Weka traces a sub-agent has a median
/// of 11 steps.
pub(crate) const SUB_AGENTS_AT_ONCE: RangeInclusive<u32> = 1..=3;
pub(crate) const SUB_AGENT_STEPS: RangeInclusive<u32> = 5..=17;

/// What a synthetic session has beyond the turns of a chat. By default it has nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSpec {
    /// The size of the tool definitions, which all sessions share.
    pub tool_tokens: u32,
    /// Tokens of a session's own that its first prompt holds, on top of its input length.
    pub first_tokens: u32,
    /// The share of later steps that follow a tool and not a person, from 0 to 1.
    pub tool_share: f64,
    /// The median time that a tool takes.
    pub tool_time: Option<Nanos>,
    /// The share of tool calls that start sub-agents, from 0 to 1.
    pub sub_agent_share: f64,
    /// A context that would grow beyond this is replaced by a short one.
    pub compact_at: Option<u32>,
}

impl AgentSpec {
    pub(crate) fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// The mean number of requests in a session whose main agent takes `turns` steps.
    pub(crate) fn mean_steps(&self, turns: f64) -> f64 {
        let mean = |range: RangeInclusive<u32>| f64::from(range.start() + range.end()) / 2.0;
        let starts = (turns - 1.0) * self.tool_share * self.sub_agent_share;
        turns + starts * mean(SUB_AGENTS_AT_ONCE) * mean(SUB_AGENT_STEPS)
    }
}
