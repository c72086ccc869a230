//! A workload file's rows, in one shape whatever the format.

use std::sync::{Arc, OnceLock};

use record::{Api, Nanos};
use serde::{Deserialize, Serialize};
use session::{Image, Message, Role};

use crate::random::{hash_bytes, hash_u64};
use crate::{Filler, Tokenizer};

/// Typical bytes per token, for English and for other scripts.
const ASCII_BYTES_PER_TOKEN: f64 = 4.5;
const NON_ASCII_BYTES_PER_TOKEN: f64 = 3.0;

/// Where a row starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The index of its file, among those of a folder.
    pub file: u32,
    /// The line, and the position among the file's rows. Both count from 1.
    pub line: u32,
    pub row: u32,
}

/// One session of a file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub origin: Origin,
    /// The id that its file gives it.
    pub id: Option<Arc<str>>,
    /// `None` leaves the choice to the spec.
    pub adapter: Option<Adapter>,
    pub class: Option<Arc<str>>,
    /// What its synthetic text looks like, unless the spec says.
    pub filler: Option<Filler>,
    /// The API that its file names.
    pub api: Option<Api>,
    /// Its stored answers go into the history only if the spec asks for them.
    pub prefers_live_history: bool,
    /// Never empty. A turn waits only for earlier ones.
    #[serde(with = "shared_tools")]
    pub turns: Vec<RowTurn>,
}

impl Row {
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut Image> {
        let texts = self.turns.iter_mut().filter_map(|turn| match &mut turn.input {
            Input::User(SuppliedPrompt::Text(text)) => Arc::get_mut(text),
            _ => None,
        });
        texts.flat_map(|text| &mut text.messages).flat_map(|message| &mut message.images)
    }
}

/// Stores each distinct set of tool definitions once. They take tens of kilobytes, and every turn has them.
mod shared_tools {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::RowTurn;

    pub fn serialize<S: Serializer>(turns: &[RowTurn], serializer: S) -> Result<S::Ok, S::Error> {
        let mut distinct: Vec<&Arc<str>> = Vec::new();
        let mut uses = Vec::new();
        for (turn, tools) in
            turns.iter().enumerate().filter_map(|(at, turn)| Some((at, turn.tools.as_ref()?)))
        {
            let known = distinct.iter().rposition(|&known| known == tools);
            uses.push((turn, known.unwrap_or(distinct.len())));
            distinct.extend(known.is_none().then_some(tools));
        }
        (turns, distinct, uses).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RowTurn>, D::Error> {
        let (mut turns, distinct, uses) =
            <(Vec<RowTurn>, Vec<Arc<str>>, Vec<(usize, usize)>)>::deserialize(deserializer)?;
        for (turn, tools) in uses {
            turns[turn].tools = distinct.get(tools).cloned();
        }
        Ok(turns)
    }
}

/// The LoRA adapter that a row asks for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Adapter {
    /// No adapter: the base model.
    Base,
    /// An index into the spec's list of adapters.
    Index(u32),
    Name(Arc<str>),
}

/// One request of a row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RowTurn {
    /// What it adds to its history.
    pub input: Input,
    pub output: Output,
    pub think_time: Option<Nanos>,
    /// Hang up after this many chunks.
    pub cancel_after: Option<u32>,
    /// The number of synthetic images to add to any that the messages hold.
    pub images: u32,
    /// `None` for a turn that follows the one before it, as in a chat.
    pub link: Option<Box<Link>>,
    pub fields: Option<BodyFields>,
    /// Its tool definitions as JSON, in the dialect of `fields`. [`Row`] stores them.
    #[serde(skip)]
    pub tools: Option<Arc<str>>,
    /// The size of synthetic tool definitions, for a turn that extends none.
    pub tool_tokens: u32,
    /// Its synthetic input is a tool's result, and a synthetic reply before it is the call.
    pub is_tool_result: bool,
    /// The index of the recording that it sends in place of any text.
    pub clip: Option<u32>,
}

/// A request's body fields, apart from its prompt, its cap and its tool definitions.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BodyFields {
    /// The API whose names and shapes they have.
    pub dialect: Api,
    /// A JSON object.
    pub json: Arc<str>,
    /// They are all that a logged request had, so no default is added.
    pub is_whole_request: bool,
}

/// A turn's place in its session's graph.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Link {
    /// 0 for the main agent.
    pub agent: u32,
    /// The turns that it waits for, beside the one that it extends.
    pub after: Vec<u32>,
    /// The turn from which its history comes.
    pub extends: Option<u32>,
    pub keep: Keep,
    pub reply: Reply,
}

