//! SGLang's own route. Each event repeats the whole reply so far, as SGLang does by default.

use std::ops::Range;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::{optional_count, required_text_or_list};
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use crate::tokens::Prompt;

const DEFAULT_MAX_TOKENS: u32 = 128;

pub struct Generate;

struct CumulativeWriter;

impl Api for Generate {
    fn read_body(&self, body: &[u8], _: &str) -> Result<Value, ApiError> {
        let mut body = super::fields::json_object(body)?;
        // The engine looks for it where the other APIs have it.
        body["ignore_eos"] = body["sampling_params"]["ignore_eos"].clone();
        Ok(body)
    }

    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let prompt =
            required_text_or_list(body, if body["input_ids"].is_null() { "text" } else { "input_ids" })?;
        Ok(ModelRequest {
            max_tokens: optional_count(&body["sampling_params"], "max_new_tokens")?
                .or(Some(DEFAULT_MAX_TOKENS)),
            think: Some(false),
            stream: body["stream"] == true,
            ..ModelRequest::new(Prompt::raw(prompt), CumulativeWriter)
        })
    }
}

/// The reply up to its first `tokens` tokens.
fn so_far(reply: &Reply, tokens: u32) -> Value {
    let reason = (tokens == reply.output_tokens)
        .then(|| json!({"type": reply.finish_reason(["stop", "length", "stop"])}));
    json!({
        "text": reply.text(0..tokens).to_string(),
        "meta_info": {
            "id": format!("{:032x}", reply.id),
            "finish_reason": reason,
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": tokens,
            "cached_tokens": reply.timeline.cached_tokens,
        },
    })
}

impl ReplyWriter for CumulativeWriter {
    fn body(&self, reply: &Reply) -> Value {
        so_far(reply, reply.output_tokens)
    }

    fn write_tokens(&self, reply: &Reply, _: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        out.data(so_far(reply, tokens.end));
    }

    fn write_end(&self, _: &Reply, out: &mut EventWriter) {
        out.data("[DONE]");
    }
}
