//! What the user asked for, and what one stage adds to it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use record::{Load, Nanos, Shard, words};
use serde::{Deserialize, Serialize};

use crate::{Error, ImageSize, Lengths, Sizing, Tokenizer};

/// The most turns in one conversation.
pub const MAX_TURNS: u32 = 10_000;

const DEFAULT_DOCUMENTS: u32 = 10;

/// A conversation is made in one piece, so these bound the memory that it takes.
pub(crate) const MAX_CONVERSATION_TOKENS: u64 = 1 << 26;
const MAX_PROMPT_PIXELS: u64 = 1 << 30;

/// Where prompts come from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Synthetic,
    /// One text for every request.
    Prompt(String),
    File(PathBuf),
}

/// How many turns a conversation has. A file's conversations are cut to it, and never lengthened.
#[derive(Debug, Clone, PartialEq)]
pub enum Turns {
    Drawn(Lengths),
    /// All that the file has.
    All,
}

impl FromStr for Turns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("all") { Ok(Self::All) } else { text.parse().map(Self::Drawn) }
    }
}

impl fmt::Display for Turns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drawn(count) => count.fmt(f),
            Self::All => f.write_str("all"),
        }
    }
}

record::serde_as_text!(Turns);

words! {
    /// What to do with a request that does not fit the model's context.
    TooLong {
        Skip = "skip",
        Clip = "clip",
        Send = "send",
    }
}

/// One kind of traffic. What is unset comes from the file, or has its default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub source: Source,
    /// Several form a grid with `output_tokens`.
    pub input_tokens: Vec<Lengths>,
    pub output_tokens: Vec<Lengths>,
    pub turns: Option<Turns>,
    /// The shortest and the longest pause between turns.
    pub think_time: Option<(Nanos, Nanos)>,
    pub shuffle: bool,
    pub speed: Option<f64>,
    /// The part of a file to keep, from its first time; the end is left out.
    pub window: Option<(Nanos, Nanos)>,
    /// `None` refuses the stage.
    pub too_long: Option<TooLong>,
    pub adapters: Vec<String>,
    /// Shared tokens that go before each conversation's first prompt, on top of its own length.
    pub prefix_tokens: u32,
    pub prefix_groups: Option<u32>,
    /// What each of a trace's hash ids stands for, where its rows do not say.
    pub block_tokens: Option<u32>,
    pub cold: bool,
    /// Synthetic images in each conversation's first prompt.
    pub images: u32,
    pub image_size: Option<ImageSize>,
    /// From 0 to 1.
    pub cancel_share: f64,
    pub cancel_after: Option<Lengths>,
    /// Inputs in each embeddings request.
    pub batch_size: Option<u32>,
    /// Documents in each rerank request.
    pub documents: Option<u32>,
}

impl Spec {
    /// Checks the settings against each other. No file is read.
    pub fn check(&self) -> Result<(), Error> {
        let is_file = matches!(self.source, Source::File(_));
        let is_plain = self.turns.is_none() && self.images == 0;
        let problems = [
            (self.shuffle && !is_file, "--shuffle needs --workload"),
            (self.block_tokens.is_some() && !is_file, "--block-tokens needs --workload"),
            (self.speed.is_some() && !is_file, "--speed needs --workload"),
            (self.window.is_some() && !is_file, "--window needs --workload"),
            (self.turns == Some(Turns::All) && !is_file, "--turns all needs --workload"),
            (self.think_time.is_some() && self.turns.is_none() && !is_file, "--think-time needs --turns"),
            (matches!(&self.source, Source::Prompt(text) if text.trim().is_empty()), "--prompt is empty"),
            (self.adapters.iter().any(String::is_empty), "--adapters holds an empty name"),
            (self.batch_size > Some(1) && !is_plain, "--batch-size goes with neither turns nor images"),
            (self.documents.is_some() && !is_plain, "--documents goes with neither turns nor images"),
            (
                self.documents.is_some() && self.batch_size.is_some(),
                "give either --documents or --batch-size",
            ),
            (self.prefix_groups == Some(0), "--prefix-groups is at least 1"),
            (self.block_tokens == Some(0), "--block-tokens is at least 1"),
            (
                self.speed.is_some_and(|speed| !(speed > 0.0 && speed.is_finite())),
                "--speed must be above zero",
            ),
        ];
        match problems.into_iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, message)) => Err(Error(message.into())),
            None => self.check_size().map_err(Error),
        }
    }

    /// How many inputs each request holds.
    pub(crate) fn inputs_per_request(&self, is_rerank: bool) -> u32 {
        self.documents.or(is_rerank.then_some(DEFAULT_DOCUMENTS)).or(self.batch_size).unwrap_or(1)
    }

    /// Refuses sizes that are each in range, and absurd together.
    fn check_size(&self) -> Result<(), String> {
        let turns = match (&self.turns, &self.source) {
            (Some(Turns::Drawn(turns)), Source::Synthetic | Source::Prompt(_)) => turns.mean(),
            _ => 1.0,
        };
        let input = self.input_tokens.iter().map(Lengths::mean).fold(0.0, f64::max);
        let tokens =
            (input * turns + f64::from(self.prefix_tokens)) * f64::from(self.inputs_per_request(false));
        if turns > MAX_TURNS.into() {
            Err(format!("--turns is at most {MAX_TURNS}"))
        } else if tokens > MAX_CONVERSATION_TOKENS as f64 {
            Err(format!(
                "a conversation or a batch may hold at most {MAX_CONVERSATION_TOKENS} tokens, not {tokens:.0}"
            ))
        } else if u64::from(self.images) * self.image_size.unwrap_or_default().pixels() > MAX_PROMPT_PIXELS {
            Err(format!("the images of one prompt may hold at most {MAX_PROMPT_PIXELS} pixels"))
        } else {
            Ok(())
        }
    }
}