impl Link {
    /// The link of the turn at `index` of a chat.
    pub fn in_chat(index: usize) -> Self {
        Self { extends: (index as u32).checked_sub(1), ..Self::default() }
    }
}

/// How much a turn keeps of the prompt that it extends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    #[default]
    All,
    Messages(u32),
    Tokens(u32),
}

/// What a file stores of the reply that stands between a turn's history and its input.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Reply {
    /// Nothing, so the server's own reply is used.
    #[default]
    NotStored,
    /// Only its length. With 0, no reply stands there.
    Tokens(u32),
    Text(Arc<CountedText>),
}

/// Where a turn's prompt comes from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Input {
    /// Synthetic text of a length that the spec draws.
    #[default]
    Drawn,
    /// Synthetic text of this length, which opens with these blocks.
    Length(u32, Box<[Block]>),
    User(SuppliedPrompt),
}

/// A prefix block of a trace, named by its hash id. Prompts that start with the same ids get the same leading
/// text.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Block {
    pub id: u64,
    pub tokens: u32,
}

/// A prompt that the user supplied, in a file or with `--prompt`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SuppliedPrompt {
    Text(Arc<CountedText>),
    Ids(Arc<[u32]>),
}

impl SuppliedPrompt {
    /// A hash of the content, to recognise a prompt that is sent twice.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Ids(ids) => ids.iter().fold(0, |state, &id| hash_u64(state, id.into())),
            Self::Text(text) => text.messages.iter().fold(1, hash_message),
        }
    }
}

/// Hashes what the model reads of `message` into `state`.
pub fn hash_message(state: u64, message: &Message) -> u64 {
    let images = message.images.iter().map(|image| match image {
        Image::Inline { base64, .. } => base64,
        Image::Url(url) => url.as_str(),
    });
    let parts = message.texts().chain(images);
    parts.fold(hash_u64(state, message.role as u64), |state, part| hash_bytes(state, part.as_bytes()))
}

/// The size of the text in `message`.
pub fn message_bytes(message: &Message) -> usize {
    message.texts().map(str::len).sum()
}

/// Where a turn's output length comes from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Output {
    /// The row does not say.
    #[default]
    Unset,
    Tokens(u32),
    /// A request's cap, which its real reply may have stayed far below.
    Cap(u32),
    /// As long as this stored answer.
    LikeAnswer(Arc<CountedText>),
}

impl Output {
    /// Whether it is a cap so high that it was most likely never meant as a length.
    pub fn is_high_cap(&self) -> bool {
        matches!(self, Self::Cap(1000..))
    }
}

/// Messages with their token count. They are tokenized on first use, because a run often sends only a small
/// part of its dataset.
#[derive(Debug, Serialize, Deserialize)]
pub struct CountedText {
    pub messages: Vec<Message>,
    /// The token count that the file states, or else an estimate from the text's size.
    pub estimate: u32,
    #[serde(skip)]
    counted: OnceLock<Option<u32>>,
}

impl CountedText {
    pub fn new(messages: Vec<Message>, stated_tokens: Option<u32>) -> Arc<Self> {
        let estimate =
            || messages.iter().flat_map(Message::texts).map(estimate_tokens).fold(0, u32::saturating_add);
        Arc::new(Self {
            estimate: stated_tokens.unwrap_or_else(estimate),
            messages,
            counted: OnceLock::new(),
        })
    }

    /// A single user message.
    pub fn plain(text: &str) -> Arc<Self> {
        Self::new(vec![Message::new(Role::User, text)], None)
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(message_bytes).sum()
    }

    /// The number of tokens, and whether a tokenizer counted them.
    pub fn tokens(&self, tokenizer: Option<&Tokenizer>) -> (u32, bool) {
        let counted = tokenizer.and_then(|tokenizer| {
            *self.counted.get_or_init(|| {
                self.messages.iter().flat_map(Message::texts).map(|text| tokenizer.count(text)).sum()
            })
        });
        (counted.unwrap_or(self.estimate), counted.is_some())
    }
}

/// Estimates a token count without a tokenizer.
pub fn estimate_tokens(text: &str) -> u32 {
    let ascii = if text.is_ascii() { text.len() } else { text.bytes().filter(u8::is_ascii).count() };
    (ascii as f64 / ASCII_BYTES_PER_TOKEN + (text.len() - ascii) as f64 / NON_ASCII_BYTES_PER_TOKEN).ceil()
        as u32
}
