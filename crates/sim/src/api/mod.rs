//! The APIs: what a request body asks for, and the wire shape of its reply.

mod embeddings;
mod messages;
mod ollama;
mod openai;
mod rerank;
mod responses;

use std::fmt::{self, Display};
use std::ops::Range;

use serde_json::{Value, json};

use crate::engine::Timeline;
use crate::tokens::{self, Prompt};

const ROUTES: [(&str, &dyn Api); 8] = [
    ("/v1/chat/completions", &openai::OpenAi::Chat),
    ("/v1/completions", &openai::OpenAi::Completions),
    ("/v1/embeddings", &embeddings::Embeddings),
    ("/v1/rerank", &rerank::Rerank),
    ("/v1/responses", &responses::Responses),
    ("/v1/messages", &messages::Messages),
    ("/api/chat", &ollama::Ollama::Chat),
    ("/api/generate", &ollama::Ollama::Generate),
];

pub fn at(path: &str) -> Option<&'static dyn Api> {
    ROUTES.iter().find(|(route, _)| *route == path).map(|(_, api)| *api)
}

/// The body of an error on `path`, in the shape of the API there.
pub fn error_at(path: &str, refusal: &Refusal) -> Value {
    let family = if path.starts_with("/api/") { "/api/chat" } else { path };
    at(family).map_or_else(|| openai_error(refusal), |api| api.error(refusal))
}

/// One API. The methods that write events are called only for a request that it read as streamed.
pub trait Api: Sync {
    fn read(&self, body: &Value) -> Result<Ask, Refusal>;

    /// The reply when it is not streamed.
    fn whole(&self, reply: &Reply) -> Value;

    /// The events before the first token.
    fn open(&self, _reply: &Reply, _out: &mut Events) {}

    /// The events for `tokens`, which lie within one phase.
    fn tokens(&self, _reply: &Reply, _phase: Phase, _tokens: Range<u32>, _out: &mut Events) {}

    /// The events after the last token.
    fn close(&self, _reply: &Reply, _out: &mut Events) {}

    /// The events that end a stream in failure.
    fn fail(&self, refusal: &Refusal, out: &mut Events) {
        out.data(self.error(refusal));
    }

    fn error(&self, refusal: &Refusal) -> Value {
        openai_error(refusal)
    }

    fn framing(&self) -> Framing {
        Framing::Sse
    }
}

fn openai_error(refusal: &Refusal) -> Value {
    let Refusal { status, message } = refusal;
    json!({"error": {"message": message, "type": refusal.kind(), "param": null, "code": status}})
}

/// Why a request is not served.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    fn kind(&self) -> &'static str {
        match self.status {
            401 => "authentication_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            503 | 529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        }
    }
}

/// What a request asks for.
#[derive(Default)]
pub struct Ask {
    pub prompt: Prompt,
    /// The length that must fit in the context, where the prompt is a batch of inputs.
    pub longest_input: Option<u32>,
    pub max_tokens: Option<u32>,
    /// Whether to reason, where the request says.
    pub think: Option<bool>,
    pub stream: bool,
    pub options: Options,
}

/// What a request says about the form of its reply.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub usage: bool,
    pub continuous_usage: bool,
    pub vectors: embeddings::Vectors,
    /// How many documents to score.
    pub documents: usize,
}

/// The field `key`, which must be there and pass `fits`.
fn required<'a>(
    body: &'a Value,
    key: &str,
    fits: fn(&Value) -> bool,
    expected: &str,
) -> Result<&'a Value, Refusal> {
    Some(&body[key])
        .filter(|value| fits(value))
        .ok_or_else(|| Refusal::new(400, format!("`{key}` must be {expected}")))
}

fn message_list(body: &Value) -> Result<&Value, Refusal> {
    let fits = |list: &Value| {
        list.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_object))
    };
    required(body, "messages", fits, "a list of messages")
}

