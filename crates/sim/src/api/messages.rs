//! Anthropic's Messages API.

use std::ops::Range;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::{items, optional_count, required_messages};
use super::history::read_prompt;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use super::tools::Dialect;

const MAX_CACHE_MARKS: usize = 4;
const STOP_REASONS: [&str; 3] = ["end_turn", "max_tokens", "tool_use"];

pub struct Messages;

impl Api for Messages {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let max_tokens = optional_count(body, "max_tokens")?
            .ok_or_else(|| ApiError::new(400, "`max_tokens` is required"))?;
        required_messages(body)?;
        check_cache_marks(body)?;
        let (prompt, tools) = read_prompt(Dialect::Messages, body)?;
        Ok(ModelRequest {
            max_tokens: Some(max_tokens),
            think: body["thinking"]["type"].as_str().map(|kind| kind != "disabled"),
            tools,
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

fn check_cache_marks(body: &Value) -> Result<(), ApiError> {
    /// The marks on `parent` and on the blocks within it. The JSON parser bounds the depth.
    fn marks(parent: &Value) -> usize {
        usize::from(!parent["cache_control"].is_null())
            + items(&parent["content"]).iter().map(marks).sum::<usize>()
    }
    let lists = ["tools", "system", "messages"].into_iter().flat_map(|key| items(&body[key]));
    let count = marks(body) + lists.map(marks).sum::<usize>();
    if count > MAX_CACHE_MARKS {
        let message = format!("at most {MAX_CACHE_MARKS} blocks may have `cache_control`, but {count} do");
        return Err(ApiError::new(400, message));
    }
    Ok(())
}

impl ReplyWriter for Messages {
    fn body(&self, reply: &Reply) -> Value {
        let mut message = empty_message(reply);
        message["content"] = reply.phases().map(|phase| block(reply, phase, true)).collect();
        message["stop_reason"] = reply.finish_reason(STOP_REASONS).into();
        message["usage"] = usage(reply);
        message
    }

    fn write_start(&self, reply: &Reply, out: &mut EventWriter) {
        out.named("message_start", json!({"message": empty_message(reply)}));
        out.named("ping", Value::Null);
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        let (span, index) = (reply.span(phase), reply.phase_index(phase));
        if tokens.start == span.start {
            out.named(
                "content_block_start",
                json!({"index": index, "content_block": block(reply, phase, false)}),
            );
        }
        let is_last = tokens.end == span.end;
        let (kind, key) = match phase {
            Phase::Reasoning => ("thinking_delta", "thinking"),
            Phase::Answer => ("text_delta", "text"),
            Phase::Call(_) => ("input_json_delta", "partial_json"),
        };
        let delta = json!({"type": kind, key: reply.piece(phase, tokens)});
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
        let delta = json!({"stop_reason": reply.finish_reason(STOP_REASONS), "stop_sequence": null});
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

/// A content block, whole or as it stands before its first token.
fn block(reply: &Reply, phase: Phase, is_whole: bool) -> Value {
    let text = || if is_whole { reply.phase_text(phase) } else { String::new() };
    match phase {
        Phase::Reasoning => json!({"type": "thinking", "thinking": text()}),
        Phase::Answer => json!({"type": "text", "text": text()}),
        Phase::Call(call) => json!({
            "type": "tool_use",
            "id": reply.call_id("toolu", call),
            "name": reply.call_name(call),
            "input": if is_whole { reply.arguments_object(call) } else { json!({}) },
        }),
    }
}
