//! OpenAI's chat and text completions, as vLLM serves them.

use std::fmt::{self, Display};
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::ApiError;
use super::events::EventWriter;
use super::fields::{optional_count, required_messages, required_text_or_list};
use super::history::read_prompt;
use super::interface::{Api, ModelRequest, ReplyWriter};
use super::reply::{Phase, Reply};
use super::tools::Dialect;
use crate::tokens::Prompt;

/// The output cap of a text completion that sets none.
const DEFAULT_COMPLETION_TOKENS: u32 = 16;
const FINISH_REASONS: [&str; 3] = ["stop", "length", "tool_calls"];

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
}

impl Api for OpenAi {
    fn parse(&self, body: &Value) -> Result<ModelRequest, ApiError> {
        let include_usage = body["stream_options"]["include_usage"] == true;
        let continuous_usage = include_usage && body["stream_options"]["continuous_usage_stats"] == true;
        let writer = CompletionWriter { api: *self, include_usage, continuous_usage };
        let (max_tokens, stream) = (optional_count(body, "max_tokens")?, body["stream"] == true);
        Ok(match self {
            Self::Chat => {
                required_messages(body)?;
                let (prompt, tools) = read_prompt(Dialect::Chat, body)?;
                ModelRequest {
                    max_tokens: optional_count(body, "max_completion_tokens")?.or(max_tokens),
                    think: (body["chat_template_kwargs"]["enable_thinking"].as_bool())
                        .or(body["reasoning_effort"].as_str().map(|effort| effort != "none")),
                    tools,
                    stream,
                    ..ModelRequest::new(prompt, writer)
                }
            }
            Self::Completions => ModelRequest {
                max_tokens: max_tokens.or(Some(DEFAULT_COMPLETION_TOKENS)),
                think: Some(false),
                stream,
                ..ModelRequest::new(Prompt::raw(required_text_or_list(body, "prompt")?), writer)
            },
        })
    }

    fn write_error(&self, error: &ApiError, out: &mut EventWriter) {
        out.data(self.error_body(error));
        out.data("[DONE]");
    }
}

struct CompletionWriter {
    api: OpenAi,
    /// A stream ends with a chunk that holds the token counts.
    include_usage: bool,
    /// Every chunk holds the token counts so far.
    continuous_usage: bool,
}

impl CompletionWriter {
    /// Writes one chunk. `rest` holds the fields after `choices`. It formats the JSON directly, because this runs for
    /// every token and `json!` would allocate.
    fn write_chunk(&self, reply: &Reply, choices: impl Display, rest: impl Display, out: &mut EventWriter) {
        let Reply { id, created, model, .. } = reply;
        let (prefix, object) =
            self.api.either(("chatcmpl", "chat.completion.chunk"), ("cmpl", "text_completion"));
        out.data(format_args!(
            r#"{{"id":"{prefix}-{id}","object":"{object}","created":{created},"model":{model},"choices":[{choices}]{rest}}}"#
        ));
    }

