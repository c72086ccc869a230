//! Ollama's native chat and generate APIs.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::{EventWriter, Framing};
use super::fields::required_messages;
use super::history::read_prompt;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use super::tools::{Dialect, Tools};
use crate::tokens::Prompt;

/// Ollama has no reason of its own for a reply that calls tools.
const DONE_REASONS: [&str; 3] = ["stop", "length", "stop"];

#[derive(Clone, Copy)]
pub enum Ollama {
    Chat,
    Generate,
}

impl Ollama {
    /// One line of the stream, with its text in the fields that this route uses.
    fn line(&self, reply: &Reply, answer: String, thinking: String) -> Value {
        let mut line = json!({"model": reply.model, "created_at": jiff::Timestamp::now().to_string()});
        let parent = match self {
            Self::Chat => {
                line["message"] = json!({"role": "assistant", "content": answer});
                &mut line["message"]
            }
            Self::Generate => {
                line["response"] = answer.into();
                &mut line
            }
        };
        if !thinking.is_empty() {
            parent["thinking"] = thinking.into();
        }
        line["done"] = false.into();
        line
    }
}

impl Api for Ollama {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let text = &body["prompt"];
        let (mut prompt, mut tools) = (Prompt::default(), Tools::default());
        match self {
            Self::Chat if body["messages"].is_null() || body["messages"] == json!([]) => {}
            Self::Chat => {
                required_messages(body)?;
                (prompt, tools) = read_prompt(Dialect::Ollama, body)?;
            }
            Self::Generate if !(text.is_string() || text.is_null()) => {
                return Err(ApiError::new(400, "`prompt` must be text"));
            }
            Self::Generate if body["raw"] == true || text.is_null() || text == "" => prompt.add(text),
            Self::Generate => prompt.add_single_turn(&body["system"], text, &body["images"]),
        }
        // A request with no prompt only loads the model, and a cap below 1 is no cap.
        let cap = body["options"]["num_predict"].as_u64().filter(|&cap| cap > 0);
        let max_tokens =
            if prompt.count() == 0 { Some(0) } else { cap.map(|cap| cap.try_into().unwrap_or(u32::MAX)) };
        let think = Some(&body["think"]).filter(|think| !think.is_null()).map(|think| think != false);
        Ok(ModelRequest {
            max_tokens,
            think,
            tools,
            stream: body["stream"] != false,
            ..ModelRequest::new(prompt, *self)
        })
    }

    fn error_body(&self, error: &ApiError) -> Value {
        json!({"error": error.message})
    }

    fn holds_calls(&self) -> bool {
        true
    }
}

impl ReplyWriter for Ollama {
    fn framing(&self) -> Framing {
        Framing::Lines
    }

    fn body(&self, reply: &Reply) -> Value {
        let mut line = self.line(reply, reply.phase_text(Phase::Answer), reply.phase_text(Phase::Reasoning));
        (0..reply.call_count()).for_each(|call| add_call(&mut line["message"], reply, call));
        final_line(line, reply)
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        out.data(match phase {
            Phase::Answer => self.line(reply, reply.piece(phase, tokens), String::new()),
            Phase::Reasoning => self.line(reply, String::new(), reply.piece(phase, tokens)),
            Phase::Call(call) => {
                let mut line = self.line(reply, String::new(), String::new());
                add_call(&mut line["message"], reply, call);
                line
            }
        });
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        out.data(final_line(self.line(reply, String::new(), String::new()), reply));
    }
}

/// Adds a whole call to `message`. One that was cut short cannot be an object, so it comes as text.
fn add_call(message: &mut Value, reply: &Reply, call: u32) {
    if reply.is_cut(call) {
        let text = message["content"].as_str().unwrap_or_default();
        message["content"] = format!("{text}{}", reply.phase_text(Phase::Call(call))).into();
        return;
    }
    let function =
        json!({"index": call, "name": reply.call_name(call), "arguments": reply.arguments_object(call)});
    let call = json!({"id": reply.call_id("call", call), "function": function});
    match &mut message["tool_calls"] {
        Value::Array(calls) => calls.push(call),
        absent => *absent = json!([call]),
    }
}

/// Adds the finish reason, counts and durations to `line`. Ollama leaves out any that is zero.
fn final_line(mut line: Value, reply: &Reply) -> Value {
    let times = &reply.timeline;
    let nanos = |time: Duration| time.as_nanos() as u64;
    line["done"] = true.into();
    line["done_reason"] =
        if reply.prompt_tokens == 0 { "load" } else { reply.finish_reason(DONE_REASONS) }.into();
    let statistics = [
        ("total_duration", nanos(times.last_token - times.arrival)),
        ("load_duration", nanos(times.loaded - times.scheduled)),
        ("prompt_eval_count", reply.prompt_tokens.into()),
        ("prompt_eval_duration", nanos(times.first_token - times.loaded)),
        ("eval_count", reply.output_tokens.into()),
        ("eval_duration", nanos(times.last_token - times.first_token)),
    ];
    for (key, value) in statistics.into_iter().filter(|(_, value)| *value > 0) {
        line[key] = value.into();
    }
    line
}
