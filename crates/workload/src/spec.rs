//! The workload that the user asked for, and the checks that need no file.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use record::{Nanos, words};
use serde::{Deserialize, Serialize};

use crate::agent_spec::AgentSpec;
use crate::{Error, ImageSize, Lengths};

/// The most turns in one conversation.
pub const MAX_TURNS: u32 = 10_000;

/// The documents in a rerank request without `--documents`.
const DEFAULT_DOCUMENTS: u32 = 10;
const MAX_INPUTS: u32 = 65_536;

/// A conversation is generated all at once, so this limit bounds its memory.
pub(crate) const MAX_CONVERSATION_TOKENS: u64 = 1 << 26;
/// The same for the synthetic images of one prompt.
const MAX_PROMPT_PIXELS: u64 = 1 << 30;

pub(crate) const HUB_SCHEME: &str = "hf://";

/// Where prompts come from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Synthetic,
    /// One text for every request.
    Prompt(String),
    /// A file, a folder, or `hf://datasets/…`.
    File(PathBuf),
    /// A recording to transcribe, or a folder of them.
    Audio(PathBuf),
}

impl Source {
    /// Whether it names a dataset on the Hugging Face hub.
    pub fn is_dataset(&self) -> bool {
        matches!(self, Self::File(path) if path.to_string_lossy().starts_with(HUB_SCHEME))
    }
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
        /// Shrink all synthetic lengths of its session by one factor.
        Scale = "scale",
        Send = "send",
    }
}

words! {
    /// Whose answers a session's history holds.
    Answers {
        /// The file's, or synthetic text of their length. Every server then gets the same prompts.
        Recorded = "recorded",
        Live = "live",
    }
}

words! {
    /// What synthetic text looks like.
    Filler {
        Prose = "prose",
        Code = "code",
    }
}

/// One kind of traffic. What is unset comes from the file, or has its default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub source: Source,
    /// Which part of a dataset on the hub is read.
    pub subset: Option<String>,
    pub split: Option<String>,
    /// Distributions of prompt lengths. Each is run with each of `output_tokens`.
    pub input_tokens: Vec<Lengths>,
    pub output_tokens: Vec<Lengths>,
    pub turns: Option<Turns>,
    /// The shortest and the longest pause between turns.
    pub think_time: Option<(Nanos, Nanos)>,
    /// Send a file's rows in a random order.
    pub shuffle: bool,
    /// Divides a file's times and pauses, so 2 replays it twice as fast.
    pub speed: Option<f64>,
    /// The range of times to keep, counted from the file's first row. The end is exclusive.
    pub window: Option<(Nanos, Nanos)>,
    /// What to do with requests that exceed the context; `None` makes them an error.
    pub too_long: Option<TooLong>,
    /// LoRA adapters, which conversations use in turn unless their row picks one.
    pub adapters: Vec<String>,
    /// Shared tokens that go before each conversation's first prompt, on top of its own length. Each value is run.
    pub prefix_tokens: Vec<u32>,
    /// How many different shared prefixes there are.
    pub prefix_groups: Option<u32>,
    /// The tokens in each of a trace's prefix blocks, unless its rows say.
    pub block_tokens: Option<u32>,
    /// Make every prompt start differently, so that none hits a prefix cache.
    pub cold: bool,
    /// Synthetic images in each conversation's first prompt.
    pub images: u32,
    pub image_size: Option<ImageSize>,
    /// The share of requests that the client cancels, from 0 to 1.
    pub cancel_share: f64,
    /// How many chunks a cancelled request reads first.
    pub cancel_after: Option<Lengths>,
    /// Inputs in each embeddings request. Each value is run.
    pub batch_size: Vec<u32>,
    /// Documents in each rerank request.
    pub documents: Option<u32>,
    pub history: Option<Answers>,
    /// Caps each pause between the steps of a session.
    pub max_pause: Option<Nanos>,
    pub filler: Option<Filler>,
    /// The names of our fields, each with the column or dotted path of the file that holds it.
    pub fields: Vec<(String, String)>,
    pub agent: AgentSpec,
}

