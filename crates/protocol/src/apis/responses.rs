//! OpenAI's Responses API.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::openai::Details;
use super::{Dialect, Route, each_message, image_url, set, with_parts};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{Text, Tokens, arguments, parse};
use crate::reply::{Channel, Collector, Usage};
use crate::request::{Ask, Encoder, Field};

pub(super) const RESPONSES: Dialect = Dialect {
    route: Route::Versioned("/responses"),
    framing: Framing::Sse,
    fields: &[Field::IgnoreEos, Field::Temperature],
    ends_with_done: false,
    body,
    read,
};

fn body(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = json!({"stream": encoder.stream});
    set(&mut body, "max_output_tokens", encoder.cap(ask));
    set(&mut body, "temperature", encoder.temperature());
    set(&mut body, "ignore_eos", encoder.ignore_eos(ask));
    set(&mut body, "reasoning", encoder.think.map(|think| json!({"effort": think.effort()})));
    let image = |image: &_| json!({"type": "input_image", "image_url": image_url(image), "detail": "auto"});
    body["input"] = each_message(ask.prompt, |message| Some(with_parts(message, "input_text", image)));
    body
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    delta: Text<'a>,
    response: Option<Response<'a>>,
    error: Option<IgnoredAny>,
    timings: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    id: Text<'a>,
    status: Text<'a>,
    incomplete_details: Value,
    output: Option<Vec<Item<'a>>>,
    usage: Option<Counts>,
    /// vLLM's timings.
    metrics: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Item<'a> {
    r#type: Text<'a>,
    content: Text<'a>,
    summary: Text<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Tokens,
    output_tokens: Tokens,
    total_tokens: Tokens,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
}

fn read(data: &[u8], reply: &mut Collector) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.timings.is_some() {
        reply.timings(data);
    }
    match event.r#type.strip_prefix("response.").unwrap_or(&event.r#type) {
        "error" | "failed" => return Err(stream_error(data)),
        _ if event.error.is_some() => return Err(stream_error(data)),
        "output_text.delta" => {
            reply.step();
            reply.text(Channel::Content, &event.delta);
        }
        "refusal.delta" => reply.refusal(&event.delta),
        "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
            reply.step();
            reply.text(Channel::Reasoning, &event.delta);
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            reply.text(Channel::Tool, &event.delta)
        }
        "completed" | "incomplete" => end(data, event.response.unwrap_or_default(), reply)?,
        "" => {
            let response: Response<'_> = parse(data)?;
            response.output.iter().flatten().for_each(|item| read_item(item, reply));
            end(data, response, reply)?;
        }
        _ => {}
    }
    Ok(())
}

fn read_item(item: &Item<'_>, reply: &mut Collector) {
    let channel = if &*item.r#type == "reasoning" { Channel::Reasoning } else { Channel::Content };
    let parts = if item.content.parts.is_empty() { &item.summary.parts } else { &item.content.parts };
    for part in parts {
        reply.text(channel, part["text"].as_str().unwrap_or_default());
        reply.refusal(part["refusal"].as_str().unwrap_or_default());
    }
    reply.text(Channel::Tool, &arguments(item.arguments));
}

fn end(data: &[u8], response: Response<'_>, reply: &mut Collector) -> Result<(), Failure> {
    if &*response.status == "failed" {
        return Err(stream_error(data));
    }
    let counts = response.usage.unwrap_or_default();
    let usage = Usage {
        input: counts.input_tokens.0,
        output: counts.output_tokens.0,
        reasoning: counts.output_tokens_details.and_then(|details| details.reasoning_tokens.0),
        cached: counts.input_tokens_details.and_then(|details| details.cached_tokens.0),
        stored: None,
    };
    reply.usage(usage.with_total(counts.total_tokens.0, None));
    if response.metrics.is_some() {
        reply.timings(data);
    }
    reply.id(&response.id);
    reply.finish_reason(response.incomplete_details["reason"].as_str().unwrap_or(&response.status))?;
    reply.close();
    Ok(())
}
