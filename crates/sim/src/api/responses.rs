//! OpenAI's Responses API.

use std::ops::Range;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::{optional_count, required_text_or_list};
use super::history::read_prompt;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use super::tools::Dialect;

pub struct Responses;

impl Api for Responses {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        required_text_or_list(body, "input")?;
        let (prompt, tools) = read_prompt(Dialect::Responses, body)?;
        Ok(ModelRequest {
            max_tokens: optional_count(body, "max_output_tokens")?,
            think: body["reasoning"]["effort"].as_str().map(|effort| effort != "none"),
            tools,
            stream: body["stream"] == true,
            ..ModelRequest::new(prompt, Self)
        })
    }

    fn write_error(&self, error: &ApiError, out: &mut EventWriter) {
        out.named("error", json!({"code": "server_error", "message": error.message, "param": null}));
    }
}

impl ReplyWriter for Responses {
    fn body(&self, reply: &Reply) -> Value {
        let mut response = empty_response(reply);
        response["status"] = status(reply).into();
        response["incomplete_details"] = json!(reply.capped.then(|| json!({"reason": "max_output_tokens"})));
        response["output"] =
            reply.phases().map(|phase| item(reply, phase, Some(&reply.phase_text(phase)))).collect();
        response["usage"] = json!({
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.timeline.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens()},
            "total_tokens": u64::from(reply.prompt_tokens) + u64::from(reply.output_tokens),
        });
        response
    }

    fn write_start(&self, reply: &Reply, out: &mut EventWriter) {
        for name in ["response.created", "response.in_progress"] {
            out.named(name, json!({"response": empty_response(reply)}));
        }
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        let (span, index) = (reply.span(phase), reply.phase_index(phase));
        let (is_first, is_last) = (tokens.start == span.start, tokens.end == span.end);
        if is_first {
            out.named(
                "response.output_item.added",
                json!({"output_index": index, "item": item(reply, phase, None)}),
            );
        }
        let (piece, whole) = (reply.piece(phase, tokens), is_last.then(|| reply.phase_text(phase)));
        if let Phase::Call(call) = phase {
            let event = |key: &str, text: &str| json!({"item_id": item_id(reply, phase), "output_index": index, key: text});
            out.named("response.function_call_arguments.delta", event("delta", &piece));
            if let Some(arguments) = &whole {
                let mut done = event("arguments", arguments);
                done["name"] = reply.call_name(call).into();
                out.named("response.function_call_arguments.done", done);
            }
        } else {
            let kind = part_kind(phase);
            let event = |key: &str, value: Value| json!({"item_id": item_id(reply, phase), "output_index": index, "content_index": 0, key: value});
            if is_first {
                out.named("response.content_part.added", event("part", part(phase, "")));
            }
            out.named(&format!("response.{kind}.delta"), event("delta", piece.into()));
            if let Some(text) = &whole {
                out.named(&format!("response.{kind}.done"), event("text", text.as_str().into()));
                out.named("response.content_part.done", event("part", part(phase, text)));
            }
        }
        if let Some(text) = &whole {
            out.named(
                "response.output_item.done",
                json!({"output_index": index, "item": item(reply, phase, Some(text))}),
            );
        }
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        out.named(&format!("response.{}", status(reply)), json!({"response": self.body(reply)}));
    }
}

fn status(reply: &Reply) -> &'static str {
    if reply.capped { "incomplete" } else { "completed" }
}

/// The response object as it stands before its first token.
fn empty_response(reply: &Reply) -> Value {
    json!({
        "id": format!("resp_{}", reply.id),
        "object": "response",
        "created_at": reply.created,
        "model": reply.model,
        "status": "in_progress",
        "error": null,
        "output": [],
        "usage": null,
    })
}

fn item_id(reply: &Reply, phase: Phase) -> String {
    match phase {
        Phase::Reasoning => format!("rs_{}", reply.id),
        Phase::Answer => format!("msg_{}", reply.id),
        Phase::Call(call) => reply.call_id("fc", call),
    }
}

/// An output item, finished if it has its `text`.
fn item(reply: &Reply, phase: Phase, text: Option<&str>) -> Value {
    let (id, status) = (item_id(reply, phase), if text.is_some() { "completed" } else { "in_progress" });
    let content = || Vec::from_iter(text.map(|text| part(phase, text)));
    match phase {
        Phase::Reasoning => {
            json!({"id": id, "type": "reasoning", "status": status, "summary": [], "content": content()})
        }
        Phase::Answer => {
            json!({"id": id, "type": "message", "status": status, "role": "assistant", "content": content()})
        }
        Phase::Call(call) => json!({
            "id": id,
            "type": "function_call",
            "status": if text.is_some() && reply.is_cut(call) { "incomplete" } else { status },
            "call_id": reply.call_id("call", call),
            "name": reply.call_name(call),
            "arguments": text.unwrap_or_default(),
        }),
    }
}

fn part_kind(phase: Phase) -> &'static str {
    if phase == Phase::Answer { "output_text" } else { "reasoning_text" }
}

fn part(phase: Phase, text: &str) -> Value {
    json!({"type": part_kind(phase), "text": text, "annotations": []})
}
