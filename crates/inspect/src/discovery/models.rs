//! Builds the list of models, with their limits and metadata, from a server's pages.

use std::collections::{HashMap, HashSet};

use record::Model;
use serde_json::{Map, Value};

use super::pages::{Pages, limit};
use super::workers;
use crate::engines::{Page, Profile};

const MOST_MODELS: usize = 10_000;
const LONGEST_ID: usize = 1024;
/// Metadata goes into every result, which must stay readable: parsers limit nesting.
const DEEPEST_META: usize = 16;
const LARGEST_META: usize = 64 << 10;
/// For a value that is copied into every model.
const LARGEST_SHARED_META: usize = 1 << 10;

/// What is kept of an item of `/v1/models`, beside all of its `meta`.
const LISTED_FIELDS: [&str; 15] = [
    "voices",
    "max_model_len",
    "context_window",
    "context_length",
    "max_context_length",
    "max_input_tokens",
    "max_output_tokens",
    "max_tokens",
    "owned_by",
    "display_name",
    "aliases",
    "root",
    "parent",
    "capabilities",
    "type",
];

/// What is kept of the top level of `/info`.
const INFO_FIELDS: [&str; 14] = [
    "model_id",
    "model_sha",
    "model_dtype",
    "model_device_type",
    "model_pipeline_tag",
    "model_type",
    "max_total_tokens",
    "max_input_tokens",
    "max_input_length",
    "max_batch_total_tokens",
    "max_best_of",
    "max_concurrent_requests",
    "max_stop_sequences",
    "max_waiting_tokens",
];

/// The names under which servers state the served context. llama.cpp's `n_ctx_train` is not one of them.
const CONTEXT_FIELDS: [&str; 7] = [
    "max_model_len",
    "n_ctx",
    "max_total_tokens",
    "context_window",
    "context_length",
    "max_context_length",
    "max_input_tokens",
];

/// The longest prompt that the server takes, where it states that apart from the context.
pub fn input_limit(model: &Model) -> Option<u64> {
    first_limit(model, &["max_input_tokens", "max_input_length", "max_req_input_len"])
}

/// Whether the model makes embeddings and no text, where the server says.
pub fn is_embedding(model: &Model) -> Option<bool> {
    let says = |name: &str, word: &str| {
        model.meta.get(name).is_some_and(|value| value.get(word).is_some() || value.as_str() == Some(word))
    };
    let named = says("model_type", "embedding") || says("type", "embedding") || says("type", "embeddings");
    let by_capability = || Some(capable(model, "embedding")? && !capable(model, "completion")?);
    named.then_some(true).or_else(|| model.meta.get("is_embedding")?.as_bool()).or_else(by_capability)
}

/// Whether the model can think before it answers, where the server says.
pub fn thinks(model: &Model) -> Option<bool> {
    let parsed = model.meta.get("reasoning_parser").is_some_and(Value::is_string);
    parsed.then_some(true).or_else(|| capable(model, "thinking"))
}

/// Ollama lists capabilities by name; Anthropic maps each to `{"supported": …}`.
fn capable(model: &Model, name: &str) -> Option<bool> {
    match model.meta.get("capabilities")? {
        Value::Array(names) => Some(names.iter().any(|listed| listed == name)),
        other => other[name]["supported"].as_bool(),
    }
}

