//! How requests are treated differently when the simulator behaves as Ollama.

use serde_json::Value;

use crate::Config;
use crate::api::ApiError;
use crate::tokens::Prompt;

/// How many leading tokens Ollama keeps when it truncates a prompt.
const KEPT_LEADING_TOKENS: u32 = 4;
/// The longest output, as a multiple of the context window.
const MAX_OUTPUT_WINDOWS: u32 = 10;

/// Removes the fields that Ollama ignores. Like Ollama, it refuses `think` for a model that cannot think.
pub fn filter_fields(body: &mut Value, model: &str, config: &Config) -> Result<(), ApiError> {
    body["ignore_eos"].take();
    body["max_completion_tokens"].take();
    if let Some(options) = body["stream_options"].as_object_mut() {
        options.remove("continuous_usage_stats");
    }
    if config.reasoning_tokens == 0 && (body["think"] == true || body["think"].is_string()) {
        return Err(ApiError::new(400, format!("\"{model}\" does not support thinking")));
    }
    Ok(())
}

/// Silently cuts a prompt that is too long to about half the context window, as Ollama does. Returns how many tokens
/// may follow it. Ollama shifts its window while it generates, so the output may be longer than the window.
pub fn truncate_prompt(prompt: &mut Prompt, body: &Value, config: &Config) -> Result<u32, ApiError> {
    let num_ctx = body["options"]["num_ctx"].as_u64().and_then(|tokens| u32::try_from(tokens).ok());
    let window = num_ctx
        .filter(|&tokens| tokens > 0)
        .map_or(config.served_context(), |tokens| tokens.min(config.max_request_tokens()));
    let length = prompt.count();
    if length >= window {
        if body["truncate"] == false || body["shift"] == false {
            return Err(ApiError::new(400, "the input length exceeds the context length"));
        }
        let head = KEPT_LEADING_TOKENS.min(window);
        let kept = window - (window - head) / 2;
        prompt.0.drain(head as usize..(head + length - kept) as usize);
    }
    Ok((config.max_request_tokens() - prompt.count()).min(window.saturating_mul(MAX_OUTPUT_WINDOWS)))
}
