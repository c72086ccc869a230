//! Ollama's native chat and generate APIs.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::{EventWriter, Framing};
use super::fields::required_messages;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use crate::tokens::Prompt;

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
        let prompt = match self {
            Self::Chat if body["messages"].is_null() || body["messages"] == json!([]) => Prompt::default(),
            Self::Chat => Prompt::chat(&Value::Null, required_messages(body)?, &Value::Null),
            Self::Generate if !(text.is_string() || text.is_null()) => {
                return Err(ApiError::new(400, "`prompt` must be text"));
            }
            Self::Generate if body["raw"] == true || text.is_null() || text == "" => Prompt::raw(text),
            Self::Generate => Prompt::chat(&body["system"], text, &body["images"]),
        };
        // A request with no prompt only loads the model, and a cap below 1 is no cap.
        let cap = body["options"]["num_predict"].as_u64().filter(|&cap| cap > 0);
        let max_tokens =
            if prompt.count() == 0 { Some(0) } else { cap.map(|cap| cap.try_into().unwrap_or(u32::MAX)) };
        let think = Some(&body["think"]).filter(|think| !think.is_null()).map(|think| think != false);
        Ok(ModelRequest {
            max_tokens,
            think,
            stream: body["stream"] != false,
            ..ModelRequest::new(prompt, *self)
        })
    }

    fn error_body(&self, error: &ApiError) -> Value {
        json!({"error": error.message})
    }

    fn framing(&self) -> Framing {
        Framing::Lines
    }
}

impl ReplyWriter for Ollama {
    fn body(&self, reply: &Reply) -> Value {
        final_line(
            self.line(reply, reply.phase_text(Phase::Answer), reply.phase_text(Phase::Reasoning)),
            reply,
        )
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        let text = reply.text(tokens).to_string();
        out.data(match phase {
            Phase::Answer => self.line(reply, text, String::new()),
            Phase::Reasoning => self.line(reply, String::new(), text),
        });
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        out.data(final_line(self.line(reply, String::new(), String::new()), reply));
    }
}

/// Adds the finish reason, counts and durations to `line`. Ollama leaves out any that is zero.
fn final_line(mut line: Value, reply: &Reply) -> Value {
    let times = &reply.timeline;
    let nanos = |time: Duration| time.as_nanos() as u64;
    line["done"] = true.into();
    line["done_reason"] = if reply.prompt_tokens == 0 { "load" } else { reply.finish_reason() }.into();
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
