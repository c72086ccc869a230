//! OpenAI's transcription: a form with a recording in, and text out.
//!
//! Servers stream in three ways: with OpenAI's events, with those of chat as vLLM does, or with plain text as
//! Transformers does.

use record::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use session::Payload;

use super::openai;
use crate::body::{MarkForCache, Request, merge, set};
use crate::descriptor::{Descriptor, Feature, Route, Unit};
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse};
use crate::options::{Field, Generation, RequestOptions};
use crate::prompt::{EncodedPart, Join};
use crate::reply::{Channel, ReplyBuilder, Usage};
use crate::rope::Rope;

/// What separates the parts of a form. It is too long to be in a recording by chance.
macro_rules! boundary {
    () => {
        "tokometer-7c1f09d2e64b4a35b8d3a0f5c9e71246"
    };
}

const AT_OPENAI_ROUTE: Descriptor = Descriptor {
    content_type: concat!("multipart/form-data; boundary=", boundary!()),
    features: &[Feature::Audio],
    unit: Unit::Transcript,
    streaming_is_optional: true,
    optional_fields: &[Field::Temperature, Field::FormStreamUsage],
    write_inputs,
    write_body,
    framing: Framing::SseText,
    ends_with_done: true,
    read_header,
    ..Descriptor::new(Route::Versioned("/audio/transcriptions"), |_, _| {}, settings, read)
};

pub(super) const TRANSCRIPTION: Descriptor = Descriptor {
    // That of whisper.cpp.
    variants: &[Descriptor { route: Route::Root("/inference"), ..AT_OPENAI_ROUTE }],
    ..AT_OPENAI_ROUTE
};

fn settings(options: &RequestOptions, generation: Generation) -> Value {
    let mut form = json!({});
    set(&mut form, "stream", options.stream.then_some(true));
    set(&mut form, "temperature", generation.temperature);
    set(&mut form, Field::FormStreamUsage.name(), options.has(Field::FormStreamUsage).then_some(true));
    form
}

/// The start of a part, up to the end of its name. The name is escaped as browsers do it.
fn part_start(name: &str) -> String {
    let name = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
    format!("--{}\r\nContent-Disposition: form-data; name=\"{name}\"", boundary!())
}

fn write_inputs(payload: &Payload, out: &mut EncodedPart) {
    let Some(clip) = payload.clip() else { return };
    let (part, start) = (out.next_value("file", Join::List), part_start("file"));
    let (extension, media_type) = (clip.extension, clip.media_type);
    part.push(
        format!("{start}; filename=\"audio.{extension}\"\r\nContent-Type: {media_type}\r\n\r\n").as_bytes(),
    );
    part.push_shared(clip.bytes.clone());
    part.push(b"\r\n");
}

fn write_body(
    mut fields: Map<String, Value>,
    request: Request<'_>,
    extra: &Map<String, Value>,
    _: Option<MarkForCache>,
) -> Rope {
    merge(&mut fields, extra);
    let mut body = Rope::default();
    for (name, value) in &fields {
        // OpenAI's clients repeat the name for each item of a list.
        let (name, items) = match value {
            Value::Array(items) => (format!("{}[]", name.trim_end_matches("[]")), &items[..]),
            single => (name.clone(), std::slice::from_ref(single)),
        };
        for item in items {
            let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            body.push(format!("{}\r\n\r\n{text}\r\n", part_start(&name)).as_bytes());
        }
    }
    request.prompt.fields().for_each(|file| body.append(&file.json));
    body.push(concat!("--", boundary!(), "--\r\n").as_bytes());
    body
}

#[derive(Default)]
struct State {
    /// The content type allows for text that is not JSON.
    may_be_plain: bool,
    has_json: bool,
}

fn read_header(name: &str, value: &[u8], reply: &mut ReplyBuilder) {
    let may_be_plain =
        || [&b"text/plain"[..], b"text/event-stream"].iter().any(|kind| value.starts_with(kind));
    if name == "content-type" && may_be_plain() {
        reply.with_state(|state: &mut State, _| state.may_be_plain = true);
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    text: Text<'a>,
    delta: Text<'a>,
    usage: Option<WireUsage>,
    choices: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

/// Usage in seconds is ignored, as some servers round it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    input_tokens: OptionalCount,
    output_tokens: OptionalCount,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let is_plain = reply.with_state(|state: &mut State, _| {
        state.has_json |= data.trim_ascii_start().starts_with(b"{\"");
        state.may_be_plain && !state.has_json
    });
    reply.lacks_closing_event = is_plain;
    if is_plain {
        reply.text(Channel::Content, &String::from_utf8_lossy(data));
        return Ok(());
    }
    let event: Event<'_> = parse(data)?;
    match &*event.r#type {
        _ if event.choices.is_some() || event.error.is_some() => return openai::read(data, reply),
        "transcript.text.delta" => reply.text(Channel::Content, &event.delta),
        // Segments and the last event repeat the deltas, if there were any.
        "transcript.text.segment" => {}
        _ if reply.has_result && !event.r#type.is_empty() => {}
        _ => reply.text(Channel::Content, &event.text),
    }
    if let Some(WireUsage { input_tokens, output_tokens }) = event.usage {
        reply.usage(Usage { input: input_tokens.0, output: output_tokens.0, ..Usage::default() });
    }
    if &*event.r#type == "transcript.text.done" {
        reply.close();
    }
    Ok(())
}
