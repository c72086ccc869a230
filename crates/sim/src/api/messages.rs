//! Anthropic's Messages API.

use std::ops::Range;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::{optional_count, required_messages};
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use crate::tokens::Prompt;

pub struct Messages;

impl Api for Messages {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let max_tokens = optional_count(body, "max_tokens")?
            .ok_or_else(|| ApiError::new(400, "`max_tokens` is required"))?;
        let prompt = Prompt::chat(&body["system"], required_messages(body)?, &Value::Null);
        Ok(ModelRequest {
            max_tokens: Some(max_tokens),
            think: body["thinking"]["type"].as_str().map(|kind| kind != "disabled"),
            stream: body["stream"] == true,
            ..ModelRequest::new(prompt, Self)
        })
    }

    fn write_error(&self, error: &ApiError, out: &mut EventWriter) {
        out.named("error", self.error_body(error));
    }

    fn error_body(&self, error: &ApiError) -> Value {
        json!({"type": "error", "error": {"type": error.kind(), "message": error.message}})
    }
}

impl ReplyWriter for Messages {
    fn body(&self, reply: &Reply) -> Value {
        let mut message = empty_message(reply);
        message["content"] = reply.phases().map(|phase| block(phase, &reply.phase_text(phase))).collect();
        message["stop_reason"] = stop_reason(reply).into();
        message["usage"] = usage(reply);
        message
    }

    fn write_start(&self, reply: &Reply, out: &mut EventWriter) {
        out.named("message_start", json!({"message": empty_message(reply)}));
        out.named("ping", Value::Null);
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        let (span, index, kind) = (reply.span(phase), reply.phase_index(phase), block_kind(phase));
        if tokens.start == span.start {
            out.named("content_block_start", json!({"index": index, "content_block": block(phase, "")}));
        }
        let is_last = tokens.end == span.end;
        let delta = json!({"type": format!("{kind}_delta"), kind: reply.text(tokens).to_string()});
        out.named("content_block_delta", json!({"index": index, "delta": delta}));
        if is_last && phase == Phase::Reasoning {
            let delta = json!({"type": "signature_delta", "signature": "c2ltdWxhdGVk"});
            out.named("content_block_delta", json!({"index": index, "delta": delta}));
        }
        if is_last {
            out.named("content_block_stop", json!({"index": index}));
        }
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        let delta = json!({"stop_reason": stop_reason(reply), "stop_sequence": null});
        out.named("message_delta", json!({"delta": delta, "usage": usage(reply)}));
        out.named("message_stop", Value::Null);
    }
}

/// The message as it stands before its first token.
fn empty_message(reply: &Reply) -> Value {
    json!({
        "id": format!("msg_{}", reply.id),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": input_usage(reply),
    })
}

/// Unlike OpenAI's, this API's `input_tokens` leaves out the cached ones.
fn input_usage(reply: &Reply) -> Value {
    let cached = reply.timeline.cached_tokens;
    json!({
        "input_tokens": reply.prompt_tokens - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": 0,
    })
}

fn usage(reply: &Reply) -> Value {
    let mut usage = input_usage(reply);
    usage["output_tokens"] = reply.output_tokens.into();
    if reply.reasoning_tokens() > 0 {
        usage["output_tokens_details"] = json!({"thinking_tokens": reply.reasoning_tokens()});
    }
    usage
}

fn stop_reason(reply: &Reply) -> &'static str {
    if reply.capped { "max_tokens" } else { "end_turn" }
}

fn block_kind(phase: Phase) -> &'static str {
    if phase == Phase::Answer { "text" } else { "thinking" }
}

fn block(phase: Phase, text: &str) -> Value {
    json!({"type": block_kind(phase), block_kind(phase): text})
}
