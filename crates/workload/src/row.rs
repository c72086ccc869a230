//! A workload file's rows, in one shape whatever the format.

use std::sync::{Arc, OnceLock};

use record::Nanos;
use session::{Image, Message, Role};

use crate::Tokenizer;
use crate::random::{hash_bytes, hash_u64};

/// Typical bytes per token, for English and for other scripts.
const ASCII_BYTES_PER_TOKEN: f64 = 4.5;
const NON_ASCII_BYTES_PER_TOKEN: f64 = 3.0;

/// One conversation of a file.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// The line on which it starts, from 1.
    pub line: u32,
    /// Its time, counted from the file's first row.
    pub at: Option<Nanos>,
    /// `None` leaves the choice to the spec.
    pub adapter: Option<Adapter>,
    pub class: Option<Arc<str>>,
    /// Never empty.
    pub turns: Vec<RowTurn>,
}

/// The LoRA adapter that a row asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Adapter {
    /// No adapter: the base model.
    Base,
    /// An index into the spec's list of adapters.
    Index(u32),
    Name(Arc<str>),
}

/// One request of a row.
#[derive(Debug, Clone, Default)]
pub struct RowTurn {
    pub input: Input,
    pub output: Output,
    pub think_time: Option<Nanos>,
    /// Hang up after this many chunks.
    pub cancel_after: Option<u32>,
    /// The number of synthetic images to add to any that the messages hold.
    pub images: u32,
}

/// Where a turn's prompt comes from.
#[derive(Debug, Clone, Default)]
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
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub id: u64,
    pub tokens: u32,
}

/// A prompt that the user supplied, in a file or with `--prompt`.
#[derive(Debug, Clone)]
pub enum SuppliedPrompt {
    Text(Arc<CountedText>),
    Ids(Arc<[u32]>),
}

impl SuppliedPrompt {
    /// A hash of the content, to recognise a prompt that is sent twice.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Ids(ids) => ids.iter().fold(0, |state, &id| hash_u64(state, id.into())),
            Self::Text(text) => text.messages.iter().fold(1, |state, message| {
                message.images.iter().fold(hash_bytes(state, message.text.as_bytes()), |state, image| {
                    match image {
                        Image::Inline { base64, .. } => hash_bytes(state, base64.as_bytes()),
                        Image::Url(url) => hash_bytes(state, url.as_bytes()),
                    }
                })
            }),
        }
    }
}

/// Where a turn's output length comes from.
#[derive(Debug, Clone, Default)]
pub enum Output {
    /// The row does not say.
    #[default]
    Unset,
    Tokens(u32),
    /// As long as this stored answer.
    LikeAnswer(Arc<CountedText>),
}

/// Messages with their token count. They are tokenized on first use, because a run often sends only a small
/// part of its dataset.
#[derive(Debug)]
pub struct CountedText {
    pub messages: Vec<Message>,
    /// The token count that the file states, or else an estimate from the text's size.
    pub estimate: u32,
    counted: OnceLock<Option<u32>>,
}

impl CountedText {
    pub fn new(messages: Vec<Message>, stated_tokens: Option<u32>) -> Arc<Self> {
        let estimate =
            || messages.iter().map(|message| estimate_tokens(&message.text)).fold(0, u32::saturating_add);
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
        self.messages.iter().map(|message| message.text.len()).sum()
    }

    /// The number of tokens, and whether a tokenizer counted them.
    pub fn tokens(&self, tokenizer: Option<&Tokenizer>) -> (u32, bool) {
        let counted = tokenizer.and_then(|tokenizer| {
            *self
                .counted
                .get_or_init(|| self.messages.iter().map(|message| tokenizer.count(&message.text)).sum())
        });
        (counted.unwrap_or(self.estimate), counted.is_some())
    }
}

/// Estimates a token count without a tokenizer.
fn estimate_tokens(text: &str) -> u32 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii as f64 / ASCII_BYTES_PER_TOKEN + (text.len() - ascii) as f64 / NON_ASCII_BYTES_PER_TOKEN).ceil()
        as u32
}
