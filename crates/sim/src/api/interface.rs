//! What each API implements: a parser for its requests, and a writer for its replies.

use std::ops::Range;

use serde_json::Value;

use super::error::ApiError;
use super::events::{EventWriter, Framing};
use super::fields::json_object;
use super::reply::{Phase, Reply};
use super::tools::Tools;
use crate::tokens::Prompt;

/// One API. The defaults are OpenAI's.
pub trait Api: Sync {
    /// The fields of a request's body.
    fn read_body(&self, body: &[u8], _content_type: &str) -> Result<Value, ApiError> {
        json_object(body)
    }

    /// Checks a request's body, and reads what it asks for.
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError>;

    fn error_body(&self, error: &ApiError) -> Value {
        error.openai_body()
    }

    /// Writes the events that end a stream in failure.
    fn write_error(&self, error: &ApiError, out: &mut EventWriter) {
        out.data(self.error_body(error));
    }

    /// Whether a stream always holds a tool call back until its last token.
    fn holds_calls(&self) -> bool {
        false
    }
}

/// Formats the reply to one request. It holds the request's settings that only its own API knows.
///
/// An API that never streams implements only `body`, and one that always does leaves that out.
pub trait ReplyWriter {
    /// The reply when it is not streamed.
    fn body(&self, _reply: &Reply) -> Value {
        Value::Null
    }

    fn framing(&self) -> Framing {
        Framing::Sse
    }

    /// Writes the events before the first token.
    fn write_start(&self, _reply: &Reply, _out: &mut EventWriter) {}

    /// Writes the events for `tokens`, which all lie in `phase`.
    fn write_tokens(&self, _reply: &Reply, _phase: Phase, _tokens: Range<u32>, _out: &mut EventWriter) {}

    /// Writes the events after the last token.
    fn write_end(&self, _reply: &Reply, _out: &mut EventWriter) {}
}

/// What a request asks of the model, in terms that all APIs share.
pub struct ModelRequest {
    pub prompt: Prompt,
    /// For a batch of inputs, the tokens in the longest one. Only that one must fit in the context.
    pub longest_input: Option<u32>,
    pub max_tokens: Option<u32>,
    /// Whether to reason, where the request says.
    pub think: Option<bool>,
    pub tools: Tools,
    pub stream: bool,
    pub writer: Box<dyn ReplyWriter>,
}

impl ModelRequest {
    /// A request that has no output cap and no tools, and is not streamed.
    pub fn new(prompt: Prompt, writer: impl ReplyWriter + 'static) -> Self {
        let writer = Box::new(writer);
        Self {
            prompt,
            longest_input: None,
            max_tokens: None,
            think: None,
            tools: Tools::default(),
            stream: false,
            writer,
        }
    }
}
