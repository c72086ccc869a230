//! What one request asks about.

use crate::audio::Clip;
use crate::message::{Message, Role};
use crate::text::Text;

/// The input of one step, without the history that it carries.
#[derive(Debug, Clone, PartialEq)]
pub enum Payload {
    /// Usually one user message. A first step may open with a system prompt or a stored history.
    Messages(Vec<Message>),
    TokenIds(Vec<u32>),
    /// Several inputs of one embeddings request.
    Batch(Vec<String>),
    /// Documents to score against a query.
    Rerank {
        query: String,
        documents: Vec<String>,
    },
    /// A recording to transcribe.
    Audio(Box<Clip>),
}

impl Payload {
    /// One user message.
    pub fn text(text: impl Into<Text>) -> Self {
        Self::Messages(vec![Message::new(Role::User, text)])
    }

    /// Its messages; none for any other kind of payload.
    pub fn messages(&self) -> &[Message] {
        if let Self::Messages(messages) = self { messages } else { &[] }
    }

    /// Its texts for a person to read, with a blank line between them. Token ids are written as numbers,
    /// and a recording as its reference text.
    pub fn to_text(&self) -> String {
        match self {
            Self::Messages(messages) => {
                messages.iter().flat_map(Message::texts).collect::<Vec<_>>().join("\n\n")
            }
            Self::TokenIds(ids) => format!("{ids:?}"),
            Self::Batch(texts) => texts.join("\n\n"),
            Self::Rerank { query, documents } => format!("{query}\n\n{}", documents.join("\n\n")),
            Self::Audio(clip) => clip.reference.as_deref().unwrap_or_default().to_owned(),
        }
    }

    pub fn clip(&self) -> Option<&Clip> {
        if let Self::Audio(clip) = self { Some(clip) } else { None }
    }

    /// How many documents it has to be scored.
    pub fn documents(&self) -> Option<u32> {
        if let Self::Rerank { documents, .. } = self { Some(documents.len() as u32) } else { None }
    }

    /// About how much memory its contents take.
    pub fn bytes(&self) -> usize {
        match self {
            Self::TokenIds(ids) => size_of_val(&ids[..]),
            Self::Audio(clip) => clip.bytes.len(),
            Self::Messages(messages) => messages.iter().map(Message::bytes).sum(),
            Self::Batch(texts) | Self::Rerank { documents: texts, .. } => texts.iter().map(String::len).sum(),
        }
    }

    /// A guess at its size, on the high side, for text that nothing has counted.
    pub fn estimate_tokens(&self) -> u64 {
        const BYTES_PER_TOKEN: usize = 3;
        let bytes: usize = match self {
            Self::TokenIds(ids) => return ids.len() as u64,
            Self::Audio(clip) => return clip.estimate_tokens(),
            Self::Messages(messages) => messages.iter().flat_map(Message::texts).map(str::len).sum(),
            Self::Batch(texts) => texts.iter().map(String::len).sum(),
            // The model reads the query again with each document.
            Self::Rerank { query, documents } => documents.iter().map(|text| query.len() + text.len()).sum(),
        };
        (bytes / BYTES_PER_TOKEN) as u64
    }
}
