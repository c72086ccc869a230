//! The content of a reply, before an API gives it a format.

use std::fmt::{self, Display};
use std::ops::Range;

use serde_json::Value;

use crate::engine::Timeline;
use crate::tokens;

/// A part of the output. Reasoning comes before the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reasoning,
    Answer,
}

/// A reply's ids, counts and times. Its text is derived from `id`, and is not stored.
pub struct Reply {
    pub id: u64,
    /// The model's name, as JSON so that it prints with its quotes and escapes.
    pub model: Value,
    /// Seconds since 1970.
    pub created: u64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// How many tokens the reasoning would have if the output cap did not cut it short.
    pub uncapped_reasoning_tokens: u32,
    /// Reasoning is sent as answer text between `<think>` tags.
    pub inline_think: bool,
    /// The output ends at a limit, and not because the model stopped.
    pub capped: bool,
    /// Whether to give vLLM's per-request `metrics`.
    pub vllm_metrics: bool,
    pub timeline: Timeline,
}

impl Reply {
    /// The output tokens that are marked as reasoning on the wire.
    pub fn reasoning_tokens(&self) -> u32 {
        if self.inline_think { 0 } else { self.uncapped_reasoning_tokens.min(self.output_tokens) }
    }

    /// The indexes of the output tokens that belong to `phase`.
    pub fn span(&self, phase: Phase) -> Range<u32> {
        match phase {
            Phase::Reasoning => 0..self.reasoning_tokens(),
            Phase::Answer => self.reasoning_tokens()..self.output_tokens,
        }
    }

    /// The part of `tokens` in each phase that has any.
    pub fn split(&self, tokens: Range<u32>) -> impl Iterator<Item = (Phase, Range<u32>)> {
        let parts = [Phase::Reasoning, Phase::Answer].map(|phase| {
            let span = self.span(phase);
            (phase, span.start.max(tokens.start)..span.end.min(tokens.end))
        });
        parts.into_iter().filter(|(_, part)| !part.is_empty())
    }

    /// The phases that have any tokens.
    pub fn phases(&self) -> impl Iterator<Item = Phase> {
        self.split(0..self.output_tokens).map(|(phase, _)| phase)
    }

    /// The index of `phase` among the reply's content blocks or output items.
    pub fn phase_index(&self, phase: Phase) -> u32 {
        u32::from(phase == Phase::Answer && self.reasoning_tokens() > 0)
    }

    /// The text of `tokens`, which needs no escaping in JSON.
    pub fn text(&self, tokens: Range<u32>) -> impl Display {
        let tagged = self.inline_think && self.uncapped_reasoning_tokens > 0;
        fmt::from_fn(move |out| {
            tokens.clone().try_for_each(|index| {
                out.write_str(if index == 0 { "" } else { " " })?;
                out.write_str(match index {
                    0 if tagged => "<think>",
                    _ if tagged && index == (self.uncapped_reasoning_tokens - 1).max(1) => "</think>",
                    _ => tokens::word(self.id, index),
                })
            })
        })
    }

    pub fn phase_text(&self, phase: Phase) -> String {
        self.text(self.span(phase)).to_string()
    }

    pub fn finish_reason(&self) -> &'static str {
        if self.capped { "length" } else { "stop" }
    }
}
