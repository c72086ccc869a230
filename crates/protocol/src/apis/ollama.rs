//! Ollama's own generate and chat APIs.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use session::{Image, Message, ToolCall, ToolResult};

use super::payloads::{arguments_object, with_role, write_text};
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse, text_or_json};
use crate::options::{Field, Generation, RequestOptions, Think};
use crate::prompt::EncodedPart;
use crate::reply::{Channel, ReplyBuilder, Usage};
use crate::tool_calls::{ArgumentForm, CallPiece};
use crate::translation::{Translation, schema_format, stop_list};

/// The fields under `options` that have the same name and meaning in chat, or in its engines.
const SAMPLING_OPTIONS: [&str; 6] =
    ["temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"];

pub(super) const CHAT: Descriptor = Descriptor {
    key_variable: Some("OLLAMA_API_KEY"),
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking, Feature::Tools],
    optional_fields: &[Field::Temperature],
    context_field: Some("/options/num_ctx"),
    messages_field: Some("messages"),
    temperature_field: "options.temperature",
    thinking_fields: &["think"],
    fields_to_chat,
    fields_from_chat,
    framing: Framing::Lines,
    ..Descriptor::new(Route::Root("/api/chat"), write_message, settings, read)
};

pub(super) const GENERATE: Descriptor = Descriptor {
    route: Route::Root("/api/generate"),
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking],
    write_message: write_prompt,
    messages_field: None,
    ..CHAT
};

fn write_message(message: &Message, out: &mut EncodedPart) {
    let call = |call: &ToolCall| json!({"id": call.id, "function": {"name": call.name, "arguments": arguments_object(call)}});
    for ToolResult { call_id, name, content } in &message.tool_results {
        out.push_item(
            "messages",
            json!({"role": "tool", "tool_name": name, "tool_call_id": call_id, "content": content}),
        );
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

fn fields_to_chat(fields: &mut Translation<'_>) {
    fields.tools_as_chat("parameters");
    fields.convert("format", "response_format", |format| match format {
        Value::Object(_) => Some(schema_format(format)),
        _ => (format == "json").then(|| json!({"type": "json_object"})),
    });
    for name in SAMPLING_OPTIONS.into_iter().chain(["stop"]) {
        fields.rename(&format!("options.{name}"), name);
    }
}

fn fields_from_chat(fields: &mut Translation<'_>) {
    fields.tools_as_chat("parameters");
    // The model always chooses. Leaving the definitions out would forbid calls, but shorten the prompt.
    for (name, default) in [("tool_choice", json!("auto")), ("parallel_tool_calls", json!(true))] {
        if fields.take(name).is_some_and(|value| value != default) {
            fields.leave_out(name);
        }
    }
    match &fields.take("response_format") {
        Some(format) if let Some(schema) = format.pointer("/json_schema/schema") => {
            fields.put("format", schema.clone())
        }
        Some(format) if format["type"] == "json_object" => fields.put("format", json!("json")),
        Some(format) if format["type"] != "text" => fields.leave_out("response_format"),
        _ => {}
    }
    for name in SAMPLING_OPTIONS {
        fields.rename(name, &format!("options.{name}"));
    }
    fields.convert("stop", "options.stop", stop_list);
}

fn settings(options: &RequestOptions, generation: Generation) -> Value {
    let mut body = json!({"stream": options.stream, "options": {}});
    set(&mut body["options"], "num_predict", generation.cap);
    set(&mut body["options"], "temperature", generation.temperature);
    set(&mut body["options"], "top_p", generation.top_p);
    let think = options.think.map(|think| match think {
        Think::Level(level) => Value::from(level),
        switch => (switch == Think::On).into(),
    });
    set(&mut body, "think", think);
    body
}

/// One line of a stream. `/api/chat` puts the text in `message`, and `/api/generate` at the top level.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    response: Text<'a>,
    thinking: Text<'a>,
    tool_calls: Option<Vec<Call<'a>>>,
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
    tool_calls: Option<Vec<Call<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Call<'a> {
    id: Text<'a>,
    function: Function<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Text<'a>,
    arguments: Option<&'a RawValue>,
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
    for Call { id, function } in message.tool_calls.iter().flatten() {
        let (arguments, form) = (&text_or_json(function.arguments), ArgumentForm::JsonOrNothing);
        reply.tool_call(CallPiece { index: None, id, name: &function.name, arguments, form });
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
