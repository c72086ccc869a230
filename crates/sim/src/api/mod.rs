//! The APIs that the simulator serves. To add one, write a file that implements [`Api`], and add its row to `ROUTES`.

mod conversation;
mod embeddings;
mod error;
mod events;
mod fields;
mod history;
mod interface;
mod messages;
mod ollama;
mod openai;
mod reply;
mod rerank;
mod responses;
mod sglang;
mod speech;
mod tools;
mod transcription;

use serde_json::Value;

pub use self::error::ApiError;
pub use self::events::{EventWriter, Framing};
pub use self::fields::json_object;
pub use self::history::read_prompt;
pub use self::interface::{Api, ModelRequest, ReplyWriter};
pub use self::reply::{Calls, Phase, Reply};
pub use self::speech::VOICES;
pub use self::tools::{Dialect, ToolChoice, Tools};

const ROUTES: [(&str, &dyn Api); 13] = [
    ("/v1/chat/completions", &openai::OpenAi::Chat),
    ("/v1/completions", &openai::OpenAi::Completions),
    ("/v1/embeddings", &embeddings::Embeddings),
    ("/v1/rerank", &rerank::Rerank::Usual),
    ("/v2/rerank", &rerank::Rerank::Cohere),
    ("/rerank", &rerank::Rerank::Tei),
    ("/v1/audio/speech", &speech::Speech),
    ("/v1/audio/transcriptions", &transcription::Transcription),
    ("/generate", &sglang::Generate),
    ("/v1/responses", &responses::Responses),
    ("/v1/messages", &messages::Messages),
    ("/api/chat", &ollama::Ollama::Chat),
    ("/api/generate", &ollama::Ollama::Generate),
];

/// The API that is served at `path`.
pub fn at(path: &str) -> Option<&'static dyn Api> {
    ROUTES.iter().find(|(route, _)| *route == path).map(|(_, api)| *api)
}

/// The body of an error on `path`, in the format of the API there. All of Ollama's routes share one format, and any
/// other route uses OpenAI's.
pub fn error_body_at(path: &str, error: &ApiError) -> Value {
    let route = if path.starts_with("/api/") { "/api/chat" } else { path };
    at(route).map_or_else(|| error.openai_body(), |api| api.error_body(error))
}
