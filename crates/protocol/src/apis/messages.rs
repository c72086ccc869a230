//! Anthropic's Messages API.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use session::{Image, Message, Role};

use super::payloads::{arguments_object, content, with_role};
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse};
use crate::options::{Field, Generation, RequestOptions, Think, ThinkingSwitch};
use crate::prompt::EncodedPart;
use crate::reply::{Channel, ReplyBuilder, Usage};
use crate::tool_calls::{ArgumentForm, CallPiece};
use crate::translation::{Translation, empty_schema, named_choice, schema_format, stop_list};

/// The API requires `max_tokens`, so this is sent when the request has no cap.
const DEFAULT_CAP: u32 = 4096;
/// The smallest budget that the API accepts, in tokens.
const MIN_THINKING_BUDGET: u32 = 1024;
/// Older models take a budget and no effort level, so these stand for the levels above `low`.
const MEDIUM_THINKING_BUDGET: u32 = 4096;
const HIGH_THINKING_BUDGET: u32 = 16_384;
const MAX_THINKING_BUDGET: u32 = 32_768;

pub(super) const MESSAGES: Descriptor = Descriptor {
    headers: &[("anthropic-version", "2023-06-01")],
    key_header: Some("x-api-key"),
    key_variable: Some("ANTHROPIC_API_KEY"),
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking, Feature::Tools],
    optional_fields: &[Field::IgnoreEos, Field::Temperature, Field::CacheControl],
    min_thinking_budget: Some(MIN_THINKING_BUDGET),
    messages_field: Some("messages"),
    system_field: Some("system"),
    thinking_fields: &["thinking", "output_config.effort"],
    fields_to_chat,
    fields_from_chat,
    no_tool_calls: Some(|| json!({"type": "none"})),
    mark_for_cache: Some(mark_for_cache),
    framing: Framing::Sse,
    ..Descriptor::new(Route::Versioned("/messages"), write_message, settings, read)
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
        |result| json!({"type": "tool_result", "tool_use_id": call_id(&result.call_id), "content": result.content}),
    );
    // The API refuses an empty text block.
    let text = (!message.text.is_empty()).then(|| json!({"type": "text", "text": message.text}));
    let calls = (message.tool_calls.iter()).map(
        |call| json!({"type": "tool_use", "id": call_id(&call.id), "name": call.name, "input": arguments_object(call)}),
    );
    results.chain(text).chain(message.images.iter().map(image)).chain(calls).collect()
}

