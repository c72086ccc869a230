//! The content of a reply, before an API gives it a format.

use std::fmt::{self, Display};
use std::ops::Range;

use serde_json::{Value, json};

use crate::engine::Timeline;
use crate::tokens::{self, Prompt, token_id};

/// The one key in the arguments of every call.
const ARGUMENT_KEY: &str = "input";

/// A part of the output. Reasoning comes before the answer, and tool calls come last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reasoning,
    Answer,
    /// The arguments of the tool call with this index.
    Call(u32),
}

/// A reply's tool calls, which share its tokens after the reasoning evenly. The default is a reply without any.
#[derive(Default)]
pub struct Calls {
    /// The tool of each call.
    pub names: Vec<String>,
    /// The last call ends before its JSON is closed.
    pub is_cut: bool,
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
    pub calls: Calls,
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

    /// The output tokens that are left after the reasoning, whether that is marked or inline.
    pub fn tokens_after_reasoning(&self) -> u32 {
        let reasoning = self.closing_tag_index().map_or(self.uncapped_reasoning_tokens, |index| index + 1);
        self.output_tokens.saturating_sub(reasoning)
    }

    /// The index of `</think>`, if the reply has inline reasoning.
    fn closing_tag_index(&self) -> Option<u32> {
        self.uncapped_reasoning_tokens.checked_sub(1).filter(|_| self.inline_think).map(|last| last.max(1))
    }

    pub fn call_count(&self) -> u32 {
        self.calls.names.len() as u32
    }

    /// The index of the first token of `call`. One past the last call, that is the end of the output.
    fn call_start(&self, call: u32) -> u32 {
        let tokens_left = u64::from(self.tokens_after_reasoning()) * u64::from(self.call_count() - call);
        self.output_tokens - tokens_left.checked_div(self.call_count().into()).unwrap_or(0) as u32
    }

    /// The indexes of the output tokens that belong to `phase`.
    pub fn span(&self, phase: Phase) -> Range<u32> {
        match phase {
            Phase::Reasoning => 0..self.reasoning_tokens(),
            Phase::Answer => self.reasoning_tokens()..self.call_start(0),
            Phase::Call(call) => self.call_start(call)..self.call_start(call + 1),
        }
    }

    /// The part of `tokens` in each phase that has any.
    pub fn split(&self, tokens: Range<u32>) -> impl Iterator<Item = (Phase, Range<u32>)> {
        let phases =
            [Phase::Reasoning, Phase::Answer].into_iter().chain((0..self.call_count()).map(Phase::Call));
        let parts = phases.map(move |phase| {
            let span = self.span(phase);
            (phase, span.start.max(tokens.start)..span.end.min(tokens.end))
        });
        parts.filter(|(_, part)| !part.is_empty())
    }

    /// The phases that have any tokens.
    pub fn phases(&self) -> impl Iterator<Item = Phase> {
        self.split(0..self.output_tokens).map(|(phase, _)| phase)
    }

    /// The index of `phase` among the reply's content blocks or output items.
    pub fn phase_index(&self, phase: Phase) -> usize {
        self.phases().take_while(|&earlier| earlier != phase).count()
    }

    fn word(&self, index: u32) -> &'static str {
        match self.closing_tag_index() {
            Some(_) if index == 0 => "<think>",
            Some(closing) if index == closing => "</think>",
            _ => tokens::word(self.id, index),
        }
    }

    /// The words of `tokens`, which need no escaping in JSON.
    pub fn text(&self, tokens: Range<u32>) -> impl Display {
        fmt::from_fn(move |out| {
            tokens.clone().try_for_each(|index| {
                out.write_str(if index == 0 { "" } else { " " })?;
                out.write_str(self.word(index))
            })
        })
    }

    /// The piece of a call's arguments that `tokens` make up. The whole is `{"input": "WORDS"}`, or `{}` for a call
    /// of one token. `quote` stands for each quotation mark, so that the piece can be written escaped.
    pub fn arguments(&self, call: u32, tokens: Range<u32>, quote: &'static str) -> impl Display {
        let span = self.span(Phase::Call(call));
        let closing = (!self.is_cut(call)).then(|| span.end - 1);
        fmt::from_fn(move |out| {
            tokens.clone().try_for_each(|index| match (index - span.start, Some(index) == closing) {
                (0, true) => out.write_str("{}"),
                (0, false) => write!(out, "{{{quote}{ARGUMENT_KEY}{quote}:"),
                (offset, is_closing) => {
                    write!(out, " {}{}", if offset == 1 { quote } else { "" }, self.word(index))?;
                    if is_closing { write!(out, "{quote}}}") } else { Ok(()) }
                }
            })
        })
    }

    /// A call's arguments as an object, which is empty if the call was cut short.
    pub fn arguments_object(&self, call: u32) -> Value {
        serde_json::from_str(&self.phase_text(Phase::Call(call))).unwrap_or_else(|_| json!({}))
    }

    pub fn call_name(&self, call: u32) -> &str {
        &self.calls.names[call as usize]
    }

    /// An id that no other call has. `prefix` is the API's.
    pub fn call_id(&self, prefix: &str, call: u32) -> String {
        format!("{prefix}_{}_{call}", self.id)
    }

    pub fn is_cut(&self, call: u32) -> bool {
        self.calls.is_cut && call + 1 == self.call_count()
    }

    /// The text or the arguments of `tokens`, which all lie in `phase`.
    pub fn piece(&self, phase: Phase, tokens: Range<u32>) -> String {
        match phase {
            Phase::Call(call) => self.arguments(call, tokens, "\"").to_string(),
            Phase::Reasoning | Phase::Answer => self.text(tokens).to_string(),
        }
    }

    pub fn phase_text(&self, phase: Phase) -> String {
        self.piece(phase, self.span(phase))
    }

    /// The tokens that the reply becomes when a later prompt carries it back. A call that was cut short cannot come
    /// back.
    pub fn token_ids(&self) -> Vec<u32> {
        let mut prompt = Prompt((0..self.call_start(0)).map(|index| token_id(self.word(index))).collect());
        for call in (0..self.call_count()).filter(|&call| !self.is_cut(call)) {
            prompt.add_call(self.call_name(call), &self.arguments_object(call));
        }
        prompt.0
    }

    /// Picks the API's word for why the reply ended.
    pub fn finish_reason(&self, [stop, length, calls]: [&'static str; 3]) -> &'static str {
        match (self.capped, self.call_count()) {
            (true, _) => length,
            (false, 0) => stop,
            (false, _) => calls,
        }
    }
}