impl Spec {
    /// Checks the settings against each other. No file is read.
    pub fn check(&self) -> Result<(), Error> {
        let is_file = matches!(self.source, Source::File(_));
        let is_single_text = self.turns.is_none() && self.images == 0;
        let is_audio = matches!(self.source, Source::Audio(_));
        let shapes_text = !(is_single_text && self.input_tokens.is_empty() && self.output_tokens.is_empty())
            || self.max_prefix_tokens() > 0;
        let problems = [
            (
                is_audio && shapes_text,
                "--audio goes with no lengths, prefixes, turns or images, as each recording is sent as it is",
            ),
            (self.shuffle && !is_file && !is_audio, "--shuffle needs --workload"),
            (self.block_tokens.is_some() && !is_file, "--block-tokens needs --workload"),
            (
                (self.split.is_some() || self.subset.is_some()) && !self.source.is_dataset(),
                "--split and --subset need --workload hf://datasets/OWNER/NAME",
            ),
            (self.speed.is_some() && !is_file, "--speed needs --workload"),
            (self.window.is_some() && !is_file, "--window needs --workload"),
            (!self.fields.is_empty() && !is_file, "--field needs --workload"),
            (
                self.agent.is_set() && self.source != Source::Synthetic,
                "the flags of a synthetic agent, and --preset coding-agent, go with neither --workload nor --prompt",
            ),
            (self.agent.is_set() && self.turns.is_none(), "the flags of a synthetic agent need --turns"),
            (self.turns == Some(Turns::All) && !is_file, "--turns all needs --workload"),
            (self.think_time.is_some() && self.turns.is_none() && !is_file, "--think-time needs --turns"),
            (matches!(&self.source, Source::Prompt(text) if text.trim().is_empty()), "--prompt is empty"),
            (self.adapters.iter().any(String::is_empty), "--adapters holds an empty name"),
            (
                self.max_batch_size() > Some(1) && !is_single_text,
                "--batch-size goes with neither turns nor images",
            ),
            (self.documents.is_some() && !is_single_text, "--documents goes with neither turns nor images"),
            (
                self.documents.is_some() && !self.batch_size.is_empty(),
                "give either --documents or --batch-size",
            ),
            (self.batch_size.contains(&0), "--batch-size is at least 1"),
            (self.prefix_groups == Some(0), "--prefix-groups is at least 1"),
            (self.block_tokens == Some(0), "--block-tokens is at least 1"),
            (
                self.speed.is_some_and(|speed| !(speed > 0.0 && speed.is_finite())),
                "--speed must be above zero",
            ),
        ];
        match problems.into_iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, message)) => Err(Error(message.into())),
            None => self.check_size(false),
        }
    }

    pub fn max_prefix_tokens(&self) -> u32 {
        self.prefix_tokens.iter().copied().max().unwrap_or(0)
    }

    pub fn max_batch_size(&self) -> Option<u32> {
        self.batch_size.iter().copied().max()
    }

    /// Whether any of its sizes is a list, which makes several stages.
    pub(crate) fn has_lists(&self) -> bool {
        let lists = [
            self.input_tokens.len(),
            self.output_tokens.len(),
            self.prefix_tokens.len(),
            self.batch_size.len(),
        ];
        lists.into_iter().any(|values| values > 1)
    }

    /// The most inputs that a request holds.
    pub fn inputs_per_request(&self, is_rerank: bool) -> u32 {
        self.documents.or(is_rerank.then_some(DEFAULT_DOCUMENTS)).or(self.max_batch_size()).unwrap_or(1)
    }

    /// Refuses sizes that are each in range, and absurd together. A rerank request has documents even if none are set.
    pub fn check_size(&self, is_rerank: bool) -> Result<(), Error> {
        let turns = match (&self.turns, &self.source) {
            (Some(Turns::Drawn(turns)), Source::Synthetic | Source::Prompt(_)) => turns.mean(),
            _ => 1.0,
        };
        let (input, inputs) = (
            self.input_tokens.iter().map(Lengths::mean).fold(0.0, f64::max),
            self.inputs_per_request(is_rerank),
        );
        let turns = self.agent.mean_steps(turns);
        let tokens =
            (input * turns + f64::from(self.max_prefix_tokens()) + f64::from(self.agent.first_tokens))
                * f64::from(inputs);
        Err(Error(if turns > MAX_TURNS.into() {
            format!("--turns is at most {MAX_TURNS}")
        } else if !(1..=MAX_INPUTS).contains(&inputs) {
            format!("a request holds from 1 to {MAX_INPUTS} inputs or documents, not {inputs}")
        } else if tokens > MAX_CONVERSATION_TOKENS as f64 {
            format!(
                "a conversation or a batch may hold at most {MAX_CONVERSATION_TOKENS} tokens, not {tokens:.0}"
            )
        } else if u64::from(self.images) * self.image_size.unwrap_or_default().pixels() > MAX_PROMPT_PIXELS {
            format!("the images of one prompt may hold at most {MAX_PROMPT_PIXELS} pixels")
        } else {
            return Ok(());
        }))
    }
}

/// Describes the spec in one line, leaving out defaults.
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |name: &str, lengths: &[Lengths]| {
            let all: Vec<_> = lengths.iter().map(Lengths::to_string).collect();
            (!all.is_empty()).then(|| format!("{name} {} tokens", all.join(",")))
        };
        let numbers = |list: &[u32]| list.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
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
                Source::File(path) if self.source.is_dataset() => path.display().to_string(),
                Source::File(path) | Source::Audio(path) => {
                    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
                }
            }),
            self.subset.as_ref().map(|name| format!("subset {name}")),
            self.split.as_ref().map(|name| format!("split {name}")),
            list("input", &self.input_tokens),
            list("output", &self.output_tokens),
            (self.max_prefix_tokens() > 0).then(|| {
                format!("prefix {} tokens{}", numbers(&self.prefix_tokens), groups.unwrap_or_default())
            }),
            self.turns.as_ref().map(|turns| format!("{turns} turns")),
            self.think_time.map(|pause| format!("think time {}", span(pause))),
            (self.agent.tool_tokens > 0).then(|| format!("tools {} tokens", self.agent.tool_tokens)),
            (self.agent.sub_agent_share > 0.0).then(|| "sub-agents".into()),
            self.agent.compact_at.map(|tokens| format!("compaction at {tokens} tokens")),
            self.history.map(|answers| format!("{answers} history")),
            self.max_pause.map(|pause| format!("pauses of at most {}s", pause.secs())),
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
            self.max_batch_size().map(|_| format!("batches of {}", numbers(&self.batch_size))),
            self.documents.map(|count| format!("{count} documents")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// One class of traffic in a weighted mix.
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
