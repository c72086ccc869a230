//! Counts tokens with the server's own tokenizer.

use net::{HttpRequest, ServerClient};
use record::Engine;
use serde_json::{Value, json};

use super::pages::json_body;
use crate::engines::profile;

/// The tokens in `text`, without a chat template. `None` where the engine has no route for it, or that fails.
pub fn count_tokens(server: &ServerClient, engine: Engine, model: &str, text: &str) -> Option<u32> {
    let tokenize = profile(engine).tokenize?;
    let mut body = json!({tokenize.text_field: text});
    if tokenize.takes_model {
        body["model"] = model.into();
    }
    if let Some(field) = tokenize.special_tokens_field {
        body[field] = false.into();
    }
    let reply = server.send(HttpRequest::post(server.endpoint.root_url(tokenize.route), &body)).ok()?;
    let count = match json_body(&reply)?.pointer(tokenize.count_pointer)? {
        Value::Array(tokens) => tokens.len() as u64,
        count => count.as_u64()?,
    };
    count.try_into().ok().filter(|&count| count > 0 || text.is_empty())
}
