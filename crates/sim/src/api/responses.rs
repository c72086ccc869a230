//! OpenAI's Responses API.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Api, Ask, Events, Phase, Refusal, Reply, count, text_or_list};
use crate::tokens::Prompt;

pub struct Responses;

impl Api for Responses {
    fn read(&self, body: &Value) -> Result<Ask, Refusal> {
        Ok(Ask {
            prompt: Prompt::chat(&body["instructions"], text_or_list(body, "input")?, &Value::Null),
            max_tokens: count(body, "max_output_tokens")?,
            think: body["reasoning"]["effort"].as_str().map(|effort| effort != "none"),
            stream: body["stream"] == true,
            ..Ask::default()
        })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut response = begun(reply);
        response["status"] = status(reply).into();
        response["incomplete_details"] = json!(reply.capped.then(|| json!({"reason": "max_output_tokens"})));
        response["output"] =
            reply.phases().map(|phase| item(reply, phase, Some(&reply.text_of(phase)))).collect();
        response["usage"] = json!({
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.timeline.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens()},
            "total_tokens": u64::from(reply.prompt_tokens) + u64::from(reply.output_tokens),
        });
        response
    }

    fn open(&self, reply: &Reply, out: &mut Events) {
        for name in ["response.created", "response.in_progress"] {
            out.named(name, json!({"response": begun(reply)}));
        }
    }

    fn tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut Events) {
        let (span, index, kind) = (reply.span(phase), reply.index(phase), part_kind(phase));
        let within = |key: &str, value: Value| json!({"item_id": item_id(reply, phase), "output_index": index, "content_index": 0, key: value});
        if tokens.start == span.start {
            out.named(
                "response.output_item.added",
                json!({"output_index": index, "item": item(reply, phase, None)}),
            );
            out.named("response.content_part.added", within("part", part(phase, "")));
        }
        let last = tokens.end == span.end;
        out.named(&format!("response.{kind}.delta"), within("delta", reply.text(tokens).to_string().into()));
        if last {
            let text = reply.text_of(phase);
            out.named(&format!("response.{kind}.done"), within("text", text.as_str().into()));
            out.named("response.content_part.done", within("part", part(phase, &text)));
            out.named(
                "response.output_item.done",
                json!({"output_index": index, "item": item(reply, phase, Some(&text))}),
            );
        }
    }

    fn close(&self, reply: &Reply, out: &mut Events) {
        out.named(&format!("response.{}", status(reply)), json!({"response": self.whole(reply)}));
    }

    fn fail(&self, refusal: &Refusal, out: &mut Events) {
        out.named("error", json!({"code": "server_error", "message": refusal.message, "param": null}));
    }
}

fn status(reply: &Reply) -> &'static str {
    if reply.capped { "incomplete" } else { "completed" }
}

fn begun(reply: &Reply) -> Value {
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
    format!("{}_{}", if phase == Phase::Answer { "msg" } else { "rs" }, reply.id)
}

/// An output item, finished if it has its `text`.
fn item(reply: &Reply, phase: Phase, text: Option<&str>) -> Value {
    let (id, status) = (item_id(reply, phase), if text.is_some() { "completed" } else { "in_progress" });
    let content = Vec::from_iter(text.map(|text| part(phase, text)));
    match phase {
        Phase::Reasoning => {
            json!({"id": id, "type": "reasoning", "status": status, "summary": [], "content": content})
        }
        Phase::Answer => {
            json!({"id": id, "type": "message", "status": status, "role": "assistant", "content": content})
        }
    }
}

fn part_kind(phase: Phase) -> &'static str {
    if phase == Phase::Answer { "output_text" } else { "reasoning_text" }
}

fn part(phase: Phase, text: &str) -> Value {
    json!({"type": part_kind(phase), "text": text, "annotations": []})
}
