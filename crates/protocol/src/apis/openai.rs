//! OpenAI's chat and text completions, which nearly every server speaks.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Dialect, Route, each_message, flat, image_url, set, with_parts};
use crate::framing::Framing;
use crate::json::{First, Text, Tokens, parse, stream_error};
use crate::reply::{Channel, Collector, Usage};
use crate::request::{Ask, Encoder, Field, Think};

pub(super) const CHAT: Dialect = Dialect {
    route: Route::Versioned("/chat/completions"),
    framing: Framing::Sse,
    fields: &[Field::ContinuousUsage, Field::IgnoreEos, Field::StreamUsage, Field::Temperature],
    ends_with_done: true,
    body: chat,
    read,
};

pub(super) const COMPLETIONS: Dialect =
    Dialect { route: Route::Versioned("/completions"), body: completions, ..CHAT };

fn chat(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = common(encoder, ask, encoder.cap_field);
    match encoder.think {
        Some(think @ (Think::On | Think::Off)) if encoder.thinks_by_template => {
            body["chat_template_kwargs"] =
                json!({"enable_thinking": think == Think::On, "thinking": think == Think::On});
        }
        think => set(&mut body, "reasoning_effort", think.map(Think::effort)),
    }
    let image = |image: &_| json!({"type": "image_url", "image_url": {"url": image_url(image)}});
    body["messages"] = each_message(ask.prompt, |message| Some(with_parts(message, "text", image)));
    body
}

fn completions(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = common(encoder, ask, "max_tokens");
    body["prompt"] = flat(ask.prompt);
    body
}

fn common(encoder: &Encoder, ask: Ask<'_>, cap_field: &str) -> Value {
    let mut body = json!({"stream": encoder.stream});
    set(&mut body, cap_field, encoder.cap(ask));
    set(&mut body, "temperature", encoder.temperature());
    set(&mut body, "ignore_eos", encoder.ignore_eos(ask));
    if encoder.has(Field::StreamUsage) {
        body["stream_options"] = json!({"include_usage": true});
        set(
            &mut body["stream_options"],
            "continuous_usage_stats",
            encoder.has(Field::ContinuousUsage).then_some(true),
        );
    }
    body
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    id: Option<&'a serde_json::value::RawValue>,
    object: Text<'a>,
    choices: Option<First<Choice<'a>>>,
    usage: Option<Counts>,
    error: Option<IgnoredAny>,
    timings: Option<IgnoredAny>,
    metrics: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    text: Text<'a>,
    finish_reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Text<'a>,
    refusal: Text<'a>,
    reasoning: Text<'a>,
    reasoning_content: Text<'a>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ToolCall<'a> {
    function: Option<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Text<'a>,
    arguments: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Counts {
    #[serde(rename = "prompt_tokens")]
    input: Tokens,
    #[serde(rename = "completion_tokens")]
    output: Tokens,
    /// SGLang's place for it.
    reasoning_tokens: Tokens,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    pub cached_tokens: Tokens,
    pub reasoning_tokens: Tokens,
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        let reasoning = counts.completion_tokens_details.and_then(|details| details.reasoning_tokens.0);
        Self {
            input: counts.input.0,
            output: counts.output.0,
            reasoning: reasoning.or(counts.reasoning_tokens.0),
            cached: counts.prompt_tokens_details.and_then(|details| details.cached_tokens.0),
            stored: None,
        }
    }
}

fn read(data: &[u8], reply: &mut Collector) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.error.is_some() || &*event.object == "error" {
        return Err(stream_error(data));
    }
    reply.id(event.id.map_or("", |id| id.get().trim_matches('"')));
    if let Some(First(Some(choice))) = &event.choices {
        match choice.delta.as_ref().or(choice.message.as_ref()) {
            Some(delta) => read_delta(delta, reply),
            None => reply.text(Channel::Content, &choice.text),
        }
        reply.finish_reason(&choice.finish_reason)?;
    }
    if let Some(counts) = event.usage {
        reply.usage(counts.into());
    }
    if event.timings.or(event.metrics).is_some() {
        reply.timings(data);
    }
    Ok(())
}

fn read_delta(delta: &Delta<'_>, reply: &mut Collector) {
    // During a rename, a server sends the same text under both names.
    let reasoning = if delta.reasoning.is_empty() { &delta.reasoning_content } else { &delta.reasoning };
    reply.text(Channel::Reasoning, reasoning);
    reply.text(Channel::Content, &delta.content);
    reply.text(Channel::Content, &delta.refusal);
    for part in &delta.content.parts {
        for thought in part["thinking"].as_array().into_iter().flatten() {
            reply.text(Channel::Reasoning, thought["text"].as_str().unwrap_or_default());
        }
        reply.text(Channel::Content, part["text"].as_str().unwrap_or_default());
    }
    for function in delta.tool_calls.iter().flatten().filter_map(|call| call.function.as_ref()) {
        reply.text(Channel::Tool, &function.name);
        reply.text(Channel::Tool, &function.arguments);
    }
}