pub(super) fn read(pages: &Pages, profile: &Profile) -> Vec<Model> {
    let info = pages.json(Page::Info).unwrap_or(&Value::Null);
    // MindIE describes its models in an array; TGI has one, at the top level.
    let described = pages.items((Page::Info, "/models"));
    let sources: [(&[Value], &[&str]); 4] = [
        (pages.listed(), &["/id", "/name", ""]),
        (pages.items((Page::OllamaTags, "/models")), &["/name", "/model"]),
        (described, &["/model_id"]),
        (std::slice::from_ref(info), &["/model_id"]),
    ];
    let mut lists = sources.into_iter().map(|(items, id_at)| listed(items, id_at));
    let mut models = lists.find(|models| !models.is_empty()).unwrap_or_default();

    let mut shared = Map::new();
    keep(&mut shared, info, &INFO_FIELDS);
    for &(page, names) in profile.meta {
        keep(&mut shared, pages.json(page).unwrap_or(&Value::Null), names);
    }
    if let [only] = described {
        keep_all(&mut shared, only);
    }
    let shared: Vec<_> =
        shared.into_iter().filter(|(_, value)| fits(value, LARGEST_SHARED_META)).take(64).collect();
    let described = by_name(described, "model_id");
    let (context_tokens, max_concurrency) =
        (pages.limit(profile.context_tokens), pages.limit(profile.max_concurrency));
    let (contexts, concurrencies) =
        (pages.gauge(profile.context_gauge), pages.gauge(profile.concurrency_gauge));
    let [kv_blocks, block_tokens] = profile.kv_cache_gauges.map(|name| pages.gauge(name));
    let workers = workers::decoding(pages, models.len());
    for model in &mut models {
        if let Some(own) = described.get(model.id.as_str()) {
            keep_all(&mut model.meta, own);
        }
        for (name, value) in &shared {
            model.meta.entry(name).or_insert_with(|| value.clone());
        }
        let label = model.id.to_lowercase();
        let context_tokens = contexts.get(&label).copied().or(context_tokens);
        let max_concurrency =
            concurrencies.get(&label).zip(workers).map(|(each, n)| each * n).or(max_concurrency);
        let kv_tokens =
            || kv_blocks.get(&label)?.checked_mul(*block_tokens.get(&label)?)?.checked_mul(workers?);
        model.meta.extend(kv_tokens().map(|tokens| ("kv_cache_tokens".to_owned(), tokens.into())));
        model.context_tokens = first_limit(model, &CONTEXT_FIELDS).or(context_tokens);
        model.max_concurrency = first_limit(model, &["max_concurrent_requests"]).or(max_concurrency);
    }
    inherit_context(&mut models);
    models
}

fn listed(items: &[Value], id_at: &[&str]) -> Vec<Model> {
    let mut seen = HashSet::new();
    let named = items.iter().filter_map(|item| {
        let id = id_at.iter().find_map(|at| item.pointer(at)?.as_str())?;
        ((1..=LONGEST_ID).contains(&id.len()) && seen.insert(id)).then_some((id, item))
    });
    let model = |(id, item): (&str, &Value)| {
        let mut meta = Map::new();
        keep(&mut meta, item, &LISTED_FIELDS);
        meta.retain(|_, value| !value.is_null());
        keep_all(&mut meta, &item["meta"]);
        Model { id: id.to_owned(), meta, ..Model::default() }
    };
    named.take(MOST_MODELS).map(model).collect()
}

/// A LoRA adapter is listed with no limit of its own, and with its base model as `parent`.
fn inherit_context(models: &mut [Model]) {
    let known: HashMap<_, _> =
        models.iter().filter_map(|model| Some((model.id.clone(), model.context_tokens?))).collect();
    for model in models.iter_mut().filter(|model| model.context_tokens.is_none()) {
        model.context_tokens =
            model.meta.get("parent").and_then(|parent| known.get(parent.as_str()?)).copied();
    }
}

fn first_limit(model: &Model, names: &[&str]) -> Option<u64> {
    names.iter().find_map(|&name| limit(model.meta.get(name)?))
}

/// `items` by the text in their field `name`.
pub(super) fn by_name<'a>(items: &'a [Value], name: &str) -> HashMap<&'a str, &'a Value> {
    items.iter().filter_map(|item| Some((item[name].as_str()?, item))).collect()
}

/// Copies the fields `names` of `object` that `meta` lacks.
pub(super) fn keep(meta: &mut Map<String, Value>, object: &Value, names: &[&str]) {
    for &name in names {
        if let Some(value) = object.get(name).filter(|value| fits(value, LARGEST_META)) {
            meta.entry(name).or_insert_with(|| value.clone());
        }
    }
}

fn keep_all(meta: &mut Map<String, Value>, object: &Value) {
    let names = object.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    keep(meta, object, &names.filter(|name| name.len() <= LONGEST_ID).collect::<Vec<_>>());
}

fn fits(value: &Value, bytes: usize) -> bool {
    depth(value) <= DEEPEST_META && value.to_string().len() <= bytes
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
