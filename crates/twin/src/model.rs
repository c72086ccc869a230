//! The few numbers that describe an engine.

use std::ops::{Index, IndexMut};

use record::words;
use serde::{Deserialize, Serialize};

pub const UNLIMITED: u64 = u64::MAX;

/// What a step costs, and what a request costs before it reaches the engine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StepTimes {
    /// For every step, such as reading the weights.
    pub base_ms: f64,
    /// For each token that a step computes.
    pub token_ms: f64,
    /// Those two run side by side, as on a GPU. Otherwise they add up.
    pub overlap: bool,
    /// For each request that decodes.
    pub decode_ms: f64,
    /// For each token of those requests' contexts.
    pub context_token_ms: f64,
    /// For each pair of a prompt token and an earlier one.
    pub attention_pair_ms: f64,
    /// Outside the engine, for each request.
    pub overhead_ms: f64,
    /// The least time between two requests on their way into the engine.
    pub intake_ms: f64,
}

/// The work of one step.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Batch {
    pub tokens: u64,
    pub decoders: u64,
    pub context_tokens: u64,
    pub attention_pairs: f64,
}

impl Batch {
    /// Adds `tokens` of a prompt, of which `computed` are in the cache.
    pub fn add_prefill(&mut self, computed: u32, tokens: u32) {
        self.tokens += u64::from(tokens);
        self.attention_pairs += f64::from(tokens) * (f64::from(computed) + f64::from(tokens) / 2.0);
    }
}

impl StepTimes {
    pub(crate) const COUNT: usize = 7;

    pub(crate) fn each_mut(&mut self) -> [&mut f64; Self::COUNT] {
        [
            &mut self.base_ms,
            &mut self.token_ms,
            &mut self.decode_ms,
            &mut self.context_token_ms,
            &mut self.attention_pair_ms,
            &mut self.overhead_ms,
            &mut self.intake_ms,
        ]
    }

    pub(crate) fn each(mut self) -> [f64; Self::COUNT] {
        self.each_mut().map(|time| *time)
    }

    pub(crate) fn of(&self, batch: &Batch) -> f64 {
        let (base, compute) = (self.base_ms, self.token_ms * batch.tokens as f64);
        // The root is a smooth form of the larger of the two.
        let both = if self.overlap { (base * base + compute * compute).sqrt() } else { base + compute };
        both + self.decode_ms * batch.decoders as f64
            + self.context_token_ms * batch.context_tokens as f64
            + self.attention_pair_ms * batch.attention_pairs
    }
}

words! {
    /// How prompts share the engine with replies.
    #[derive(Default)]
    Prefill {
        /// A step holds a token of each reply, and pieces of prompts up to its budget.
        #[default]
        Chunked = "chunked",
        /// Prompts go first, in steps of their own, and decoding halts meanwhile.
        First = "first",
        /// Prompts are computed on another machine, one after another.
        Disaggregated = "disaggregated",
    }
}

words! {
    LimitName {
        Slots = "slots",
        StepTokens = "step_tokens",
        KvTokens = "kv_tokens",
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits<T> {
    /// Requests that run at once.
    pub slots: T,
    /// Tokens that one step computes.
    pub step_tokens: T,
    /// Tokens in the KV cache, which the prefix cache shares.
    pub kv_tokens: T,
}

impl<T> Limits<T> {
    pub fn from_fn(mut value: impl FnMut(LimitName) -> T) -> Self {
        Self {
            slots: value(LimitName::Slots),
            step_tokens: value(LimitName::StepTokens),
            kv_tokens: value(LimitName::KvTokens),
        }
    }
}

impl<T> Index<LimitName> for Limits<T> {
    type Output = T;

    fn index(&self, name: LimitName) -> &T {
        [&self.slots, &self.step_tokens, &self.kv_tokens][name as usize]
    }
}

impl<T> IndexMut<LimitName> for Limits<T> {
    fn index_mut(&mut self, name: LimitName) -> &mut T {
        match name {
            LimitName::Slots => &mut self.slots,
            LimitName::StepTokens => &mut self.step_tokens,
            LimitName::KvTokens => &mut self.kv_tokens,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Model {
    pub step: StepTimes,
    pub prefill: Prefill,
    /// Each is at least 1, and may be [`UNLIMITED`].
    pub limits: Limits<u64>,
    pub prefix_cache: bool,
}

impl Model {
    pub(crate) fn with_limit(mut self, name: LimitName, value: u64) -> Self {
        self.limits[name] = value.max(1);
        self
    }

    /// The time for the rest of a prompt on a machine that has nothing else to do.
    pub(crate) fn prefill_alone_ms(&self, mut computed: u32, prompt_tokens: u32) -> f64 {
        let mut total = 0.0;
        while computed < prompt_tokens {
            let (mut batch, tokens) =
                (Batch::default(), self.limits.step_tokens.min((prompt_tokens - computed).into()));
            batch.add_prefill(computed, tokens as u32);
            (total, computed) = (total + self.step.of(&batch), computed + tokens as u32);
        }
        total
    }
}
