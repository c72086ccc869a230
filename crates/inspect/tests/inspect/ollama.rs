//! Ollama's models, whose context depends on what is loaded.

use std::sync::atomic::{AtomicBool, Ordering};

use record::Engine;
use serde_json::{Value, json};
use stub::Reply;
use tokometer_inspect::discovery::{refresh_context, stated_api, thinks};

use crate::support::{Stub, key_facts};

/// An Ollama with the models `names`, none of them loaded. `show` answers `/api/show` for a model.
fn ollama_with(names: Vec<String>, show: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Stub {
    let tags: Vec<Value> = names.iter().map(|name| json!({"name": name})).collect();
    Stub::new(move |request| match request.line().as_str() {
        "GET /api/version" => Reply::ok(json!({"version": "0.24.0"})),
        "GET /api/tags" => Reply::ok(json!({"models": tags})),
        "POST /api/show" => show(request.body["model"].as_str().unwrap()),
        _ => Reply::not_found(),
    })
}

#[test]
fn the_served_context_is_known_once_the_weights_are_loaded() {
    static LOADED: AtomicBool = AtomicBool::new(false);
    let stub = Stub::new(|request| match request.line().as_str() {
        "GET /api/version" => Reply::ok(json!({"version": "0.24.0"})),
        "GET /v1/models" => Reply::ok(include_str!("captures/ollama-v1-models.json")),
        "GET /api/tags" => Reply::ok(include_str!("captures/ollama-api-tags.json")),
        "POST /api/show" => Reply::ok(include_str!("captures/ollama-api-show.json")),
        "GET /api/ps" if LOADED.load(Ordering::Relaxed) => {
            Reply::ok(include_str!("captures/ollama-api-ps.json"))
        }
        _ => Reply::not_found(),
    });
    let expected = |think: Option<u32>, plain: Option<u32>| {
        json!(["ollama", "0.24.0", [["smollm2-think:latest", think, null], ["smollm2:latest", plain, null]]])
    };
    let mut target = stub.discover();
    assert_eq!(key_facts(&target), expected(None, None));
    let meta = &target.models[1].meta;
    assert_eq!(
        (&meta["trained_context_tokens"], &meta["quantization_level"]),
        (&json!(8192), &json!("Q8_0"))
    );

    LOADED.store(true, Ordering::Relaxed);
    assert_eq!(key_facts(&stub.discover()), expected(None, Some(1024)));
    refresh_context(&stub.remote, &mut target, "smollm2:latest");
    assert_eq!(key_facts(&target), expected(None, Some(1024)));
    // Only `smollm2` is listed as loaded, but the two have the same weights.
    refresh_context(&stub.remote, &mut target, "smollm2-think:latest");
    assert_eq!(key_facts(&target), expected(Some(1024), Some(1024)));
}

#[test]
fn a_modelfile_or_the_cloud_sets_the_context_and_capabilities_name_the_kind() {
    let stub = ollama_with(["set", "over", "big:cloud", "embed"].map(String::from).to_vec(), |name| {
        let (parameters, capabilities) = match name {
            "set" => ("stop   \"x\"\nnum_ctx                        2048", json!(["completion"])),
            "over" => ("num_ctx 99999", json!(["completion"])),
            "big:cloud" => ("", json!(["completion", "thinking"])),
            _ => ("", json!(["embedding"])),
        };
        let info = json!({"x.rope.scaling.original_context_length": 7, "x.context_length": 8192});
        Reply::ok(json!({"parameters": parameters, "capabilities": capabilities, "model_info": info}))
    });
    let models = stub.discover().models;
    let facts: Vec<_> =
        models.iter().map(|model| (model.context_tokens, thinks(model), stated_api(model))).collect();
    let (yes, no) = (Some(true), Some(false));
    assert_eq!(
        facts,
        [
            (Some(2048), no, None),
            (Some(8192), no, None),
            (Some(8192), yes, None),
            (None, no, Some(record::Api::Embeddings))
        ]
    );
}

#[test]
fn a_large_library_is_listed_whole_and_a_chosen_model_is_shown_later() {
    let names = (0..500).map(|index| format!("m{index}")).collect();
    let stub = ollama_with(names, |_| Reply::ok(json!({"capabilities": ["thinking"]})));
    let mut target = stub.discover();
    assert_eq!((target.models.len(), thinks(&target.models[499])), (500, None));
    assert!(stub.requests().len() < 100);
    refresh_context(&stub.remote, &mut target, "m499");
    assert_eq!(thinks(&target.models[499]), Some(true));
}

#[test]
fn hanging_descriptions_share_one_timeout() {
    let stub = ollama_with((0..500).map(|index| format!("m{index}")).collect(), |_| Reply::Hang);
    assert_eq!(stub.discover().models.len(), 500);
    assert!(stub.requests().iter().filter(|request| request.line() == "POST /api/show").count() <= 8);
}

#[test]
fn a_web_front_end_with_the_same_version_route_is_not_ollama() {
    let stub = Stub::new(|request| match request.line().as_str() {
        "GET /api/version" => Reply::ok(json!({"version": "0.6.5"})),
        _ => Reply::ok("<!doctype html>").header("content-type", "text/html"),
    });
    assert_eq!(stub.discover().engine, Engine::Unknown);
}
