//! OpenAI's speech: text in, and audio out, as plain bytes or in server-sent events.

use base64::prelude::{BASE64_STANDARD, Engine};
use record::{ErrorKind, Failure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::payloads::write_text;
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route, Unit};
use crate::failure::stream_error;
use crate::framing::Framing;
use crate::json::{Text, parse};
use crate::options::{Field, Generation, RequestOptions};
use crate::reply::ReplyBuilder;

/// About three sentences, as in the answer of a voice agent.
const DEFAULT_INPUT_WORDS: u32 = 40;
const FORMAT_FIELD: &str = "response_format";

pub(super) const SPEECH: Descriptor = Descriptor {
    features: &[Feature::Voices],
    unit: Unit::Audio,
    default_input_tokens: Some(DEFAULT_INPUT_WORDS),
    optional_fields: &[Field::AudioStream],
    framing: Framing::Bytes,
    ends_with_done: true,
    read_header,
    ..Descriptor::new(
        Route::Versioned("/audio/speech"),
        |message, out| write_text("input", message, out),
        settings,
        read,
    )
};

/// Takes a request for audio without a header out of the user's `extra` fields, and says whether there was one.
pub fn asks_for_raw_audio(extra: &mut Map<String, Value>) -> bool {
    extra.get(FORMAT_FIELD).is_some_and(|format| format == "pcm")
        && extra.shift_remove(FORMAT_FIELD).is_some()
}

fn settings(options: &RequestOptions, _: Generation) -> Value {
    let mut body = json!({FORMAT_FIELD: if options.raw_audio.is_some() { "pcm" } else { "wav" }});
    set(&mut body, "voice", options.voice.as_deref());
    set(&mut body, Field::AudioStream.name(), options.has(Field::AudioStream).then_some("audio"));
    body
}

fn read_header(name: &str, value: &[u8], reply: &mut ReplyBuilder) {
    if let Some(audio) = reply.audio.as_mut().filter(|_| name == "content-type") {
        audio.read_content_type(&String::from_utf8_lossy(value).to_ascii_lowercase());
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Text<'a>,
    audio: Text<'a>,
    error: Option<IgnoredAny>,
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let event: Event<'_> = parse(data)?;
    if event.error.is_some() || event.r#type.ends_with("error") {
        return Err(stream_error(data));
    }
    if !event.audio.is_empty() {
        let not_base64 = |_| Failure::new(ErrorKind::Malformed, "the audio of an event is not base64");
        reply.audio(&BASE64_STANDARD.decode(&*event.audio).map_err(not_base64)?)?;
    }
    if &*event.r#type == "speech.audio.done" {
        reply.close();
    }
    Ok(())
}
