//! A workload file's rows, in one shape whatever the format.

use std::sync::{Arc, OnceLock};

use record::Nanos;
use session::{Image, Message, Role};

use crate::Tokenizer;
use crate::random::{mix, mix_bytes};

/// One conversation of a file.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// Where it starts in its file, from 1.
    pub line: u32,
    pub at: Option<Nanos>,
    /// `None` leaves the choice to the spec.
    pub adapter: Option<Adapter>,
    pub class: Option<Arc<str>>,
    /// Never empty.
    pub turns: Vec<RowTurn>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Adapter {
    Base,
    /// A place in the spec's list.
    Index(u32),
    Name(Arc<str>),
}

#[derive(Debug, Clone, Default)]
pub struct RowTurn {
    pub input: Input,
    pub output: Output,
    pub think_time: Option<Nanos>,
    pub cancel_after: Option<u32>,
    /// Synthetic images, beside any in the text.
    pub images: u32,
}

#[derive(Debug, Clone, Default)]
pub enum Input {
    /// Synthetic text of a length that the spec draws.
    #[default]
    Drawn,
    /// Synthetic text of this length, which opens with these blocks.
    Length(u32, Box<[Block]>),
    Given(Given),
}

/// A stretch of a prompt. Prompts that open with the same ids open with the same text.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub id: u64,
    pub tokens: u32,
}

/// A prompt that the user brought.
#[derive(Debug, Clone)]
pub enum Given {
    Text(Arc<Text>),
    Ids(Arc<[u32]>),
}

impl Given {
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Ids(ids) => ids.iter().fold(0, |state, &id| mix(state, id.into())),
            Self::Text(text) => text.messages.iter().fold(1, |state, message| {
                message.images.iter().fold(mix_bytes(state, message.text.as_bytes()), |state, image| {
                    match image {
                        Image::Inline { base64, .. } => mix_bytes(state, base64.as_bytes()),
                        Image::Url(url) => mix_bytes(state, url.as_bytes()),
                    }
                })
            }),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub enum Output {
    #[default]
    Unset,
    Tokens(u32),
    /// As long as this stored answer.
    Like(Arc<Text>),
}

/// Messages whose tokens are counted when first needed, since a run often uses a sliver of its dataset.
#[derive(Debug)]
pub struct Text {
    pub messages: Vec<Message>,
    /// The file's own count, or a guess.
    pub estimate: u32,
    counted: OnceLock<Option<u32>>,
}

impl Text {
    pub fn new(messages: Vec<Message>, stated_tokens: Option<u32>) -> Arc<Self> {
        let guess =
            || messages.iter().map(|message| guess_tokens(&message.text)).fold(0, u32::saturating_add);
        Arc::new(Self { estimate: stated_tokens.unwrap_or_else(guess), messages, counted: OnceLock::new() })
    }

    pub fn plain(text: &str) -> Arc<Self> {
        Self::new(vec![Message::new(Role::User, text)], None)
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|message| message.text.len()).sum()
    }

    /// Its length, and whether a tokenizer counted it.
    pub fn tokens(&self, tokenizer: Option<&Tokenizer>) -> (u32, bool) {
        let counted = tokenizer.and_then(|tokenizer| {
            *self
                .counted
                .get_or_init(|| self.messages.iter().map(|message| tokenizer.count(&message.text)).sum())
        });
        (counted.unwrap_or(self.estimate), counted.is_some())
    }
}

/// English runs to about four and a half bytes a token, and other scripts to about three.
fn guess_tokens(text: &str) -> u32 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii as f64 / 4.5 + (text.len() - ascii) as f64 / 3.0).ceil() as u32
}
