//! Ollama's own generate and chat APIs.

use record::{Failure, Image, Message, Prompt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Dialect, Route, each_message, flat, set};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{Text, Tokens, parse};
use crate::reply::{Channel, Collector, Usage};
use crate::request::{Ask, Encoder, Field, Think};

pub(super) const CHAT: Dialect = Dialect {
    route: Route::Root("/api/chat"),
    framing: Framing::Lines,
    fields: &[Field::Temperature],
    ends_with_done: false,
    body: chat,
    read,
};

pub(super) const GENERATE: Dialect = Dialect { route: Route::Root("/api/generate"), body: generate, ..CHAT };

fn chat(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = common(encoder, ask);
    body["messages"] = each_message(ask.prompt, |message| {
        let mut written = json!({"role": message.role, "content": message.text});
        set(&mut written, "images", images(std::slice::from_ref(message)));
        Some(written)
    });
    body
}

fn generate(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = common(encoder, ask);
    body["prompt"] = flat(ask.prompt);
    if let Prompt::Messages(messages) = ask.prompt {
        set(&mut body, "images", images(messages));
    }
    body
}

fn common(encoder: &Encoder, ask: Ask<'_>) -> Value {
    let mut body = json!({"stream": encoder.stream, "options": {}});
    set(&mut body["options"], "num_predict", encoder.cap(ask));
    set(&mut body["options"], "temperature", encoder.temperature());
    let think = encoder.think.map(|think| match think {
        Think::Level(level) => Value::from(level),
        switch => (switch == Think::On).into(),
    });
    set(&mut body, "think", think);
    body
}

/// Ollama takes no addresses. One is passed on all the same, so that it is refused rather than left out.
fn images(messages: &[Message]) -> Option<Vec<&str>> {
    let data = messages.iter().flat_map(|message| &message.images).map(|image| match image {
        Image::Inline { base64, .. } => &**base64,
        Image::Url(url) => url,
    });
    Some(data.collect::<Vec<_>>()).filter(|images| !images.is_empty())
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    response: Text<'a>,
    thinking: Text<'a>,
    tool_calls: Option<Vec<&'a RawValue>>,
    message: Option<Said<'a>>,
    done: bool,
    done_reason: Text<'a>,
    prompt_eval_count: Tokens,
    prompt_eval_cached_count: Tokens,
    eval_count: Tokens,
    error: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Said<'a> {
    content: Text<'a>,
    thinking: Text<'a>,
    tool_calls: Option<Vec<&'a RawValue>>,
}

fn read(data: &[u8], reply: &mut Collector) -> Result<(), Failure> {
    let line: Line<'_> = parse(data)?;
    if line.error.is_some() {
        return Err(stream_error(data));
    }
    let said = line.message.unwrap_or(Said {
        content: line.response,
        thinking: line.thinking,
        tool_calls: line.tool_calls,
    });
    reply.step();
    reply.text(Channel::Reasoning, &said.thinking);
    reply.text(Channel::Content, &said.content);
    for call in said.tool_calls.iter().flatten() {
        // A copy, because the shortcut may learn only from the inside of a JSON string.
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
