//! Reads the facts about Ollama's models from `/api/tags`, `/api/ps` and `/api/show`. The last takes one request for
//! each model.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use net::{HttpRequest, ServerClient};
use record::{Engine, Model, Target};
use serde_json::{Value, json};

use super::models::{copy_fields, index_by};
use super::pages::{FOLLOW_UP_TIMEOUT, Pages, json_body, parse_limit};
use crate::engines::Page;

/// `/api/show` reads the model's file on the server, so only this many requests are sent at once.
const SHOW_CONCURRENCY: usize = 4;
/// In a larger library, the remaining models are described only once a run uses them.
const MAX_SHOW_REQUESTS: usize = 64;

// Keys in a model's `meta`.
const TRAINED_CONTEXT_KEY: &str = "trained_context_tokens";
const WEIGHTS_DIGEST_KEY: &str = "weights_sha256";
const SHA256_HEX_DIGITS: usize = 64;

/// Reads `model`'s served context again. Ollama states it only for a loaded model, so call this after the preflight
/// requests. It does nothing on other engines, and leaves `target` as it is if the server does not answer.
pub fn refresh_context(server: &ServerClient, target: &mut Target, model: &str) {
    let found = target.models.iter().position(|listed| listed.id == model);
    let Some(index) = found.filter(|_| target.engine == Engine::Ollama || target.simulated) else { return };
    let models = &mut target.models;
    if !models[index].meta.contains_key(TRAINED_CONTEXT_KEY) {
        read_show_page(server, &mut models[index], FOLLOW_UP_TIMEOUT);
    }
    let mut pages = Pages::new(server, None);
    pages.fetch(&[Page::OllamaLoaded], FOLLOW_UP_TIMEOUT);
    let loaded = index_by(pages.items((Page::OllamaLoaded, "/models")), "name");
    // Models with the same weights share one Ollama process, which is listed under the name that started it.
    let weights = models[index].meta.get(WEIGHTS_DIGEST_KEY);
    let same_weights =
        models.iter().filter(|other| weights.is_some() && other.meta.get(WEIGHTS_DIGEST_KEY) == weights);
    let running =
        [model].into_iter().chain(same_weights.map(|other| other.id.as_str())).find_map(|id| loaded.get(id));
    if let Some(running) = running {
        mark_loaded(&mut models[index], running);
    }
}

/// Adds what `/api/tags`, `/api/ps` and, for as many models as `budget` allows, `/api/read_show_page` say.
pub(super) fn describe(pages: &Pages, models: &mut [Model], budget: Duration) {
    let tags = index_by(pages.items((Page::OllamaTags, "/models")), "name");
    for model in models.iter_mut() {
        if let Some(tag) = tags.get(model.id.as_str()) {
            copy_fields(
                &mut model.meta,
                &tag["details"],
                &["family", "parameter_size", "quantization_level", "format"],
            );
            copy_fields(&mut model.meta, tag, &["size", "digest", "capabilities", "remote_host"]);
        }
    }
    let started = Instant::now();
    let threads = SHOW_CONCURRENCY.min(models.len());
    let waiting = Mutex::new(models.iter_mut().take(MAX_SHOW_REQUESTS));
    let next = || Some((waiting.lock().ok()?.next()?, budget.checked_sub(started.elapsed())?));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some((model, time_left)) = next() {
                    read_show_page(pages.server, model, time_left);
                }
            });
        }
    });
    let loaded = index_by(pages.items((Page::OllamaLoaded, "/models")), "name");
    for model in models {
        if let Some(running) = loaded.get(model.id.as_str()) {
            mark_loaded(model, running);
        }
    }
}

/// Whether `name` asks for a model in Ollama's cloud, which need not be listed locally.
pub(super) fn is_cloud_name(name: &str) -> bool {
    let tag = name.rsplit_once(':').map(|(_, tag)| tag.to_ascii_lowercase());
    tag.is_some_and(|tag| tag == "cloud" || tag.ends_with("-cloud"))
}

/// Adds what `running`, the model's item in `/api/ps`, says.
fn mark_loaded(model: &mut Model, running: &Value) {
    model.context_tokens = parse_limit(&running["context_length"]).or(model.context_tokens);
    model.meta.insert("loaded".into(), true.into());
    copy_fields(&mut model.meta, running, &["size_vram"]);
}

/// Adds what `/api/show` says about `model`.
fn read_show_page(server: &ServerClient, model: &mut Model, timeout: Duration) {
    let call = HttpRequest::post(server.endpoint.root_url("/api/show"), &json!({"model": model.id}));
    let Some(page) = server.send(HttpRequest { timeout, ..call }).ok().as_ref().and_then(json_body) else {
        return;
    };
    copy_fields(&mut model.meta, &page, &["capabilities", "remote_host"]);
    let trained = trained_context(&page["model_info"]);
    model.meta.extend(trained.map(|tokens| (TRAINED_CONTEXT_KEY.to_owned(), tokens.into())));
    model.meta.extend(
        weights_digest(&page["modelfile"]).map(|digest| (WEIGHTS_DIGEST_KEY.to_owned(), digest.into())),
    );

    let in_cloud = is_cloud_name(&model.id) || model.meta.contains_key("remote_host");
    let parameters = page["parameters"].as_str().unwrap_or_default();
    let num_ctx = parameters.lines().find_map(|line| parse_limit(&line.strip_prefix("num_ctx ")?.into()));
    // Ollama serves no more than the trained length, whatever the Modelfile asks for.
    let served = num_ctx.map(|num_ctx| num_ctx.min(trained.unwrap_or(num_ctx)));
    model.context_tokens = if in_cloud { trained } else { served }.or(model.context_tokens);
}

/// The value of `ARCHITECTURE.context_length`. Keys with more dots describe a part of the model, such as its vision
/// encoder.
fn trained_context(info: &Value) -> Option<u64> {
    let fields = info.as_object()?;
    let is_own = |name: &str| name.split_once('.').is_some_and(|(_, rest)| rest == "context_length");
    fields.iter().find_map(|(name, value)| parse_limit(value).filter(|_| is_own(name)))
}

/// The digest in the name of the file that a Modelfile's `FROM` line points to.
fn weights_digest(modelfile: &Value) -> Option<&str> {
    let from = modelfile.as_str()?.lines().find(|line| line.starts_with("FROM "))?;
    from.rsplit_once("sha256-")?.1.get(..SHA256_HEX_DIGITS)
}
