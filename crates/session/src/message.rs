//! One message of a conversation.

use std::sync::Arc;

use record::{Api, words};
use serde::{Deserialize, Serialize};

use crate::text::Text;

words! {
    /// Who wrote a message.
    Role {
        System = "system",
        User = "user",
        Assistant = "assistant",
    }
}

/// An image in a prompt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Image {
    Inline {
        media_type: String,
        base64: Arc<str>,
    },
    /// An address that the server fetches.
    Url(String),
}

/// A call of a tool by the assistant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which is usually a JSON object.
    pub arguments: String,
}

/// What a tool returned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The id and the name of the call that it answers. Most APIs need the id, and Ollama needs the name.
    pub call_id: String,
    pub name: String,
    pub content: Text,
}

/// A message as a log has it, with all that parsing loses: names, reasoning, signatures and cache marks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub api: Api,
    /// The JSON of its items in the request's list, separated by commas and without brackets. For a system prompt
    /// that the API takes in a field of its own, the JSON value of that field.
    pub items: Arc<str>,
}

/// A message, whose parts are sent in the order of these fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    /// The results of the calls in the message before. They come first, as every API requires.
    pub tool_results: Vec<ToolResult>,
    pub text: Text,
    pub images: Vec<Image>,
    pub tool_calls: Vec<ToolCall>,
    /// A request to the same API holds this in place of the parts.
    pub original: Option<Original>,
}

impl Message {
    /// A message that holds only text.
    pub fn new(role: Role, text: impl Into<Text>) -> Self {
        Self {
            role,
            tool_results: Vec::new(),
            text: text.into(),
            images: Vec::new(),
            tool_calls: Vec::new(),
            original: None,
        }
    }

    /// Whether it has text or images to send. A message with no other part counts as having its empty text.
    pub fn has_content(&self) -> bool {
        !self.text.is_empty()
            || !self.images.is_empty()
            || (self.tool_results.is_empty() && self.tool_calls.is_empty())
    }

    /// About how much memory its contents take.
    pub(crate) fn bytes(&self) -> usize {
        let images = self.images.iter().map(|image| match image {
            Image::Inline { base64, .. } => &**base64,
            Image::Url(url) => url,
        });
        let original = self.original.as_ref().map(|original| &*original.items);
        let calls = self.tool_calls.iter().map(|call| &*call.arguments);
        let others = calls.chain(images).chain(original).map(str::len);
        size_of::<Self>() + self.contents().map(Text::memory_bytes).chain(others).sum::<usize>()
    }

    /// Its results' contents, and its text.
    pub fn contents(&self) -> impl Iterator<Item = &Text> {
        self.tool_results.iter().map(|result| &result.content).chain([&self.text])
    }

    pub fn contents_mut(&mut self) -> impl Iterator<Item = &mut Text> {
        self.tool_results.iter_mut().map(|result| &mut result.content).chain([&mut self.text])
    }

    /// The text of each of its parts, in order.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let results = self.tool_results.iter().map(|result| &*result.content);
        let calls = self.tool_calls.iter().flat_map(|call| [&*call.name, &*call.arguments]);
        results.chain(self.has_content().then_some(&*self.text)).chain(calls)
    }
}
