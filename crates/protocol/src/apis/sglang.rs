//! SGLang's own route, which its benchmark uses.
//!
//! Unless the server is told otherwise, each event repeats the whole reply so far, as text and as token ids. Only the
//! new end of the text and the last part of an event are parsed, so the parsing does not grow with the reply.

use memchr::{memchr, memchr_iter, memchr2, memmem};
use record::{ErrorKind, Failure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::payloads::{write_list, write_text};
use crate::body::set;
use crate::descriptor::{Descriptor, Feature, Route};
use crate::failure::{quote, stream_error};
use crate::framing::Framing;
use crate::json::{OptionalCount, Text, parse};
use crate::options::{Field, Generation, RequestOptions};
use crate::reply::{Channel, ReplyBuilder, Usage};

/// The fields of chat that `sampling_params` has too.
const SAMPLING_FIELDS: [&str; 7] =
    ["temperature", "top_p", "top_k", "stop", "frequency_penalty", "presence_penalty", "logit_bias"];
/// This much of the text's end is kept, to check that the next event continues it.
const KEPT_BYTES: usize = 16;

pub(super) const GENERATE: Descriptor = Descriptor {
    features: &[Feature::Conversations, Feature::TokenIds],
    model_field: None,
    optional_fields: &[Field::IgnoreEos, Field::Temperature],
    write_inputs: |payload, out| write_list("input_ids", payload, out),
    temperature_field: "sampling_params.temperature",
    fields_from_chat: |fields| {
        SAMPLING_FIELDS.iter().for_each(|name| fields.rename(name, &format!("sampling_params.{name}")));
    },
    framing: Framing::Sse,
    ends_with_done: true,
    ..Descriptor::new(
        Route::Root("/generate"),
        |message, out| write_text("text", message, out),
        settings,
        read,
    )
};

fn settings(options: &RequestOptions, generation: Generation) -> Value {
    let mut sampling = json!({});
    set(&mut sampling, "max_new_tokens", generation.cap);
    set(&mut sampling, "temperature", generation.temperature);
    set(&mut sampling, "top_p", generation.top_p);
    set(&mut sampling, "ignore_eos", generation.ignore_eos);
    json!({"stream": options.stream, "sampling_params": sampling})
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct MetaInfo<'a> {
    id: Text<'a>,
    prompt_tokens: OptionalCount,
    completion_tokens: OptionalCount,
    cached_tokens: OptionalCount,
    reasoning_tokens: OptionalCount,
    finish_reason: Value,
}

#[derive(Deserialize)]
struct OtherEvent {
    error: Option<IgnoredAny>,
}

/// What the earlier events showed. Its text is as JSON has it, with escapes.
#[derive(Default)]
struct State {
    id: Option<String>,
    /// Whether events repeat the earlier text; `None` until one has shown it.
    is_cumulative: Option<bool>,
    /// The size of the last event's text, and its last bytes.
    text_bytes: usize,
    text_end: Vec<u8>,
    tokens: u32,
}

impl State {
    /// The part of the event's `text` that is new. That starts after the opening quote, and runs to the event's end.
    fn new_text<'a>(&mut self, event: &[u8], text: &'a [u8], tokens: Option<u32>) -> Option<&'a [u8]> {
        let continues = text.get(..self.text_bytes).is_some_and(|start| start.ends_with(&self.text_end));
        if self.is_cumulative.is_none() && self.tokens > 0 && tokens > Some(self.tokens) {
            self.is_cumulative = count_ids(event).map(|ids| Some(ids as u32) == tokens);
        }
        let from = if continues && self.is_cumulative != Some(false) { self.text_bytes } else { 0 };
        let end = from + string_length(&text[from..])?;
        // Without ids, a text that only repeats the last could be either kind.
        if self.is_cumulative.is_none() && self.text_bytes > 0 && end > from {
            self.is_cumulative = Some(continues);
        }
        // The last event lacks a stop string that earlier ones had.
        let is_rewritten = self.is_cumulative == Some(true) && !continues;
        (self.text_bytes, self.tokens) = (end, tokens.unwrap_or(self.tokens));
        self.text_end.clear();
        self.text_end.extend_from_slice(&text[end.saturating_sub(KEPT_BYTES)..end]);
        Some(if is_rewritten { &[] } else { &text[from..end] })
    }
}

/// What follows `"key":`, which `position` has found in `data`. Inside a string its quotes would be escaped.
fn value_at<'a>(data: &'a [u8], key: &str, position: fn(&[u8], &[u8]) -> Option<usize>) -> Option<&'a [u8]> {
    Some(data[position(data, key.as_bytes())? + key.len()..].trim_ascii_start())
}

fn count_ids(event: &[u8]) -> Option<usize> {
    let list = value_at(event, "\"output_ids\":", memmem::rfind)?.strip_prefix(b"[")?;
    let ids = list[..memchr(b']', list)?].trim_ascii();
    Some(memchr_iter(b',', ids).count() + usize::from(!ids.is_empty()))
}

/// The offset of the quote that ends a JSON string.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

fn read(data: &[u8], reply: &mut ReplyBuilder) -> Result<(), Failure> {
    let malformed = |what: &str| Failure::new(ErrorKind::Malformed, format!("{what}: {}", quote(data)));
    let Some(meta) = value_at(data, "\"meta_info\":", memmem::rfind) else {
        return parse::<OtherEvent>(data)?.error.map_or(Ok(()), |_| Err(stream_error(data)));
    };
    let meta = MetaInfo::deserialize(&mut serde_json::Deserializer::from_slice(meta)).ok();
    let meta = meta.filter(|_| data.starts_with(b"{") && data.ends_with(b"}"));
    let meta = meta.ok_or_else(|| malformed("not one JSON object with meta_info"))?;
    reply.with_state(|state: &mut State, reply| {
        if *state.id.get_or_insert_with(|| meta.id.to_string()) != *meta.id {
            return Err(malformed("this API is measured with one choice only"));
        }
        let Some(text) = value_at(data, "\"text\":", memmem::find).and_then(|text| text.strip_prefix(b"\""))
        else {
            return Ok(());
        };
        let new =
            state.new_text(data, text, meta.completion_tokens.0).map(|new| [b"\"", new, b"\""].concat());
        let new = new.as_deref().and_then(|quoted| serde_json::from_slice::<Text<'_>>(quoted).ok());
        reply.text(Channel::Content, &new.ok_or_else(|| malformed("the text is no JSON string"))?);
        Ok(())
    })?;
    reply.id(&meta.id);
    reply.mark_token_event();
    reply.usage(Usage {
        input: meta.prompt_tokens.0,
        output: meta.completion_tokens.0,
        reasoning: meta.reasoning_tokens.0,
        cached: meta.cached_tokens.0,
        stored: None,
    });
    let reason = meta.finish_reason.get("type").unwrap_or(&meta.finish_reason);
    reply.finish_reason(reason.as_str().unwrap_or_default()).map_err(|failure| {
        match meta.finish_reason["message"].as_str() {
            Some(message) => Failure::new(failure.kind, quote(message.as_bytes())),
            None => failure,
        }
    })
}
