//! Finds out what kind of model each is, and so which API it needs, and which voices it has.

use record::{Api, Model};
use serde_json::Value;

use super::models::has_capability;
use super::pages::Pages;
use crate::engines::Page;

/// Further voices are not saved. A page of voices is copied into every model.
const MAX_VOICES: usize = 256;
const MAX_VOICE_BYTES: usize = 200;
const MAX_MODELS_WITH_VOICES: usize = 64;

/// The fields of a model's metadata in which servers state its kind.
const KIND_FIELDS: [&str; 5] = ["model_type", "type", "task", "task_type", "endpoints"];
/// The words that they use there.
const KINDS: [(Api, &[&str]); 4] = [
    (Api::Rerank, &["rerank", "reranker"]),
    (Api::Embeddings, &["embed", "embedding", "embeddings"]),
    (Api::Speech, &["tts", "text-to-speech"]),
    (Api::Transcription, &["stt", "transcribe", "automatic-speech-recognition"]),
];
/// The parts of a name that suggest a kind.
const NAME_HINTS: [(Api, &[&str]); 4] = [
    (Api::Rerank, &["rerank", "cross-encoder", "ms-marco"]),
    (Api::Embeddings, &["embed"]),
    (Api::Speech, &["tts", "kokoro", "cosyvoice"]),
    (Api::Transcription, &["whisper", "transcribe", "parakeet", "asr"]),
];

/// The API of a model that writes no text, where the server says what it is.
pub fn stated_api(model: &Model) -> Option<Api> {
    let mentions = |value: &Value, word: &str| match value {
        Value::Array(words) => words.iter().any(|it| it == word),
        other => other.get(word).is_some() || other == word,
    };
    let is_stated = |word: &&str| {
        KIND_FIELDS.iter().filter_map(|name| model.meta.get(*name)).any(|value| mentions(value, word))
            || (has_capability(model, word) == Some(true)
                && has_capability(model, "completion") == Some(false))
    };
    let by_word = KINDS.iter().find(|(_, words)| words.iter().any(is_stated)).map(|(api, _)| *api);
    // SGLang says this of a reranker too.
    let pools = model.meta.get("is_embedding").is_some_and(|value| value == true);
    let of_pooling = || likely_api(model).filter(|&api| api == Api::Rerank).unwrap_or(Api::Embeddings);
    by_word.or_else(|| pools.then(of_pooling))
}

/// The API that its name or its voices suggest. Only a request can tell whether that is right.
pub fn likely_api(model: &Model) -> Option<Api> {
    let name = model.id.to_lowercase();
    let by_name = NAME_HINTS.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
    by_name.map(|(api, _)| *api).or(voices(model).next().map(|_| Api::Speech))
}

/// The names of the model's voices, in the server's order.
pub fn voices(model: &Model) -> impl Iterator<Item = &str> {
    model.meta.get("voices").and_then(Value::as_array).into_iter().flatten().filter_map(voice_name)
}

fn voice_name(voice: &Value) -> Option<&str> {
    let name = ["", "/id", "/voice_id", "/name"].iter().find_map(|at| voice.pointer(at)?.as_str());
    name.filter(|name| (1..=MAX_VOICE_BYTES).contains(&name.len()))
}

/// Adds to each model's metadata what other pages say of its kind and its voices.
pub(super) fn describe(pages: &Pages, models: &mut [Model]) {
    let lists = Page::VOICE_LISTS
        .into_iter()
        .flat_map(|page| ["/voices", "/data", ""].map(|at| pages.items((page, at))));
    let mut listed: Vec<_> = lists.flatten().filter_map(voice_name).take(MAX_VOICES).collect();
    // Some servers answer every path with their models.
    listed.retain(|name| models.iter().all(|model| model.id != *name));
    for model in models.iter_mut().take(MAX_MODELS_WITH_VOICES).filter(|_| !listed.is_empty()) {
        model.meta.entry("voices").or_insert_with(|| listed.as_slice().into());
    }
    // llama.cpp names the missing field on a route that it serves, and answers 501 on one that it does not.
    let misses = |page, field: &str| {
        let reply = pages.reply(page).and_then(Result::ok).filter(|reply| reply.status == 400);
        reply.is_some_and(|reply| protocol::error_message(&reply.body).contains(&format!("\"{field}\"")))
    };
    let routes = [(Page::EmptyRerank, "query", "rerank"), (Page::EmptyEmbeddings, "input", "embedding")];
    if let ([model], Some((.., kind))) =
        (models, routes.into_iter().find(|&(page, field, _)| misses(page, field)))
    {
        model.meta.insert("type".into(), kind.into());
    }
}
