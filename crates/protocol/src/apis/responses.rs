//! OpenAI's Responses API.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use session::{Message, ToolCall, ToolResult};

use super::openai::TokenDetails;
use super::payloads::{content, image_url, with_role};
use crate::body::{EncodedPart, Request, json_body, set};
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, arguments, parse};
use crate::options::{Field, RequestOptions};
use crate::reply::{Channel, ReplyBuilder, Usage};

const CAP_FIELD: &str = "max_output_tokens";
/// OpenAI refuses a smaller cap.
const MIN_CAP: u32 = 16;

pub(super) const RESPONSES: Descriptor = Descriptor {
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking],
    optional_fields: &[Field::IgnoreEos, Field::Temperature],
    framing: Framing::Sse,
    ..Descriptor::new(Route::Versioned("/responses"), write_message, body, read)
};

/// The smallest output cap to retry with, if a server's error `message` is about this API's cap. It applies to other
/// APIs too, because a gateway that translates them into this one passes the error on.
pub fn min_cap_after_refusal(message: &str) -> Option<u32> {
    message.contains(CAP_FIELD).then_some(MIN_CAP)
}

fn write_message(message: &Message, out: &mut EncodedPart) {
    let image = |image: &_| json!({"type": "input_image", "image_url": image_url(image), "detail": "auto"});
    for ToolResult { call_id, content, .. } in &message.tool_results {
        out.push_item(
            "input",
            json!({"type": "function_call_output", "call_id": call_id, "output": content}),
        );
    }
    if message.has_content() {
        out.push_item("input", with_role(message, content(message, "input_text", image)));
    }
    for ToolCall { id, name, arguments } in &message.tool_calls {
        let call = json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments});
        out.push_item("input", call);
    }
}

fn body(options: &RequestOptions, request: Request<'_>) -> Vec<u8> {
    let mut body = json!({"stream": options.stream});
    set(&mut body, CAP_FIELD, options.cap(request.max_tokens));
    set(&mut body, "temperature", options.temperature());
    set(&mut body, "ignore_eos", options.ignore_eos(request.max_tokens));
    set(&mut body, "reasoning", options.think.map(|think| json!({"effort": think.effort()})));
    json_body(body, request, &options.extra)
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
    usage: Option<WireUsage>,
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
struct WireUsage {
    input_tokens: OptionalCount,
    output_tokens: OptionalCount,
    total_tokens: OptionalCount,
    input_tokens_details: Option<TokenDetails>,
    output_tokens_details: Option<TokenDetails>,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.timings.is_some() {
        reply.timings(data);
    }
    match event.r#type.strip_prefix("response.").unwrap_or(&event.r#type) {
        "error" | "failed" => return Err(stream_error(data)),
        _ if event.error.is_some() => return Err(stream_error(data)),
        "output_text.delta" => {
            reply.mark_token_event();
            reply.text(Channel::Content, &event.delta);
        }
        "refusal.delta" => reply.refusal(&event.delta),
        "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
            reply.mark_token_event();
            reply.text(Channel::Reasoning, &event.delta);
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            reply.text(Channel::Tool, &event.delta)
        }
        "completed" | "incomplete" => read_final_response(data, event.response.unwrap_or_default(), reply)?,
        // A reply that is not streamed has no `type`: it is the response object itself.
        "" => {
            let response: Response<'_> = parse(data)?;
            response.output.iter().flatten().for_each(|item| read_item(item, reply));
            read_final_response(data, response, reply)?;
        }
        _ => {}
    }
    Ok(())
}

fn read_item(item: &Item<'_>, reply: &mut ReplyBuilder) {
    let channel = if &*item.r#type == "reasoning" { Channel::Reasoning } else { Channel::Content };
    let parts = if item.content.parts.is_empty() { &item.summary.parts } else { &item.content.parts };
    for part in parts {
        reply.text(channel, part["text"].as_str().unwrap_or_default());
        reply.refusal(part["refusal"].as_str().unwrap_or_default());
    }
    reply.text(Channel::Tool, &arguments(item.arguments));
}

fn read_final_response(data: &[u8], response: Response<'_>, reply: &mut ReplyBuilder) -> Result<(), Failure> {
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