    /// Writes a chunk with one choice that holds `content`. `sent` counts the output tokens up to and including it.
    fn write_choice(
        &self,
        reply: &Reply,
        content: impl Display,
        sent: u32,
        is_last: bool,
        out: &mut EventWriter,
    ) {
        let finish = fmt::from_fn(|out| {
            if is_last {
                write!(out, "\"{}\"", reply.finish_reason(FINISH_REASONS))
            } else {
                out.write_str("null")
            }
        });
        let usage = fmt::from_fn(|out| {
            if self.continuous_usage {
                write!(out, r#","usage":{}"#, token_counts(reply, sent))
            } else {
                Ok(())
            }
        });
        self.write_chunk(
            reply,
            format_args!(r#"{{"index":0,{content},"logprobs":null,"finish_reason":{finish}}}"#),
            usage,
            out,
        );
    }

    /// Writes a piece of a tool call. Its id and name come first, in a chunk of their own unless the call is whole.
    fn write_call(&self, reply: &Reply, call: u32, tokens: Range<u32>, out: &mut EventWriter) {
        let span = reply.span(Phase::Call(call));
        if tokens.start == span.start {
            let is_whole = tokens == span;
            let mut first = tool_call(reply, call, if is_whole { span } else { 0..0 });
            first["index"] = call.into();
            let sent = if is_whole { tokens.end } else { tokens.start };
            self.write_choice(reply, format_args!(r#""delta":{{"tool_calls":[{first}]}}"#), sent, false, out);
            if is_whole {
                return;
            }
        }
        let (sent, piece) = (tokens.end, reply.arguments(call, tokens, r#"\""#));
        let delta = format_args!(
            r#""delta":{{"tool_calls":[{{"index":{call},"function":{{"arguments":"{piece}"}}}}]}}"#
        );
        self.write_choice(reply, delta, sent, false, out);
    }
}

impl ReplyWriter for CompletionWriter {
    fn body(&self, reply: &Reply) -> Value {
        let mut choice =
            json!({"index": 0, "logprobs": null, "finish_reason": reply.finish_reason(FINISH_REASONS)});
        let answer = reply.phase_text(Phase::Answer);
        match self.api {
            OpenAi::Chat => {
                let reasoning = Some(reply.phase_text(Phase::Reasoning)).filter(|text| !text.is_empty());
                let content = Some(answer).filter(|text| !text.is_empty() || reply.call_count() == 0);
                choice["message"] = json!({"role": "assistant", "content": content, "reasoning": reasoning});
                if reply.call_count() > 0 {
                    let whole = |call| tool_call(reply, call, reply.span(Phase::Call(call)));
                    choice["message"]["tool_calls"] = (0..reply.call_count()).map(whole).collect();
                }
            }
            OpenAi::Completions => choice["text"] = answer.into(),
        }
        json!({
            "id": format!("{}-{}", self.api.either("chatcmpl", "cmpl"), reply.id),
            "object": self.api.either("chat.completion", "text_completion"),
            "created": reply.created,
            "model": reply.model,
            "choices": [choice],
            "usage": usage(reply),
            "metrics": metrics(reply),
        })
    }

    fn write_start(&self, reply: &Reply, out: &mut EventWriter) {
        if self.api == OpenAi::Chat {
            self.write_choice(reply, r#""delta":{"role":"assistant","content":""}"#, 0, false, out);
        }
    }

    fn write_tokens(&self, reply: &Reply, phase: Phase, tokens: Range<u32>, out: &mut EventWriter) {
        let field = match phase {
            Phase::Reasoning => r#""delta":{"reasoning""#,
            Phase::Answer => r#""delta":{"content""#,
            Phase::Call(call) => return self.write_call(reply, call, tokens, out),
        };
        let (start, end) = self.api.either((field, "}"), (r#""text""#, ""));
        let (sent, text) = (tokens.end, reply.text(tokens));
        self.write_choice(reply, format_args!(r#"{start}:"{text}"{end}"#), sent, false, out);
    }

    fn write_end(&self, reply: &Reply, out: &mut EventWriter) {
        self.write_choice(
            reply,
            self.api.either(r#""delta":{}"#, r#""text":"""#),
            reply.output_tokens,
            true,
            out,
        );
        if self.include_usage {
            let metrics =
                metrics(reply).map(|metrics| format!(r#","metrics":{metrics}"#)).unwrap_or_default();
            self.write_chunk(reply, "", format_args!(r#","usage":{}{metrics}"#, usage(reply)), out);
        }
        out.data("[DONE]");
    }
}

/// A tool call with the arguments that `tokens` make up.
fn tool_call(reply: &Reply, call: u32, tokens: Range<u32>) -> Value {
    let function =
        json!({"name": reply.call_name(call), "arguments": reply.piece(Phase::Call(call), tokens)});
    json!({"id": reply.call_id("call", call), "type": "function", "function": function})
}

fn token_counts(reply: &Reply, sent: u32) -> Value {
    let total = u64::from(reply.prompt_tokens) + u64::from(sent);
    json!({"prompt_tokens": reply.prompt_tokens, "completion_tokens": sent, "total_tokens": total})
}

fn usage(reply: &Reply) -> Value {
    let mut usage = token_counts(reply, reply.output_tokens);
    usage["prompt_tokens_details"] = json!({"cached_tokens": reply.timeline.cached_tokens});
    if reply.reasoning_tokens() > 0 {
        usage["completion_tokens_details"] = json!({"reasoning_tokens": reply.reasoning_tokens()});
    }
    usage
}

/// vLLM's per-request timings. It measures the time to the first token, and the rate, from when the request was
/// scheduled.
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
