//! The table of APIs. Each file describes one API, or one family of them.

mod embeddings;
mod messages;
mod ollama;
mod openai;
mod payloads;
mod rerank;
mod responses;
mod sglang;
mod speech;
mod transcription;

use record::Api;

pub(crate) use self::openai::constrains_reply;
pub use self::responses::min_cap_after_refusal;
pub use self::speech::asks_for_raw_audio;
use crate::descriptor::Descriptor;

/// The description of `api`.
pub fn descriptor(api: Api) -> &'static Descriptor {
    match api {
        Api::Chat => &openai::CHAT,
        Api::Completions => &openai::COMPLETIONS,
        Api::Responses => &responses::RESPONSES,
        Api::Messages => &messages::MESSAGES,
        Api::Embeddings => &embeddings::EMBEDDINGS,
        Api::Rerank => &rerank::RERANK,
        Api::OllamaChat => &ollama::CHAT,
        Api::OllamaGenerate => &ollama::GENERATE,
        Api::Transcription => &transcription::TRANSCRIPTION,
        Api::Speech => &speech::SPEECH,
        Api::SglangGenerate => &sglang::GENERATE,
    }
}

/// The API that is served at a route such as `/chat/completions`.
pub fn api_at(path: &str) -> Option<Api> {
    Api::ALL.iter().copied().find(|&api| descriptor(api).route.path() == path)
}
