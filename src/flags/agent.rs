//! The flags that shape a synthetic agent's sessions. `--preset coding-agent` sets all of them.

use std::time::Duration;

use clap::value_parser;
use workload::{AgentSpec, MAX_TOKENS};

use super::values;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Synthetic agents")]
pub struct AgentFlags {
    /// Send made-up tool definitions of this size, which all sessions share; 0 sends none
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_TOKENS)))]
    pub tool_tokens: Option<u32>,

    /// Tokens of a session's own in its first prompt, on top of --input-tokens
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_TOKENS)))]
    pub first_tokens: Option<u32>,

    /// The share of later turns that follow a tool and not a person, such as 89%
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub tool_share: Option<f64>,

    /// The median time that a tool takes; a few take a thousand times as long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub tool_time: Option<Duration>,

    /// The share of tool calls that start one to three sub-agents
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub sub_agents: Option<f64>,

    /// Replace a context that would grow beyond this, or beyond the model's, with a short one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub compact_at: Option<u32>,
}

impl AgentFlags {
    /// `preset`, with each flag that was given in place of its own value.
    pub fn spec(&self, preset: AgentSpec) -> AgentSpec {
        AgentSpec {
            tool_tokens: self.tool_tokens.unwrap_or(preset.tool_tokens),
            first_tokens: self.first_tokens.unwrap_or(preset.first_tokens),
            tool_share: self.tool_share.unwrap_or(preset.tool_share),
            tool_time: self.tool_time.map(Into::into).or(preset.tool_time),
            sub_agent_share: self.sub_agents.unwrap_or(preset.sub_agent_share),
            compact_at: self.compact_at.or(preset.compact_at),
        }
    }

    /// Takes out of `preset` what these flags replace.
    pub fn remove_replaced(&self, preset: &mut AgentSpec) {
        preset.tool_tokens = self.tool_tokens.map_or(preset.tool_tokens, |_| 0);
        preset.first_tokens = self.first_tokens.map_or(preset.first_tokens, |_| 0);
        preset.tool_share = self.tool_share.map_or(preset.tool_share, |_| 0.0);
        preset.tool_time.take_if(|_| self.tool_time.is_some());
        preset.sub_agent_share = self.sub_agents.map_or(preset.sub_agent_share, |_| 0.0);
        preset.compact_at.take_if(|_| self.compact_at.is_some());
    }
}

/// The flags that would set what `spec` sets.
pub fn as_flags(spec: &AgentSpec) -> impl Iterator<Item = String> {
    let flags = [
        (spec.tool_tokens > 0).then(|| format!("--tool-tokens {}", spec.tool_tokens)),
        (spec.first_tokens > 0).then(|| format!("--first-tokens {}", spec.first_tokens)),
        (spec.tool_share > 0.0).then(|| format!("--tool-share {}%", spec.tool_share * 100.0)),
        spec.tool_time.map(|time| format!("--tool-time {}", humantime::format_duration(time.duration()))),
        (spec.sub_agent_share > 0.0).then(|| format!("--sub-agents {}%", spec.sub_agent_share * 100.0)),
        spec.compact_at.map(|tokens| format!("--compact-at {tokens}")),
    ];
    flags.into_iter().flatten()
}
