//! OpenAI's chat and text completions, as vLLM serves them.

use std::fmt::{self, Display};
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, Ask, Events, Options, Phase, Refusal, Reply, count, message_list, text_or_list};
use crate::tokens::Prompt;

/// The cap on a text completion that names none.
const COMPLETION_TOKENS: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenAi {
    Chat,
    Completions,
}

impl OpenAi {
    /// Picks the first for chat, and the second for text completions.
    fn either<T>(self, chat: T, completions: T) -> T {
        if self == Self::Chat { chat } else { completions }
    }

    /// One chunk, written by hand as this is the path of every token. `rest` follows the choices.
    fn chunk(self, reply: &Reply, choices: impl Display, rest: impl Display, out: &mut Events) {
        let Reply { id, created, model, .. } = reply;
        let (prefix, object) =
            self.either(("chatcmpl", "chat.completion.chunk"), ("cmpl", "text_completion"));
        out.data(format_args!(
            r#"{{"id":"{prefix}-{id}","object":"{object}","created":{created},"model":{model},"choices":[{choices}]{rest}}}"#
        ));
    }

    /// A chunk with one choice that holds `content`, once `sent` tokens have gone out.
    fn choice(self, reply: &Reply, content: impl Display, sent: u32, last: bool, out: &mut Events) {
        let finish = fmt::from_fn(|out| {
            if last { write!(out, "\"{}\"", reply.finish_reason()) } else { out.write_str("null") }
        });
        let usage = fmt::from_fn(|out| {
            if reply.options.continuous_usage {
                write!(out, r#","usage":{}"#, counts(reply, sent))
            } else {
                Ok(())
            }
        });
        self.chunk(
            reply,
            format_args!(r#"{{"index":0,{content},"logprobs":null,"finish_reason":{finish}}}"#),
            usage,
            out,
        );
    }
}

impl Api for OpenAi {
    fn read(&self, body: &Value) -> Result<Ask, Refusal> {
        let usage = body["stream_options"]["include_usage"] == true;
        let continuous_usage = usage && body["stream_options"]["continuous_usage_stats"] == true;
        let max_tokens = count(body, "max_tokens")?;
        let ask = Ask {
            stream: body["stream"] == true,
            options: Options { usage, continuous_usage, ..Options::default() },
            ..Ask::default()
        };
        Ok(match self {
            Self::Chat => Ask {
                prompt: Prompt::chat(&Value::Null, message_list(body)?, &Value::Null),
                max_tokens: count(body, "max_completion_tokens")?.or(max_tokens),
                think: (body["chat_template_kwargs"]["enable_thinking"].as_bool())
                    .or(body["reasoning_effort"].as_str().map(|effort| effort != "none")),
                ..ask
            },
            Self::Completions => Ask {
                prompt: Prompt::raw(text_or_list(body, "prompt")?),
                max_tokens: max_tokens.or(Some(COMPLETION_TOKENS)),
                think: Some(false),
                ..ask
            },
        })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut choice = json!({"index": 0, "logprobs": null, "finish_reason": reply.finish_reason()});
        let answer = reply.text_of(Phase::Answer);
        match self {
            Self::Chat => {
                let reasoning = Some(reply.text_of(Phase::Reasoning)).filter(|text| !text.is_empty());
                choice["message"] = json!({"role": "assistant", "content": answer, "reasoning": reasoning});
            }
            Self::Completions => choice["text"] = answer.into(),
        }
        json!({
            "id": format!("{}-{}", self.either("chatcmpl", "cmpl"), reply.id),
            "object": self.either("chat.completion", "text_completion"),
            "created": reply.created,
            "model": reply.model,
            "choices": [choice],
            "usage": usage(reply),
            "metrics": metrics(reply),
        })
    }

    fn open(&self, reply: &Reply, out: &mut Events) {
        if *self == Self::Chat {
            self.choice(reply, r#""delta":{"role":"assistant","content":""}"#, 0, false, out);
        }
    }

    fn tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut Events) {
        let field = if phase == Phase::Answer { r#""delta":{"content""# } else { r#""delta":{"reasoning""# };
        let (start, end) = self.either((field, "}"), (r#""text""#, ""));
        let (sent, text) = (tokens.end, reply.text(tokens));
        self.choice(reply, format_args!(r#"{start}:"{text}"{end}"#), sent, false, out);
    }

    fn close(&self, reply: &Reply, out: &mut Events) {
        self.choice(reply, self.either(r#""delta":{}"#, r#""text":"""#), reply.output_tokens, true, out);
        if reply.options.usage {
            let metrics =
                metrics(reply).map(|metrics| format!(r#","metrics":{metrics}"#)).unwrap_or_default();
            self.chunk(reply, "", format_args!(r#","usage":{}{metrics}"#, usage(reply)), out);
        }
        out.data("[DONE]");
    }

    fn fail(&self, refusal: &Refusal, out: &mut Events) {
        out.data(self.error(refusal));
        out.data("[DONE]");
    }
}

fn counts(reply: &Reply, sent: u32) -> Value {
    let total = u64::from(reply.prompt_tokens) + u64::from(sent);
    json!({"prompt_tokens": reply.prompt_tokens, "completion_tokens": sent, "total_tokens": total})
}

fn usage(reply: &Reply) -> Value {
    let mut usage = counts(reply, reply.output_tokens);
    usage["prompt_tokens_details"] = json!({"cached_tokens": reply.timeline.cached_tokens});
    if reply.reasoning_tokens() > 0 {
        usage["completion_tokens_details"] = json!({"reasoning_tokens": reply.reasoning_tokens()});
    }
    usage
}

/// vLLM counts its time to the first token, and its rate, from when the request was scheduled.
fn metrics(reply: &Reply) -> Option<Value> {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let times = &reply.timeline;
    let (decode, busy) = (times.last_token - times.first_token, times.last_token - times.scheduled);
    reply.vllm_metrics.then(|| {
        json!({
            "time_to_first_token_ms": ms(times.first_token - times.scheduled),
            "generation_time_ms": ms(decode),
            "queue_time_ms": ms(times.scheduled - times.arrival),
            "mean_itl_ms": decode.checked_div(reply.output_tokens.saturating_sub(1)).map(ms),
            "tokens_per_second": (!busy.is_zero()).then(|| f64::from(reply.output_tokens) / busy.as_secs_f64()),
        })
    })
}
