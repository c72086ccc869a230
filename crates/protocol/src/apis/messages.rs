//! Anthropic's Messages API.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use session::{Image, Message, Role};

use super::payloads::{arguments_object, content, with_role};
use crate::body::{EncodedPart, Request, json_body, set};
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse};
use crate::options::{Field, RequestOptions, Think};
use crate::reply::{Channel, ReplyBuilder, Usage};

/// The API requires `max_tokens`, so this is sent when the request has no cap.
const DEFAULT_CAP: u32 = 4096;
/// The smallest budget that the API accepts, in tokens.
const MIN_THINKING_BUDGET: u32 = 1024;
/// The API takes a budget and no effort level, so these stand for the levels above `low`.
const MEDIUM_THINKING_BUDGET: u32 = 4096;
const HIGH_THINKING_BUDGET: u32 = 16_384;
const MAX_THINKING_BUDGET: u32 = 32_768;

pub(super) const MESSAGES: Descriptor = Descriptor {
    headers: &[("anthropic-version", "2023-06-01")],
    key_header: Some("x-api-key"),
    key_variable: Some("ANTHROPIC_API_KEY"),
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking],
    optional_fields: &[Field::IgnoreEos, Field::Temperature],
    min_thinking_budget: Some(MIN_THINKING_BUDGET),
    framing: Framing::Sse,
    ..Descriptor::new(Route::Versioned("/messages"), write_message, body, read)
};

fn write_message(message: &Message, out: &mut EncodedPart) {
    match message.role {
        Role::System => out.push_text("system", &message.text),
        _ => out.push_item("messages", with_role(message, blocks(message))),
    }
}

/// A message's content: a string if it is only text, and otherwise a list of blocks.
fn blocks(message: &Message) -> Value {
    let image = |image: &Image| match image {
        Image::Inline { media_type, base64 } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
        }
        Image::Url(url) => json!({"type": "image", "source": {"type": "url", "url": url}}),
    };
    if message.tool_results.is_empty() && message.tool_calls.is_empty() {
        return content(message, "text", image);
    }
    let results = (message.tool_results.iter()).map(
        |result| json!({"type": "tool_result", "tool_use_id": result.call_id, "content": result.content}),
    );
    // The API refuses an empty text block.
    let text = (!message.text.is_empty()).then(|| json!({"type": "text", "text": message.text}));
    let calls = (message.tool_calls.iter()).map(
        |call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call)}),
    );
    results.chain(text).chain(message.images.iter().map(image)).chain(calls).collect()
}

fn body(options: &RequestOptions, request: Request<'_>) -> Vec<u8> {
    let cap = options.cap(request.max_tokens).unwrap_or(DEFAULT_CAP);
    let mut body = json!({"stream": options.stream, "max_tokens": cap});
    set(&mut body, "temperature", options.temperature());
    set(&mut body, "ignore_eos", options.ignore_eos(request.max_tokens));
    set(&mut body, "thinking", options.think.map(|think| thinking(think, cap)));
    json_body(body, request, &options.extra)
}

/// The `thinking` field. The API requires a budget that is below the output cap.
fn thinking(think: Think, cap: u32) -> Value {
    let budget: u32 = match think.effort() {
        "none" => return json!({"type": "disabled"}),
        "minimal" | "low" => MIN_THINKING_BUDGET,
        "medium" => MEDIUM_THINKING_BUDGET,
        "high" => HIGH_THINKING_BUDGET,
        _ => MAX_THINKING_BUDGET,
    };
    json!({"type": "enabled", "budget_tokens": budget.min(cap.saturating_sub(1)).max(MIN_THINKING_BUDGET)})
}

/// A message, a content block or a delta. One struct reads all three, because no field name has two meanings.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    id: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    partial_json: Text<'a>,
    name: Text<'a>,
    stop_reason: Text<'a>,
    usage: Option<WireUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    message: Option<Part<'a>>,
    content_block: Option<Part<'a>>,
    delta: Option<Part<'a>>,
    content: Option<Vec<Part<'a>>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    input_tokens: OptionalCount,
    output_tokens: OptionalCount,
    cache_creation_input_tokens: OptionalCount,
    cache_read_input_tokens: OptionalCount,
    output_tokens_details: Value,
}

impl WireUsage {
    /// Merges these counts with those of `earlier` events. The API's `input_tokens` leaves out the tokens that were
    /// read from the cache or written to it, so they are added here.
    fn usage(&self, earlier: Usage) -> Usage {
        let read = self.cache_read_input_tokens.0;
        let stored = self.cache_creation_input_tokens.0.or(earlier.stored);
        let cached = read.or(earlier.cached).unwrap_or(0).saturating_add(stored.unwrap_or(0));
        // In a later event, zero means that the count is unchanged.
        let uncached = self.input_tokens.0.filter(|&uncached| uncached > 0 || earlier.input.is_none());
        Usage {
            input: uncached.map(|uncached| uncached.saturating_add(cached)),
            output: self.output_tokens.0,
            reasoning: self.output_tokens_details["thinking_tokens"].as_u64().and_then(|n| n.try_into().ok()),
            cached: read,
            stored,
        }
    }
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.error.is_some() || &*event.r#type == "error" {
        return Err(stream_error(data));
    }
    if let Some(message) = &event.message {
        reply.id(&message.id);
        // The output count at the start is a placeholder.
        let usage = message.usage.as_ref().map(|counts| counts.usage(Usage::default())).unwrap_or_default();
        reply.usage(Usage { output: None, ..usage });
    }
    for part in event.content_block.iter().chain(&event.delta).chain(event.content.iter().flatten()) {
        reply.text(Channel::Reasoning, &part.thinking);
        reply.text(Channel::Content, &part.text);
        reply.text(Channel::Tool, &part.name);
        reply.text(Channel::Tool, &part.partial_json);
        reply.finish_reason(&part.stop_reason)?;
    }
    if let Some(counts) = &event.usage {
        reply.usage(counts.usage(reply.usage_so_far()));
    }
    // A reply that is not streamed is the message itself, with these fields at its top level.
    if event.content.is_some() {
        let message: Part<'_> = parse(data)?;
        reply.id(&message.id);
        reply.finish_reason(&message.stop_reason)?;
    }
    match &*event.r#type {
        "content_block_delta" => reply.mark_token_event(),
        "message_stop" => reply.close(),
        _ => {}
    }
    Ok(())
}
