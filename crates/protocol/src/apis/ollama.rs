//! Ollama's own generate and chat APIs.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use session::{Image, Message, ToolCall, ToolResult};

use super::payloads::{arguments_object, with_role, write_text};
use crate::body::{EncodedPart, Request, json_body, set};
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse};
use crate::options::{Field, RequestOptions, Think};
use crate::reply::{Channel, ReplyBuilder, Usage};

pub(super) const CHAT: Descriptor = Descriptor {
    key_variable: Some("OLLAMA_API_KEY"),
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking],
    optional_fields: &[Field::Temperature],
    context_field: Some("/options/num_ctx"),
    framing: Framing::Lines,
    ..Descriptor::new(Route::Root("/api/chat"), write_message, body, read)
};

pub(super) const GENERATE: Descriptor =
    Descriptor { route: Route::Root("/api/generate"), write_message: write_prompt, ..CHAT };

fn write_message(message: &Message, out: &mut EncodedPart) {
    let call =
        |call: &ToolCall| json!({"function": {"name": call.name, "arguments": arguments_object(call)}});
    for ToolResult { name, content, .. } in &message.tool_results {
        out.push_item("messages", json!({"role": "tool", "tool_name": name, "content": content}));
    }
    let images: Vec<&str> = message.images.iter().map(image_data).collect();
    let calls: Vec<Value> = message.tool_calls.iter().map(call).collect();
    if message.has_content() || !calls.is_empty() {
        let mut written = with_role(message, message.text.as_str().into());
        set(&mut written, "images", (!images.is_empty()).then_some(images));
        set(&mut written, "tool_calls", (!calls.is_empty()).then_some(calls));
        out.push_item("messages", written);
    }
}

fn write_prompt(message: &Message, out: &mut EncodedPart) {
    write_text("prompt", message, out);
    for image in &message.images {
        out.push_item("images", image_data(image));
    }
}

/// Ollama accepts no image URLs. A URL is still sent, so that the request fails instead of silently losing its image.
fn image_data(image: &Image) -> &str {
    match image {
        Image::Inline { base64, .. } => base64,
        Image::Url(url) => url,
    }
}

fn body(options: &RequestOptions, request: Request<'_>) -> Vec<u8> {
    let mut body = json!({"stream": options.stream, "options": {}});
    set(&mut body["options"], "num_predict", options.cap(request.max_tokens));
    set(&mut body["options"], "temperature", options.temperature());
    let think = options.think.map(|think| match think {
        Think::Level(level) => Value::from(level),
        switch => (switch == Think::On).into(),
    });
    set(&mut body, "think", think);
    json_body(body, request, &options.extra)
}

/// One line of a stream. `/api/chat` puts the text in `message`, and `/api/generate` at the top level.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    response: Text<'a>,
    thinking: Text<'a>,
    tool_calls: Option<Vec<&'a RawValue>>,
    message: Option<LineMessage<'a>>,
    done: bool,
    done_reason: Text<'a>,
    prompt_eval_count: OptionalCount,
    prompt_eval_cached_count: OptionalCount,
    eval_count: OptionalCount,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct LineMessage<'a> {
    content: Text<'a>,
    thinking: Text<'a>,
    tool_calls: Option<Vec<&'a RawValue>>,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let line: Line<'_> = parse(data)?;
    if line.error.is_some() {
        return Err(stream_error(data));
    }
    let message = line.message.unwrap_or(LineMessage {
        content: line.response,
        thinking: line.thinking,
        tool_calls: line.tool_calls,
    });
    reply.mark_token_event();
    reply.text(Channel::Reasoning, &message.thinking);
    reply.text(Channel::Content, &message.content);
    for call in message.tool_calls.iter().flatten() {
        // Copied so that `EventTemplate` does not learn from it: a template's text must be the inside of a JSON
        // string.
        reply.text(Channel::Tool, &String::from(call.get()));
    }
    if line.done {
        let (input, output) = (line.prompt_eval_count.0, line.eval_count.0);
        reply.usage(Usage { input, output, cached: line.prompt_eval_cached_count.0, ..Usage::default() });
        reply.timings(data);
        reply.finish_reason(&line.done_reason)?;
        reply.close();
    }
    Ok(())
}
