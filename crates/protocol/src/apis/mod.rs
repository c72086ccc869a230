//! The table of APIs. Each module writes one API's request bodies and reads its events.

mod embeddings;
mod messages;
mod ollama;
mod openai;
mod responses;

use record::{Api, Failure, Image, Message, Prompt, Role};
use serde_json::{Value, json};

pub use self::messages::LEAST_THINKING_BUDGET;
use crate::framing::Framing;
use crate::reply::Collector;
use crate::request::{Ask, Encoder, Field};

/// Where an API is served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Under the version segment, usually `/v1`.
    Versioned(&'static str),
    Root(&'static str),
}

pub(crate) struct Dialect {
    route: Route,
    pub framing: Framing,
    pub fields: &'static [Field],
    /// Streams give a finish reason and then `[DONE]`, rather than one closing event.
    pub ends_with_done: bool,
    /// The body, but for the model's name.
    pub body: fn(&Encoder, Ask<'_>) -> Value,
    /// Reads one event, or the whole of a reply that is not streamed.
    pub read: fn(&[u8], &mut Collector) -> Result<(), Failure>,
}

pub(crate) fn dialect(api: Api) -> &'static Dialect {
    match api {
        Api::Chat => &openai::CHAT,
        Api::Completions => &openai::COMPLETIONS,
        Api::Responses => &responses::RESPONSES,
        Api::Messages => &messages::MESSAGES,
        Api::Embeddings => &embeddings::EMBEDDINGS,
        Api::OllamaChat => &ollama::CHAT,
        Api::OllamaGenerate => &ollama::GENERATE,
    }
}

pub fn route(api: Api) -> Route {
    dialect(api).route
}

/// The API that is served at a route such as `/chat/completions`.
pub fn api_at(path: &str) -> Option<Api> {
    Api::ALL
        .iter()
        .copied()
        .find(|&api| matches!(route(api), Route::Versioned(own) | Route::Root(own) if own == path))
}

/// Sets `body[name]` if there is a value.
fn set(body: &mut Value, name: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        body[name] = value.into();
    }
}

/// A prompt for an API that has no messages. A later turn starts with the bytes of the earlier one.
fn flat(prompt: &Prompt) -> Value {
    match prompt {
        Prompt::Messages(messages) => {
            messages.iter().map(|message| message.text.as_str()).collect::<Vec<_>>().join("\n\n").into()
        }
        Prompt::Ids(ids) => json!(ids),
        Prompt::Batch(texts) => json!(texts),
    }
}

/// A prompt's messages, each written by `write`.
fn each_message(prompt: &Prompt, write: impl Fn(&Message) -> Option<Value>) -> Value {
    match prompt {
        Prompt::Messages(messages) => messages.iter().filter_map(write).collect(),
        other => json!([{"role": Role::User, "content": flat(other)}]),
    }
}

/// A message whose content is its text, or with images a list of parts.
fn with_parts(message: &Message, text_type: &str, image: impl Fn(&Image) -> Value) -> Value {
    let content: Value = if message.images.is_empty() {
        message.text.as_str().into()
    } else {
        // The text leads, as its opening words are what keeps a prompt out of the prefix cache.
        [json!({"type": text_type, "text": message.text})]
            .into_iter()
            .chain(message.images.iter().map(image))
            .collect()
    };
    Value::from_iter([("role", message.role.as_str().into()), ("content", content)])
}

fn image_url(image: &Image) -> String {
    match image {
        Image::Inline { media_type, base64 } => format!("data:{media_type};base64,{base64}"),
        Image::Url(url) => url.clone(),
    }
}
