//! Ollama's models, whose facts are spread over three routes, one of which takes a request for each model.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use net::{Call, Remote};
use record::{Engine, Model, Target};
use serde_json::{Value, json};

use super::SECOND_ROUND;
use super::models::{by_name, keep};
use super::pages::{Pages, json_of, limit};
use crate::engines::Page;

/// `/api/show` reads a model's file, so it is asked for a few models at a time, and not for a whole library.
const SHOWN_AT_ONCE: usize = 4;
const MOST_SHOWN: usize = 64;

const TRAINED_CONTEXT: &str = "trained_context_tokens";
const WEIGHTS: &str = "weights_sha256";

/// Reads `model`'s served context again. Ollama states it only for a loaded model, so this follows the trial
/// requests. It does nothing on other engines, and leaves `target` as it is where the server does not answer.
pub fn refresh_context(remote: &Remote, target: &mut Target, model: &str) {
    let found = target.models.iter().position(|listed| listed.id == model);
    let Some(at) = found.filter(|_| target.engine == Engine::Ollama || target.simulated) else { return };
    let models = &mut target.models;
    if !models[at].meta.contains_key(TRAINED_CONTEXT) {
        show(remote, &mut models[at], SECOND_ROUND);
    }
    let mut pages = Pages::new(remote, None);
    pages.fetch(&[Page::OllamaLoaded], SECOND_ROUND);
    let loaded = by_name(pages.items((Page::OllamaLoaded, "/models")), "name");
    // Models with the same weights share one runner, which is listed under the name that started it.
    let weights = models[at].meta.get(WEIGHTS);
    let twins = models.iter().filter(|other| weights.is_some() && other.meta.get(WEIGHTS) == weights);
    let running = [model].into_iter().chain(twins.map(|twin| twin.id.as_str())).find_map(|id| loaded.get(id));
    if let Some(running) = running {
        mark_loaded(&mut models[at], running);
    }
}

/// Adds what `/api/tags`, `/api/ps` and, for as many models as `budget` allows, `/api/show` say.
pub(super) fn describe(pages: &Pages, models: &mut [Model], budget: Duration) {
    let tags = by_name(pages.items((Page::OllamaTags, "/models")), "name");
    for model in models.iter_mut() {
        if let Some(tag) = tags.get(model.id.as_str()) {
            keep(
                &mut model.meta,
                &tag["details"],
                &["family", "parameter_size", "quantization_level", "format"],
            );
            keep(&mut model.meta, tag, &["size", "digest", "capabilities", "remote_host"]);
        }
    }
    let started = Instant::now();
    let threads = SHOWN_AT_ONCE.min(models.len());
    let waiting = Mutex::new(models.iter_mut().take(MOST_SHOWN));
    let next = || Some((waiting.lock().ok()?.next()?, budget.checked_sub(started.elapsed())?));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some((model, time_left)) = next() {
                    show(pages.remote, model, time_left);
                }
            });
        }
    });
    let loaded = by_name(pages.items((Page::OllamaLoaded, "/models")), "name");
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

fn mark_loaded(model: &mut Model, running: &Value) {
    model.context_tokens = limit(&running["context_length"]).or(model.context_tokens);
    model.meta.insert("loaded".into(), true.into());
    keep(&mut model.meta, running, &["size_vram"]);
}

fn show(remote: &Remote, model: &mut Model, timeout: Duration) {
    let call = Call::post(remote.endpoint.root_url("/api/show"), &json!({"model": model.id}));
    let Some(shown) = remote.send(Call { timeout, ..call }).ok().as_ref().and_then(json_of) else { return };
    keep(&mut model.meta, &shown, &["capabilities", "remote_host"]);
    let trained = trained_context(&shown["model_info"]);
    model.meta.extend(trained.map(|tokens| (TRAINED_CONTEXT.to_owned(), tokens.into())));
    model.meta.extend(weights(&shown["modelfile"]).map(|digest| (WEIGHTS.to_owned(), digest.into())));

    let in_cloud = is_cloud_name(&model.id) || model.meta.contains_key("remote_host");
    let parameters = shown["parameters"].as_str().unwrap_or_default();
    let asked = parameters.lines().find_map(|line| limit(&line.strip_prefix("num_ctx ")?.into()));
    // Ollama serves no more than the trained length, whatever the Modelfile asks for.
    let served = asked.map(|asked| asked.min(trained.unwrap_or(asked)));
    model.context_tokens = if in_cloud { trained } else { served }.or(model.context_tokens);
}

fn trained_context(info: &Value) -> Option<u64> {
    let fields = info.as_object()?;
    let is_own = |name: &str| name.split_once('.').is_some_and(|(_, rest)| rest == "context_length");
    fields.iter().find_map(|(name, value)| limit(value).filter(|_| is_own(name)))
}

/// The digest in the name of the file that a Modelfile's `FROM` line points to.
fn weights(modelfile: &Value) -> Option<&str> {
    let from = modelfile.as_str()?.lines().find(|line| line.starts_with("FROM "))?;
    from.rsplit_once("sha256-")?.1.get(..64)
}
