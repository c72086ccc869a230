//! The routes on which the simulator describes itself and its models.

use serde_json::{Value, json};

use crate::api::Refusal;
use crate::engine::Engine;
use crate::request::Request;
use crate::service::read_body;
use crate::tokens::{Prompt, id_of};
use crate::{Config, NAME, VERSION};

/// The length that a posing Ollama's models were trained for, which is not the one that it serves.
const TRAINED_CONTEXT: u32 = 131_072;
const MODEL_BYTES: u64 = 8_500_000_000;

pub fn page(request: &Request, config: &Config, engine: &Engine) -> Result<Value, Refusal> {
    let Request { method, path, .. } = request;
    let models = config.models.iter();
    Ok(match (method.as_str(), path.as_str(), config.ollama) {
        ("GET", "/v1/models", _) => {
            json!({"object": "list", "data": models.map(|name| openai_model(name, config)).collect::<Value>()})
        }
        ("GET", "/health", false) => json!({"status": "ok"}),
        ("POST", "/tokenize", false) => tokenize(&read_body(request, config)?.0, config),
        ("GET", "/version", false) if config.disaggregated => json!({"version": VERSION}),
        ("GET", "/cluster_info", false) if config.disaggregated => json!({}),
        ("GET", "/api/version", true) => json!({"version": VERSION}),
        ("GET", "/api/tags", true) => {
            json!({"models": models.map(|name| ollama_model(name)).collect::<Value>()})
        }
        ("GET", "/api/ps", true) => {
            let loaded = models.enumerate().filter(|(index, _)| engine.is_loaded(*index)).map(|(_, name)| {
                let mut model = ollama_model(name);
                model["size_vram"] = MODEL_BYTES.into();
                model["context_length"] = config.context().into();
                model
            });
            json!({"models": loaded.collect::<Value>()})
        }
        ("POST", "/api/show", true) => read_body(request, config).map(|_| show(config))?,
        _ => return Err(Refusal::new(404, format!("there is no route {method} {path}"))),
    })
}

fn openai_model(name: &str, config: &Config) -> Value {
    let mut model = json!({"id": name, "object": "model", "created": 0, "owned_by": NAME});
    if !config.ollama {
        model["max_model_len"] = config.context().into();
    }
    model
}

fn tokenize(body: &Value, config: &Config) -> Value {
    let prompt = match &body["messages"] {
        Value::Null => Prompt::raw(&body["prompt"]),
        messages => Prompt::chat(&Value::Null, messages, &Value::Null),
    };
    json!({"count": prompt.count(), "max_model_len": config.context(), "tokens": prompt.0})
}

fn ollama_model(name: &str) -> Value {
    let digest = format!("{:064x}", id_of(name));
    json!({"name": name, "model": name, "size": MODEL_BYTES, "digest": digest, "details": details()})
}

fn details() -> Value {
    json!({"format": "gguf", "family": "sim", "families": ["sim"], "parameter_size": "8B", "quantization_level": "Q8_0"})
}

fn show(config: &Config) -> Value {
    let thinks = config.reasoning_tokens > 0 && !config.inline_think;
    json!({
        "details": details(),
        "model_info": {"general.architecture": "sim", "sim.context_length": TRAINED_CONTEXT.max(config.context())},
        "capabilities": Vec::from_iter(["completion"].into_iter().chain(thinks.then_some("thinking"))),
    })
}