/// The API takes only letters, digits, `_` and `-` in an id. Other servers write ids such as `functions.read:0`.
fn call_id(id: &str) -> String {
    id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

/// Anthropic caches a prompt only up to a marked tool or block. A message is marked on its last block.
fn mark_for_cache(item: &mut Value) {
    let block = match item.get_mut("content") {
        None => Some(item),
        Some(content) => {
            if content.as_str().is_some_and(|text| !text.is_empty()) {
                *content = json!([{"type": "text", "text": content.take()}]);
            }
            let can_be_marked = |block: &&mut Value| {
                !matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking"))
                    && block["text"] != ""
            };
            content.as_array_mut().and_then(|blocks| blocks.iter_mut().rfind(can_be_marked))
        }
    };
    if let Some(Value::Object(block)) = block {
        block.insert(Field::CacheControl.name().into(), json!({"type": "ephemeral"}));
    }
}

fn fields_to_chat(fields: &mut Translation<'_>) {
    fields.tools_as_chat("input_schema");
    let name = fields.take("tool_choice.name").unwrap_or_default();
    fields.convert("tool_choice.type", "tool_choice", |kind| match kind.as_str()? {
        "auto" | "none" => Some(kind),
        "any" => Some(json!("required")),
        _ => named_choice(&name),
    });
    fields.convert("tool_choice.disable_parallel_tool_use", "parallel_tool_calls", |off| {
        Some(json!(!off.as_bool()?))
    });
    fields.convert("output_config.format", "response_format", |format| {
        let mut format = schema_format(format.get("schema")?.clone());
        // This API always holds a reply to its schema, and chat only on request.
        format["json_schema"]["strict"] = true.into();
        Some(format)
    });
    fields.copy(&["temperature", "top_p", "top_k"]);
    fields.rename("stop_sequences", "stop");
    fields.rename("metadata.user_id", "user");
}

fn fields_from_chat(fields: &mut Translation<'_>) {
    let functions = fields.take_functions("parameters");
    fields.put_tools(functions, |mut function| {
        function.entry("parameters").or_insert_with(empty_schema);
        let renamed = |(key, value): (String, _)| {
            (if key == "parameters" { "input_schema".into() } else { key }, value)
        };
        function.into_iter().map(renamed).collect::<Map<_, _>>().into()
    });
    if fields.has_tools() {
        let is_serial = fields.take("parallel_tool_calls").is_some_and(|parallel| parallel == false);
        let choice = fields.take("tool_choice").or(is_serial.then(|| json!("auto")));
        match choice.map(|choice| tool_choice(&choice, is_serial)) {
            Some(Some(choice)) => fields.put("tool_choice", choice),
            Some(None) => fields.leave_out("tool_choice"),
            None => {}
        }
    }
    match &fields.take("response_format") {
        Some(format) if let Some(schema) = format.pointer("/json_schema/schema") => {
            fields.put("output_config.format", json!({"type": "json_schema", "schema": schema}));
        }
        Some(format) if format["type"] != "text" => fields.leave_out("response_format"),
        _ => {}
    }
    fields.copy(&["temperature", "top_p", "top_k"]);
    fields.convert("stop", "stop_sequences", stop_list);
    fields.rename("user", "metadata.user_id");
}

/// This API's form of chat's `choice`. `is_serial` allows only one call at a time.
fn tool_choice(choice: &Value, is_serial: bool) -> Option<Value> {
    let mut written = match choice.as_str() {
        Some("none") => return Some(json!({"type": "none"})),
        Some("auto") => json!({"type": "auto"}),
        Some("required") => json!({"type": "any"}),
        _ => json!({"type": "tool", "name": choice["function"]["name"].as_str()?}),
    };
    set(&mut written, "disable_parallel_tool_use", is_serial.then_some(true));
    Some(written)
}

fn settings(options: &RequestOptions, generation: Generation) -> Value {
    let cap = generation.cap.unwrap_or(DEFAULT_CAP);
    let mut body = json!({"stream": options.stream, "max_tokens": cap});
    set(&mut body, "temperature", generation.temperature);
    set(&mut body, "top_p", generation.top_p);
    set(&mut body, "ignore_eos", generation.ignore_eos);
    match (options.think, options.thinking_switch) {
        (Some(Think::Off), ThinkingSwitch::Adaptive { off }) => body["thinking"] = json!({"type": off}),
        (Some(think), ThinkingSwitch::Adaptive { .. }) => {
            let effort = if think.effort() == "minimal" { "low" } else { think.effort() };
            body["thinking"] = json!({"type": "adaptive"});
            body["output_config"] = json!({"effort": effort});
        }
        (think, _) => set(&mut body, "thinking", think.map(|think| thinking(think, cap))),
    }
    body
}

/// The `thinking` field with a budget, which must be below the output cap.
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
    r#type: Text<'a>,
    id: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    partial_json: Text<'a>,
    name: Text<'a>,
    input: Option<&'a RawValue>,
    stop_reason: Text<'a>,
    usage: Option<WireUsage>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    index: OptionalCount,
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

/// Reads any tool's name or input in `part`.
fn read_tool_use(part: &Part<'_>, index: Option<u64>, reply: &mut ReplyBuilder) {
    // The server runs tools of the types `server_tool_use` and `mcp_tool_use` itself, so they are no calls to answer.
    if !part.name.is_empty() && !part.r#type.ends_with("_tool_use") {
        // An empty object also stands for arguments that are still to come, or that were cut off.
        let is_empty =
            |input: &str| input.bytes().all(|byte| matches!(byte, b'{' | b'}') || byte.is_ascii_whitespace());
        let arguments = part.input.map(RawValue::get).filter(|input| !is_empty(input));
        let (arguments, form) = (arguments.unwrap_or_default(), ArgumentForm::JsonOrNothing);
        reply.tool_call(CallPiece { index, id: &part.id, name: &part.name, arguments, form });
    } else if !part.partial_json.is_empty() && reply.has_tool_call(index) {
        reply.tool_call(CallPiece { index, arguments: &part.partial_json, ..CallPiece::default() });
    } else {
        reply.text(Channel::Tool, &part.name);
        reply.text(Channel::Tool, &part.partial_json);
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
        read_tool_use(part, event.index.0.map(u64::from), reply);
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
