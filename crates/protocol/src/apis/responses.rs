//! OpenAI's Responses API.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use session::{Message, ToolCall, ToolResult};

use super::openai::{PLATFORM_FIELDS, TokenDetails};
use super::payloads::{content, image_url, with_role};
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse, text_or_json};
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::EncodedPart;
use crate::reply::{Channel, ReplyBuilder, Usage};
use crate::tool_calls::{ArgumentForm, CallPiece};
use crate::translation::{Translation, empty_schema, named_choice};

const CAP_FIELD: &str = "max_output_tokens";
/// OpenAI refuses a smaller cap.
const MIN_CAP: u32 = 16;

pub(super) const RESPONSES: Descriptor = Descriptor {
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking, Feature::Tools],
    optional_fields: &[Field::IgnoreEos, Field::Temperature],
    messages_field: Some("input"),
    system_field: Some("instructions"),
    thinking_fields: &["reasoning.effort"],
    fields_to_chat,
    fields_from_chat,
    no_tool_calls: Some(|| json!("none")),
    framing: Framing::Sse,
    ..Descriptor::new(Route::Versioned("/responses"), write_message, settings, read)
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

fn fields_to_chat(fields: &mut Translation<'_>) {
    fields.tools_as_chat("parameters");
    fields.convert("tool_choice", "tool_choice", |choice| {
        if choice.is_string() { Some(choice) } else { named_choice(&choice["name"]) }
    });
    fields.convert("text.format", "response_format", |mut format| {
        if format["type"] != "json_schema" {
            return Some(format);
        }
        format.as_object_mut()?.shift_remove("type");
        Some(json!({"type": "json_schema", "json_schema": format}))
    });
    fields.copy(&["parallel_tool_calls"]);
    fields.copy(PLATFORM_FIELDS);
    fields.rename("reasoning.effort", "reasoning_effort");
    fields.rename("text.verbosity", "verbosity");
}

fn fields_from_chat(fields: &mut Translation<'_>) {
    let functions = fields.take_functions("parameters");
    fields.put_tools(functions, |mut function| {
        function.entry("parameters").or_insert_with(empty_schema);
        // Chat's default is false, and this API's is true.
        function.entry("strict").or_insert(false.into());
        with_type("function", function)
    });
    if fields.has_tools() {
        fields.convert("tool_choice", "tool_choice", |choice| match choice.is_string() {
            true => Some(choice),
            false => Some(json!({"type": "function", "name": choice["function"]["name"].as_str()?})),
        });
        fields.copy(&["parallel_tool_calls"]);
    }
    fields.convert("response_format", "text.format", |format| match format["type"].as_str()? {
        "json_schema" => Some(with_type("json_schema", format["json_schema"].as_object()?.clone())),
        "json_object" | "text" => Some(format),
        _ => None,
    });
    fields.copy(PLATFORM_FIELDS);
    fields.rename("reasoning_effort", "reasoning.effort");
    fields.rename("verbosity", "text.verbosity");
}

/// `fields` after a first one, `type`.
fn with_type(kind: &str, fields: Map<String, Value>) -> Value {
    [("type".to_owned(), Value::from(kind))].into_iter().chain(fields).collect()
}

fn settings(options: &RequestOptions, generation: Generation) -> Value {
    let mut body = json!({"stream": options.stream});
    set(&mut body, CAP_FIELD, generation.cap);
    set(&mut body, "temperature", generation.temperature);
    set(&mut body, "top_p", generation.top_p);
    set(&mut body, "ignore_eos", generation.ignore_eos);
    set(&mut body, "reasoning", options.think.map(|think| json!({"effort": think.effort()})));
    body
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    delta: Text<'a>,
    output_index: OptionalCount,
    item: Option<Item<'a>>,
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
    call_id: Text<'a>,
    name: Text<'a>,
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
}

impl Item<'_> {
    /// The item as a call that the client should run, without its arguments; `None` for any other item.
    fn as_call(&self, index: Option<u64>) -> Option<CallPiece<'_>> {
        let form = match &*self.r#type {
            "function_call" => ArgumentForm::Json,
            "custom_tool_call" => ArgumentForm::Text,
            _ => return None,
        };
        Some(CallPiece { index, id: &self.call_id, name: &self.name, arguments: "", form })
    }

    fn arguments(&self) -> String {
        text_or_json(self.arguments.or(self.input))
    }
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
    let index = event.output_index.0.map(u64::from);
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
            reply.tool_call(CallPiece { index, arguments: &event.delta, ..CallPiece::default() });
        }
        "output_item.added" if let Some(call) = event.item.as_ref().and_then(|item| item.as_call(index)) => {
            reply.tool_call(call);
        }
        // Some servers send a call's arguments only here.
        "output_item.done"
            if let Some(item) = &event.item
                && let Some(call) = item.as_call(index) =>
        {
            reply.whole_tool_call(CallPiece { arguments: &item.arguments(), ..call });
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
    match item.as_call(None) {
        Some(call) => reply.tool_call(CallPiece { arguments: &item.arguments(), ..call }),
        None => reply.text(Channel::Tool, &text_or_json(item.arguments)),
    }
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
