//! The routes on which the simulator describes itself and its models.

use serde_json::{Value, json};

use crate::api::{ApiError, Dialect, VOICES, read_prompt};
use crate::body::parse_body;
use crate::engine::Engine;
use crate::request::Request;
use crate::tokens::{Prompt, token_id};
use crate::{Config, NAME, VERSION};

/// The training context length that Ollama mode reports. As in the real Ollama, it differs from the served length.
const TRAINED_CONTEXT: u32 = 131_072;
/// The size that Ollama mode reports: about that of an 8B model at 8 bits.
const MODEL_BYTES: u64 = 8_500_000_000;

/// The JSON of a metadata route, or a 404.
pub fn page(request: &Request, config: &Config, engine: &dyn Engine) -> Result<Value, ApiError> {
    let Request { method, path, .. } = request;
    let models = config.models.iter();
    Ok(match (method.as_str(), path.as_str(), config.ollama) {
        ("GET", "/v1/models", _) => {
            json!({"object": "list", "data": models.map(|name| openai_model(name, config)).collect::<Value>()})
        }
        ("GET", "/v1/audio/voices", false) => json!({"voices": VOICES}),
        ("GET", "/health", false) => json!({"status": "ok"}),
        ("POST", "/tokenize", false) => tokenize(&parse_body(request, config)?.0, config)?,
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
                model["context_length"] = config.served_context().into();
                model
            });
            json!({"models": loaded.collect::<Value>()})
        }
        ("POST", "/api/show", true) => parse_body(request, config).map(|_| show_page(config))?,
        _ => return Err(ApiError::new(404, format!("there is no route {method} {path}"))),
    })
}

fn openai_model(name: &str, config: &Config) -> Value {
    let mut model = json!({"id": name, "object": "model", "created": 0, "owned_by": NAME});
    if !config.ollama {
        model["max_model_len"] = config.served_context().into();
    }
    model
}

fn tokenize(body: &Value, config: &Config) -> Result<Value, ApiError> {
    let prompt = match &body["messages"] {
        Value::Null => Prompt::raw(&body["prompt"]),
        _ => read_prompt(Dialect::Chat, body)?.0,
    };
    Ok(json!({"count": prompt.count(), "max_model_len": config.served_context(), "tokens": prompt.0}))
}

fn ollama_model(name: &str) -> Value {
    let digest = format!("{:064x}", token_id(name));
    json!({"name": name, "model": name, "size": MODEL_BYTES, "digest": digest, "details": model_details()})
}

fn model_details() -> Value {
    json!({"format": "gguf", "family": "sim", "families": ["sim"], "parameter_size": "8B", "quantization_level": "Q8_0"})
}

/// The body of Ollama's `/api/show`.
fn show_page(config: &Config) -> Value {
    let thinks = config.reasoning_tokens > 0 && !config.inline_think;
    json!({
        "details": model_details(),
        "model_info": {"general.architecture": "sim", "sim.context_length": TRAINED_CONTEXT.max(config.served_context())},
        "capabilities": Vec::from_iter(["completion", "tools"].into_iter().chain(thinks.then_some("thinking"))),
    })
}
