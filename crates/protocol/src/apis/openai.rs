//! OpenAI's chat and text completions, which nearly every server speaks.

use record::{Api, Failure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use session::{Message, ToolCall};

use super::payloads::{content, image_url, with_role, write_list, write_text};
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{FirstItem, OptionalCount, Text, parse, text_or_json};
use crate::options::{Field, Generation, RequestOptions, Think, ThinkingSwitch};
use crate::prompt::EncodedPart;
use crate::reply::{Channel, ReplyBuilder, Usage};
use crate::tool_calls::{ArgumentForm, CallPiece};
use crate::translation::Translation;

const DEFAULT_CAP_FIELD: &str = "max_tokens";
/// The fields that chat and text completions both have.
const SAMPLING_FIELDS: &[&str] = &[
    "temperature",
    "top_p",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "n",
    "user",
];
/// The fields that chat and Responses both have, beside those for tools and formats.
pub(super) const PLATFORM_FIELDS: &[&str] = &[
    "temperature",
    "top_p",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
];
/// The fields by which vLLM, SGLang and llama.cpp take a grammar.
const GRAMMAR_FIELDS: [&str; 9] = [
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "json_schema",
    "regex",
    "ebnf",
    "grammar",
];

pub(super) const CHAT: Descriptor = Descriptor {
    features: &[Feature::Conversations, Feature::Images, Feature::Thinking, Feature::Tools],
    // A base model has no chat template, so its server refuses chat and serves only completions.
    fallback: Some(Api::Completions),
    optional_fields: &[
        Field::ContinuousUsage,
        Field::IgnoreEos,
        Field::StreamUsage,
        Field::Temperature,
        Field::DynamoTiming,
    ],
    cap_fields: &[DEFAULT_CAP_FIELD, "max_completion_tokens"],
    messages_field: Some("messages"),
    thinking_fields: &["reasoning_effort"],
    fields_to_chat: |fields| fields.copy_rest(),
    fields_from_chat: chat_fields,
    no_tool_calls: Some(|| json!("none")),
    framing: Framing::Sse,
    ends_with_done: true,
    ..Descriptor::new(Route::Versioned("/chat/completions"), write_message, chat_settings, read)
};

pub(super) const COMPLETIONS: Descriptor = Descriptor {
    route: Route::Versioned("/completions"),
    features: &[Feature::Conversations, Feature::TokenIds],
    fallback: None,
    cap_fields: &[],
    write_message: |message, out| write_text("prompt", message, out),
    write_inputs: |payload, out| write_list("prompt", payload, out),
    messages_field: None,
    settings: |options, generation| settings(options, generation, DEFAULT_CAP_FIELD),
    fields_from_chat: |fields| fields.copy(SAMPLING_FIELDS),
    no_tool_calls: None,
    ..CHAT
};

fn write_message(message: &Message, out: &mut EncodedPart) {
    let image = |image: &_| json!({"type": "image_url", "image_url": {"url": image_url(image)}});
    let call = |ToolCall { id, name, arguments }: &ToolCall| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    for result in &message.tool_results {
        let written = json!({"role": "tool", "tool_call_id": result.call_id, "content": result.content});
        out.push_item("messages", written);
    }
    let calls: Vec<Value> = message.tool_calls.iter().map(call).collect();
    if message.has_content() || !calls.is_empty() {
        let mut written = with_role(message, content(message, "text", image));
        set(&mut written, "tool_calls", (!calls.is_empty()).then_some(calls));
        out.push_item("messages", written);
    }
}

/// Keeps those of another API's fields that OpenAI defines for chat.
fn chat_fields(fields: &mut Translation<'_>) {
    fields.copy(&["tools"]);
    if fields.has_tools() {
        fields.copy(&["tool_choice", "parallel_tool_calls"]);
    }
    fields.copy(SAMPLING_FIELDS);
    fields.copy(PLATFORM_FIELDS);
    fields.copy(&["response_format", "reasoning_effort", "verbosity"]);
}

/// Whether `fields`, in chat's form, force a tool call or a format.
pub(crate) fn constrains_reply(fields: &Map<String, Value>) -> bool {
    let get = |name: &str| fields.get(name).unwrap_or(&Value::Null);
    let (choice, format) = (get("tool_choice"), &get("response_format")["type"]);
    choice == "required"
        || matches!(choice["type"].as_str(), Some("function" | "custom"))
        || choice["allowed_tools"]["mode"] == "required"
        || (format.is_string() && format != "text")
        || GRAMMAR_FIELDS.iter().any(|name| !get(name).is_null())
}

fn chat_settings(options: &RequestOptions, generation: Generation) -> Value {
    let mut body = settings(options, generation, options.cap_field.unwrap_or(DEFAULT_CAP_FIELD));
    let Some(think) = options.think else { return body };
    let (is_on, is_level) = (think != Think::Off, matches!(think, Think::Level(_)));
    match options.thinking_switch {
        ThinkingSwitch::Template if !is_level => {
            body["chat_template_kwargs"] = json!({"enable_thinking": is_on, "thinking": is_on});
        }
        ThinkingSwitch::ReasoningObject if think == Think::On => body["reasoning"] = json!({"enabled": true}),
        ThinkingSwitch::ReasoningObject => body["reasoning"] = json!({"effort": think.effort()}),
        ThinkingSwitch::ThinkingObject => {
            body["thinking"] = json!({"type": if is_on { "enabled" } else { "disabled" }});
            set(&mut body, "reasoning_effort", is_level.then(|| think.effort()));
        }
        ThinkingSwitch::LowOrHighEffort if think == Think::On => body["reasoning_effort"] = "high".into(),
        _ => body["reasoning_effort"] = think.effort().into(),
    }
    body
}

/// The body fields that chat and text completions have in common.
fn settings(options: &RequestOptions, generation: Generation, cap_field: &str) -> Value {
    let mut body = json!({"stream": options.stream});
    set(&mut body, cap_field, generation.cap);
    set(&mut body, "temperature", generation.temperature);
    set(&mut body, "top_p", generation.top_p);
    set(&mut body, "ignore_eos", generation.ignore_eos);
    set(&mut body, "nvext", options.has(Field::DynamoTiming).then(|| json!({"extra_fields": ["timing"]})));
    if options.has(Field::StreamUsage) {
        body["stream_options"] = json!({"include_usage": true});
        let continuous = options.has(Field::ContinuousUsage).then_some(true);
        set(&mut body["stream_options"], "continuous_usage_stats", continuous);
    }
    body
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    id: Option<&'a RawValue>,
    object: Text<'a>,
    choices: Option<FirstItem<Choice<'a>>>,
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
    timings: Option<IgnoredAny>,
    metrics: Option<IgnoredAny>,
    nvext: Option<DynamoExtension>,
}

#[derive(Deserialize)]
struct DynamoExtension {
    timing: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    index: OptionalCount,
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    text: Text<'a>,
    finish_reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    role: Option<IgnoredAny>,
    content: Text<'a>,
    refusal: Text<'a>,
    reasoning: Text<'a>,
    reasoning_content: Text<'a>,
    reasoning_text: Text<'a>,
    reasoning_details: Option<Vec<ReasoningDetail<'a>>>,
    tool_calls: Option<Vec<ToolCallDelta<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ReasoningDetail<'a> {
    text: Text<'a>,
    summary: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ToolCallDelta<'a> {
    index: OptionalCount,
    id: Option<&'a RawValue>,
    custom: Option<Function<'a>>,
    function: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Text<'a>,
    #[serde(alias = "input")]
    arguments: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireUsage {
    #[serde(rename = "prompt_tokens")]
    input: OptionalCount,
    #[serde(rename = "completion_tokens")]
    output: OptionalCount,
    total_tokens: OptionalCount,
    /// SGLang reports this here, and not in `completion_tokens_details`.
    reasoning_tokens: OptionalCount,
    /// DeepSeek's, Moonshot's, Mistral's and Bedrock gateways' names for the cached part of the prompt.
    prompt_cache_hit_tokens: OptionalCount,
    cached_tokens: OptionalCount,
    num_cached_tokens: OptionalCount,
    cache_read_input_tokens: OptionalCount,
    cache_creation_input_tokens: OptionalCount,
    prompt_tokens_details: Option<TokenDetails>,
    completion_tokens_details: Option<TokenDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TokenDetails {
    pub cached_tokens: OptionalCount,
    pub reasoning_tokens: OptionalCount,
}

impl From<WireUsage> for Usage {
    fn from(counts: WireUsage) -> Self {
        let largest = |counts: &[OptionalCount]| counts.iter().filter_map(|count| count.0).max();
        let [prompt, completion] =
            [counts.prompt_tokens_details, counts.completion_tokens_details].map(Option::unwrap_or_default);
        let cached = largest(&[
            prompt.cached_tokens,
            counts.prompt_cache_hit_tokens,
            counts.cached_tokens,
            counts.num_cached_tokens,
            counts.cache_read_input_tokens,
        ]);
        let reasoning = largest(&[completion.reasoning_tokens, counts.reasoning_tokens]);
        let usage = Self { input: counts.input.0, output: counts.output.0, reasoning, cached, stored: None };
        usage.with_total(counts.total_tokens.0, counts.cache_creation_input_tokens.0)
    }
}

pub(super) fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.error.is_some() || &*event.object == "error" {
        return Err(stream_error(data));
    }
    reply.id(event.id.map_or("", |id| id.get().trim_matches('"')));
    if let Some(FirstItem(Some(choice), choice_count)) = &event.choices {
        reply.choices(choice.index.0.map_or(0, |index| index.saturating_add(1)).max(*choice_count));
        match choice.delta.as_ref().or(choice.message.as_ref()) {
            Some(delta) => read_delta(delta, choice.index.0.unwrap_or(0), reply),
            None => {
                reply.mark_token_event();
                reply.text(Channel::Content, &choice.text);
            }
        }
        reply.finish_reason(&choice.finish_reason)?;
    }
    if let Some(counts) = event.usage {
        reply.usage(counts.into());
    }
    if event.timings.or(event.metrics).or(event.nvext.and_then(|nvext| nvext.timing)).is_some() {
        reply.timings(data);
    }
    Ok(())
}

fn read_delta(delta: &Delta<'_>, choice: u32, reply: &mut ReplyBuilder) {
    // The first event only names the role, and is no token. Some servers repeat the role in every later event.
    if delta.role.is_none() || reply.chunks() > 0 {
        reply.mark_token_event();
    }
    // A server may send the same reasoning under several names.
    let names = [&delta.reasoning, &delta.reasoning_content, &delta.reasoning_text];
    match names.into_iter().find(|text| !text.is_empty()) {
        Some(text) => reply.text(Channel::Reasoning, text),
        None => {
            for detail in delta.reasoning_details.iter().flatten() {
                reply.text(Channel::Reasoning, &detail.text);
                reply.text(Channel::Reasoning, &detail.summary);
            }
        }
    }
    reply.text(Channel::Content, &delta.content);
    reply.refusal(&delta.refusal);
    // `content` may be a list of typed parts instead of a string.
    for part in &delta.content.parts {
        for thought in part["thinking"].as_array().into_iter().flatten() {
            reply.text(Channel::Reasoning, thought["text"].as_str().unwrap_or_default());
        }
        reply.text(Channel::Content, part["text"].as_str().unwrap_or_default());
    }
    let mut add = |index: Option<u32>, id: &str, function: &Function<'_>, form| {
        // Each choice numbers its calls from 0.
        let index = index.map(|index| u64::from(choice) << 32 | u64::from(index));
        reply.tool_call(CallPiece {
            index,
            id,
            name: &function.name,
            arguments: &text_or_json(function.arguments),
            form,
        });
    };
    for call in delta.tool_calls.iter().flatten() {
        let (index, id) = (call.index.0, text_or_json(call.id));
        match (&call.function, &call.custom) {
            (None, Some(custom)) => add(index, &id, custom, ArgumentForm::Text),
            (Some(function), _) => add(index, &id, function, ArgumentForm::Json),
            (None, None) => add(index, &id, &Function::default(), ArgumentForm::Json),
        }
    }
    delta.function_call.iter().for_each(|function| add(Some(0), "", function, ArgumentForm::Json));
}
