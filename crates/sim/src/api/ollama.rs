//! Ollama's native chat and generate APIs.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, Ask, Events, Framing, Phase, Refusal, Reply, message_list};
use crate::tokens::Prompt;

pub enum Ollama {
    Chat,
    Generate,
}

impl Ollama {
    fn line(&self, reply: &Reply, answer: String, thinking: String) -> Value {
        let mut line = json!({"model": reply.model, "created_at": jiff::Timestamp::now().to_string()});
        let holder = match self {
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
            holder["thinking"] = thinking.into();
        }
        line["done"] = false.into();
        line
    }
}

impl Api for Ollama {
    fn read(&self, body: &Value) -> Result<Ask, Refusal> {
        let text = &body["prompt"];
        let prompt = match self {
            Self::Chat if body["messages"].is_null() || body["messages"] == json!([]) => Prompt::default(),
            Self::Chat => Prompt::chat(&Value::Null, message_list(body)?, &Value::Null),
            Self::Generate if !(text.is_string() || text.is_null()) => {
                return Err(Refusal::new(400, "`prompt` must be text"));
            }
            Self::Generate if body["raw"] == true || text.is_null() || text == "" => Prompt::raw(text),
            Self::Generate => Prompt::chat(&body["system"], text, &body["images"]),
        };
        // A request with no prompt only loads the model, and a cap below 1 is no cap.
        let cap = body["options"]["num_predict"].as_u64().filter(|&cap| cap > 0);
        let max_tokens =
            if prompt.count() == 0 { Some(0) } else { cap.map(|cap| cap.try_into().unwrap_or(u32::MAX)) };
        let think = Some(&body["think"]).filter(|think| !think.is_null()).map(|think| think != false);
        Ok(Ask { prompt, max_tokens, think, stream: body["stream"] != false, ..Ask::default() })
    }

    fn whole(&self, reply: &Reply) -> Value {
        finished(self.line(reply, reply.text_of(Phase::Answer), reply.text_of(Phase::Reasoning)), reply)
    }

    fn tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut Events) {
        let text = reply.text(tokens).to_string();
        out.data(match phase {
            Phase::Answer => self.line(reply, text, String::new()),
            Phase::Reasoning => self.line(reply, String::new(), text),
        });
    }

    fn close(&self, reply: &Reply, out: &mut Events) {
        out.data(finished(self.line(reply, String::new(), String::new()), reply));
    }

    fn error(&self, refusal: &Refusal) -> Value {
        json!({"error": refusal.message})
    }

    fn framing(&self) -> Framing {
        Framing::Lines
    }
}

/// Makes `line` the last one. Ollama leaves out any figure that is zero.
fn finished(mut line: Value, reply: &Reply) -> Value {
    let times = &reply.timeline;
    let nanos = |time: Duration| time.as_nanos() as u64;
    line["done"] = true.into();
    line["done_reason"] = if reply.prompt_tokens == 0 { "load" } else { reply.finish_reason() }.into();
    let figures = [
        ("total_duration", nanos(times.last_token - times.arrival)),
        ("load_duration", nanos(times.loaded - times.scheduled)),
        ("prompt_eval_count", reply.prompt_tokens.into()),
        ("prompt_eval_duration", nanos(times.first_token - times.loaded)),
        ("eval_count", reply.output_tokens.into()),
        ("eval_duration", nanos(times.last_token - times.first_token)),
    ];
    for (key, figure) in figures.into_iter().filter(|(_, figure)| *figure > 0) {
        line[key] = figure.into();
    }
    line
}
