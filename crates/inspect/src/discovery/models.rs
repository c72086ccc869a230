//! Builds the list of models, with their limits and metadata, from a server's pages.

use std::collections::{HashMap, HashSet};

use protocol::ThinkingSwitch;
use record::Model;
use serde_json::{Map, Value};

use super::pages::{Pages, parse_limit};
use super::workers;
use crate::engines::{Page, Profile, deployment_of};

const MAX_MODELS: usize = 10_000;
/// For a model's id, and for the name of a metadata field.
const MAX_NAME_BYTES: usize = 1024;
/// Metadata is saved with every result. JSON parsers limit nesting, so a deeper value could make the result
/// unreadable.
const MAX_META_DEPTH: usize = 16;
/// For one metadata value, as JSON.
const MAX_META_BYTES: usize = 64 << 10;
/// For a value that is copied into every model.
const MAX_SHARED_META_BYTES: usize = 1 << 10;
const MAX_SHARED_META_FIELDS: usize = 64;

/// The fields of an item of `/v1/models` that are saved, in addition to everything in its `meta`.
const MODEL_LIST_FIELDS: [&str; 18] = [
    "voices",
    "task",
    "task_type",
    "endpoints",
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

/// The top-level fields of `/info` that are saved.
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

/// The adaptive way to switch thinking, for a model that says that it has it.
pub fn thinking_switch(model: &Model) -> Option<ThinkingSwitch> {
    let takes =
        |kind: &str| model.meta.get("capabilities")?["thinking"]["types"][kind]["supported"].as_bool();
    let off = if takes("disabled") == Some(false) && takes("between_tools") == Some(true) {
        "between_tools"
    } else {
        "disabled"
    };
    takes("adaptive")?.then_some(ThinkingSwitch::Adaptive { off })
}

/// Whether the model can think before it answers, where the server says.
pub fn thinks(model: &Model) -> Option<bool> {
    let has_parser = model.meta.get("reasoning_parser").is_some_and(Value::is_string);
    has_parser.then_some(true).or_else(|| has_capability(model, "thinking"))
}

/// Ollama lists capabilities by name; Anthropic maps each to `{"supported": …}`.
pub(super) fn has_capability(model: &Model, name: &str) -> Option<bool> {
    match model.meta.get("capabilities")? {
        Value::Array(names) => Some(names.iter().any(|listed| listed == name)),
        other => other[name]["supported"].as_bool(),
    }
}

/// The server's models, from the first page that lists any, with the limits and metadata from all its pages.
pub(super) fn read(pages: &Pages, profile: &Profile) -> Vec<Model> {
    if let Some(deployment) = deployment_of(&pages.server.endpoint) {
        return vec![Model { id: deployment.to_owned(), ..Model::default() }];
    }
    let info = pages.json(Page::Info).unwrap_or(&Value::Null);
    // MindIE describes its models in an array; TGI has one, at the top level.
    let info_models = pages.items((Page::Info, "/models"));
    let sources: [(&[Value], &[&str]); 4] = [
        (pages.listed_models(), &["/id", "/name", ""]),
        (pages.items((Page::OllamaTags, "/models")), &["/name", "/model"]),
        (info_models, &["/model_id"]),
        (std::slice::from_ref(info), &["/model_id"]),
    ];
    let mut lists = sources.into_iter().map(|(items, id_pointers)| models_from_list(items, id_pointers));
    let mut models = lists.find(|models| !models.is_empty()).unwrap_or_default();

    let mut shared = Map::new();
    copy_fields(&mut shared, info, &INFO_FIELDS);
    for &(page, names) in profile.meta {
        copy_fields(&mut shared, pages.json(page).unwrap_or(&Value::Null), names);
    }
    if let [only] = info_models {
        copy_all_fields(&mut shared, only);
    }
    let shared: Vec<_> = shared
        .into_iter()
        .filter(|(_, value)| is_within_limits(value, MAX_SHARED_META_BYTES))
        .take(MAX_SHARED_META_FIELDS)
        .collect();
    let info_models = index_by(info_models, "model_id");
    let (context_tokens, max_concurrency) =
        (pages.first_limit(profile.context_tokens), pages.first_limit(profile.max_concurrency));
    let (contexts, concurrencies) =
        (pages.gauge_by_model(profile.context_gauge), pages.gauge_by_model(profile.concurrency_gauge));
    let [kv_blocks, block_tokens] =
        [profile.kv_blocks_gauge, profile.block_tokens_gauge].map(|name| pages.gauge_by_model(name));
    let workers = workers::decode_worker_count(pages, models.len());
    for model in &mut models {
        if let Some(own) = info_models.get(model.id.as_str()) {
            copy_all_fields(&mut model.meta, own);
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

/// One model for each distinct id in `items`. An item's id is the string at the first of `id_pointers` that has one.
fn models_from_list(items: &[Value], id_pointers: &[&str]) -> Vec<Model> {
    let mut seen = HashSet::new();
    let named = items.iter().filter_map(|item| {
        let id = id_pointers.iter().find_map(|at| item.pointer(at)?.as_str())?;
        ((1..=MAX_NAME_BYTES).contains(&id.len()) && seen.insert(id)).then_some((id, item))
    });
    let model = |(id, item): (&str, &Value)| {
        let mut meta = Map::new();
        copy_fields(&mut meta, item, &MODEL_LIST_FIELDS);
        meta.retain(|_, value| !value.is_null());
        copy_all_fields(&mut meta, &item["meta"]);
        Model { id: id.to_owned(), meta, ..Model::default() }
    };
    named.take(MAX_MODELS).map(model).collect()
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

/// The limit in the first of the metadata fields `names` that holds one.
fn first_limit(model: &Model, names: &[&str]) -> Option<u64> {
    names.iter().find_map(|&name| parse_limit(model.meta.get(name)?))
}

/// Maps the string in each item's field `name` to the item.
pub(super) fn index_by<'a>(items: &'a [Value], name: &str) -> HashMap<&'a str, &'a Value> {
    items.iter().filter_map(|item| Some((item[name].as_str()?, item))).collect()
}

/// Copies the fields `names` from `object` to `meta`, except those that `meta` already has and those that are too
/// large.
pub(super) fn copy_fields(meta: &mut Map<String, Value>, object: &Value, names: &[&str]) {
    for &name in names {
        if let Some(value) = object.get(name).filter(|value| is_within_limits(value, MAX_META_BYTES)) {
            meta.entry(name).or_insert_with(|| value.clone());
        }
    }
}

fn copy_all_fields(meta: &mut Map<String, Value>, object: &Value) {
    let names = object.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    copy_fields(meta, object, &names.filter(|name| name.len() <= MAX_NAME_BYTES).collect::<Vec<_>>());
}

fn is_within_limits(value: &Value, bytes: usize) -> bool {
    depth(value) <= MAX_META_DEPTH && value.to_string().len() <= bytes
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