/// Spells the spec in one line, leaving out defaults.
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |name: &str, lengths: &[Lengths]| {
            let all: Vec<_> = lengths.iter().map(Lengths::to_string).collect();
            (!all.is_empty()).then(|| format!("{name} {} tokens", all.join(",")))
        };
        let span = |(from, to): (Nanos, Nanos)| match to {
            Nanos::MAX => format!("{}s..", from.secs()),
            _ if from == to => format!("{}s", from.secs()),
            _ => format!("{}s..{}s", from.secs(), to.secs()),
        };
        let groups = self.prefix_groups.filter(|&count| count > 1).map(|count| format!(" in {count} groups"));
        let after = self.cancel_after.as_ref().map(|chunks| format!(" after {chunks} chunks"));
        let parts = [
            Some(match &self.source {
                Source::Synthetic => "synthetic".into(),
                Source::Prompt(text) => format!("prompt {:?}", record::excerpt(text, 40)),
                Source::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            }),
            list("input", &self.input_tokens),
            list("output", &self.output_tokens),
            (self.prefix_tokens > 0)
                .then(|| format!("prefix {} tokens{}", self.prefix_tokens, groups.unwrap_or_default())),
            self.turns.as_ref().map(|turns| format!("{turns} turns")),
            self.think_time.map(|pause| format!("think time {}", span(pause))),
            self.window.map(|window| format!("window {}", span(window))),
            self.speed.map(|speed| format!("speed {speed}")),
            self.block_tokens.map(|tokens| format!("blocks of {tokens} tokens")),
            self.shuffle.then(|| "shuffled".into()),
            self.cold.then(|| "cold".into()),
            self.too_long.map(|choice| format!("{choice} if too long")),
            (!self.adapters.is_empty()).then(|| format!("adapters {}", self.adapters.join(","))),
            (self.images > 0).then(|| format!("images {}", self.images)),
            self.image_size.map(|size| format!("image size {size}")),
            (self.cancel_share > 0.0)
                .then(|| format!("cancel {}{}", self.cancel_share, after.unwrap_or_default())),
            self.batch_size.map(|size| format!("batches of {size}")),
            self.documents.map(|count| format!("{count} documents")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// One part of a weighted mix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Class {
    /// What its conversations are reported under.
    pub name: Option<String>,
    /// Its share of the conversations, relative to the other weights.
    pub weight: f64,
    pub spec: Spec,
}

impl From<Spec> for Class {
    fn from(spec: Spec) -> Self {
        Self { name: None, weight: 1.0, spec }
    }
}

/// One cell of a grid of lengths. What it sets wins over the spec and the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cell {
    pub input_tokens: Option<Lengths>,
    pub output_tokens: Option<Lengths>,
}

/// How much a model can take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Context {
    /// Prompt and reply together.
    pub tokens: u32,
    /// What the chat template adds to a prompt.
    pub template_tokens: u32,
    /// A lower limit on the prompt alone, which some engines have.
    pub prompt_tokens: Option<u32>,
}

/// One stage of a workload. Lengths, arrivals and sharing follow from `seed` alone, so they are the same in
/// every stage; the text also follows from `salt`, `stage` and `warmup`.
#[derive(Clone)]
pub struct Settings {
    pub seed: u64,
    pub salt: String,
    pub stage: u32,
    /// Send synthetic stand-ins of the same lengths, which share nothing with any measured prompt.
    pub warmup: bool,
    /// An earlier stage has sent the user's own prompts to this model.
    pub sent_before: bool,
    pub load: Load,
    /// Turns over all shards. The last conversation is cut to it.
    pub requests: Option<u64>,
    /// An open loop ends here. In a closed loop it only lets a file repeat, and the caller has to stop.
    pub duration: Option<Nanos>,
    pub shard: Shard,
    pub cell: Cell,
    /// For what neither the cell, the spec nor the file sets.
    pub default_input: Lengths,
    pub default_output: Lengths,
    /// False where requests have no output length, as for embeddings.
    pub replies: bool,
    /// Each request is a query with documents to rerank.
    pub documents: bool,
    /// The server cannot take token ids, so send text of the same length and sharing.
    pub ids_as_text: bool,
    pub sizing: Sizing,
    /// Counts a file's own text, and decodes its ids. It is of use only if the workload `has_text` or `has_ids`.
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// What the spec's `too_long` is judged against.
    pub context: Option<Context>,
}

impl Settings {
    /// An unsharded stage with no end, and 512 tokens in and 128 out by default.
    pub fn new(load: Load) -> Self {
        Self {
            seed: 0,
            salt: String::new(),
            stage: 0,
            warmup: false,
            sent_before: false,
            load,
            requests: None,
            duration: None,
            shard: Shard::WHOLE,
            cell: Cell::default(),
            default_input: Lengths::exact(512),
            default_output: Lengths::exact(128),
            replies: true,
            documents: false,
            ids_as_text: false,
            sizing: Sizing::default(),
            tokenizer: None,
            context: None,
        }
    }
}