fn text_or_list<'a>(body: &'a Value, key: &str) -> Result<&'a Value, Refusal> {
    required(body, key, |value| value.is_string() || value.is_array(), "text or a list")
}

/// The optional count `key`.
fn count(body: &Value, key: &str) -> Result<Option<u32>, Refusal> {
    let fits = |value: &Value| value.is_null() || value.as_u64().is_some_and(|count| count > 0);
    let value = required(body, key, fits, "a whole number above zero")?;
    Ok(value.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX)))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reasoning,
    Answer,
}

/// All that a reply says.
pub struct Reply {
    pub id: u64,
    pub model: Value,
    /// Seconds since 1970.
    pub created: u64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// How long the reasoning would be if no cap cut it short.
    pub thought_tokens: u32,
    pub inline_think: bool,
    pub capped: bool,
    /// Whether to give vLLM's per-request `metrics`.
    pub vllm_metrics: bool,
    pub options: Options,
    pub timeline: Timeline,
}

impl Reply {
    /// The output tokens that are marked as reasoning on the wire.
    fn reasoning_tokens(&self) -> u32 {
        if self.inline_think { 0 } else { self.thought_tokens.min(self.output_tokens) }
    }

    fn span(&self, phase: Phase) -> Range<u32> {
        match phase {
            Phase::Reasoning => 0..self.reasoning_tokens(),
            Phase::Answer => self.reasoning_tokens()..self.output_tokens,
        }
    }

    /// The part of `tokens` in each phase that has any.
    pub fn split(&self, tokens: Range<u32>) -> impl Iterator<Item = (Phase, Range<u32>)> {
        let parts = [Phase::Reasoning, Phase::Answer].map(|phase| {
            let span = self.span(phase);
            (phase, span.start.max(tokens.start)..span.end.min(tokens.end))
        });
        parts.into_iter().filter(|(_, part)| !part.is_empty())
    }

    fn phases(&self) -> impl Iterator<Item = Phase> {
        self.split(0..self.output_tokens).map(|(phase, _)| phase)
    }

    /// The place of `phase` among the reply's blocks or items.
    fn index(&self, phase: Phase) -> u32 {
        u32::from(phase == Phase::Answer && self.reasoning_tokens() > 0)
    }

    /// The text of `tokens`, which needs no escaping in JSON.
    fn text(&self, tokens: Range<u32>) -> impl Display {
        let tagged = self.inline_think && self.thought_tokens > 0;
        fmt::from_fn(move |out| {
            tokens.clone().try_for_each(|index| {
                out.write_str(if index == 0 { "" } else { " " })?;
                out.write_str(match index {
                    0 if tagged => "<think>",
                    _ if tagged && index == (self.thought_tokens - 1).max(1) => "</think>",
                    _ => tokens::word(self.id, index),
                })
            })
        })
    }

    fn text_of(&self, phase: Phase) -> String {
        self.text(self.span(phase)).to_string()
    }

    fn finish_reason(&self) -> &'static str {
        if self.capped { "length" } else { "stop" }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Sse,
    Lines,
}

/// Events on their way to the wire.
pub struct Events<'a> {
    pub framing: Framing,
    pub text: &'a mut String,
}

impl Events<'_> {
    pub fn data(&mut self, data: impl Display) {
        let (start, end) = if self.framing == Framing::Sse { ("data: ", "\n\n") } else { ("", "\n") };
        self.write(format_args!("{start}{data}{end}"));
    }

    /// An event whose name is also the `type` of its data. `fields` is the rest of the data.
    fn named(&mut self, name: &str, fields: Value) {
        let mut data = serde_json::Map::from_iter([("type".to_owned(), name.into())]);
        if let Value::Object(fields) = fields {
            data.extend(fields);
        }
        self.write(format_args!("event: {name}\n"));
        self.data(Value::Object(data));
    }

    fn write(&mut self, text: fmt::Arguments) {
        // Writing to a string cannot fail.
        fmt::write(self.text, text).ok();
    }
}
