//! What one stage adds to a workload: its load, its size, its seed and the model's limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use record::{Load, LoadSchedule, Nanos, Shard};

use crate::{Lengths, PromptSizer, Tokenizer};

const DEFAULT_INPUT_TOKENS: u32 = 512;
const DEFAULT_OUTPUT_TOKENS: u32 = 128;

/// One stage's choice from each list of sizes. Any may be unset.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StageLengths {
    pub input_tokens: Option<Lengths>,
    pub output_tokens: Option<Lengths>,
    /// These two are set only where their lists have several values.
    pub prefix_tokens: Option<u32>,
    pub batch_size: Option<u32>,
}

/// A model's context window, in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContextLimits {
    /// The limit on prompt and reply together.
    pub tokens: u32,
    /// What the chat template adds to a prompt.
    pub template_tokens: u32,
    /// A lower limit on the prompt alone, which some engines have.
    pub prompt_tokens: Option<u32>,
}

/// The settings of one stage.
///
/// Lengths, arrivals and shared prefixes depend on `seed` alone, so they are the same in every stage. The
/// text also depends on `salt`, `stage` and `warmup`.
#[derive(Clone)]
pub struct StageSettings {
    pub seed: u64,
    pub salt: String,
    pub stage: u32,
    /// Send synthetic prompts of the same lengths, which share no prefix with any measured prompt.
    pub warmup: bool,
    /// An earlier stage has sent the user's own prompts to this model.
    pub sent_before: bool,
    /// This many of the first sessions start at a drawn step.
    pub mid_sessions: u64,
    pub load: Load,
    /// The steps of an open loop's rate, which replace that of `load`.
    pub schedule: Option<LoadSchedule>,
    /// The number of requests over all shards. The last conversation is shortened to meet it.
    pub requests: Option<u64>,
    /// An open loop has no request due after this. A closed loop has no due times, so its caller must stop
    /// it, and this only lets a file repeat.
    pub duration: Option<Nanos>,
    pub shard: Shard,
    /// The lengths of this stage. They override the spec and the file.
    pub lengths: StageLengths,
    /// The lengths to use where `lengths`, the spec and the file give none.
    pub default_input: Lengths,
    pub default_output: Lengths,
    /// Whether requests have an output length. Embeddings and rerank requests have none.
    pub has_output_length: bool,
    /// Each request is a query with documents to rerank.
    pub documents: bool,
    /// The server cannot take token ids, so send text of the same length and sharing.
    pub ids_as_text: bool,
    pub sizer: PromptSizer,
    /// Counts a file's text, and decodes its token ids. Needed only if the workload `has_text` or `has_ids`.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// The model's limits, if known. The spec's `too_long` applies to requests that exceed them.
    pub context: Option<ContextLimits>,
    /// The settings of the classes that have a model or an API of their own, by name. Only what depends on those is read.
    pub classes: BTreeMap<String, Self>,
}

impl StageSettings {
    /// An unsharded stage with no end, and 512 tokens in and 128 out by default.
    pub fn new(load: Load) -> Self {
        Self {
            seed: 0,
            salt: String::new(),
            stage: 0,
            warmup: false,
            sent_before: false,
            mid_sessions: 0,
            load,
            schedule: None,
            requests: None,
            duration: None,
            shard: Shard::WHOLE,
            lengths: StageLengths::default(),
            default_input: Lengths::exact(DEFAULT_INPUT_TOKENS),
            default_output: Lengths::exact(DEFAULT_OUTPUT_TOKENS),
            has_output_length: true,
            documents: false,
            ids_as_text: false,
            sizer: PromptSizer::default(),
            tokenizer: None,
            context: None,
            classes: BTreeMap::new(),
        }
    }

    /// The settings for the class of this name.
    pub(crate) fn for_class(&self, name: Option<&str>) -> Self {
        let target = name.and_then(|name| self.classes.get(name)).unwrap_or(self);
        Self {
            default_input: target.default_input.clone(),
            default_output: target.default_output.clone(),
            has_output_length: target.has_output_length,
            documents: target.documents,
            ids_as_text: target.ids_as_text,
            sizer: target.sizer.clone(),
            context: target.context,
            ..self.clone()
        }
    }
}
