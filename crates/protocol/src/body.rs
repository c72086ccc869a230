//! Builds JSON request bodies from prompts that were encoded once.
//!
//! A later step of a session repeats all of its history. Each message is kept as the bytes that it was sent
//! as, so a step encodes only what is new and copies the rest.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

/// How the values that several messages give to one field are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Join {
    /// Into one string, with a blank line between them.
    Text,
    List,
}

impl Join {
    /// The JSON before, between and after the values.
    fn punctuation(self) -> [&'static [u8]; 3] {
        match self {
            Self::Text => [b"\"", br"\n\n", b"\""],
            Self::List => [b"[", b",", b"]"],
        }
    }
}

/// The part of one body field that comes from one message.
#[derive(Debug)]
struct EncodedField {
    name: &'static str,
    join: Join,
    /// The values with their separators, but without the enclosing quotes or brackets.
    json: Vec<u8>,
}

/// What one message, or a payload without messages, adds to the fields of a body.
#[derive(Debug, Default)]
pub(crate) struct EncodedPart(Vec<EncodedField>);

impl EncodedPart {
    /// Adds `text` to the string in the field `name`.
    pub fn push_text(&mut self, name: &'static str, text: &str) {
        let json = self.next_value(name, Join::Text);
        let quoted = serde_json::to_vec(text).unwrap_or_default();
        json.extend_from_slice(quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default());
    }

    /// Adds `item` to the list in the field `name`.
    pub fn push_item(&mut self, name: &'static str, item: impl Serialize) {
        // Writing strings, numbers and JSON values to memory cannot fail.
        serde_json::to_writer(self.next_value(name, Join::List), &item).ok();
    }

    /// The buffer of the field `name`, with a separator at its end if it already holds a value.
    fn next_value(&mut self, name: &'static str, join: Join) -> &mut Vec<u8> {
        let index = self.0.iter().position(|field| field.name == name).unwrap_or(self.0.len());
        match self.0.get_mut(index) {
            Some(field) => field.json.extend_from_slice(join.punctuation()[1]),
            None => self.0.push(EncodedField { name, join, json: Vec::new() }),
        }
        &mut self.0[index].json
    }
}

/// A request's whole input, encoded for one API: its history, and then its own payload. Clones share the bytes.
#[derive(Debug, Clone, Default)]
pub struct EncodedPrompt(Vec<Arc<EncodedPart>>);

impl EncodedPrompt {
    pub(crate) fn push(&mut self, part: EncodedPart) {
        self.0.push(Arc::new(part));
    }

    /// Drops all but its first `messages` messages.
    pub fn truncate(&mut self, messages: usize) {
        self.0.truncate(messages);
    }

    fn fields(&self) -> impl Iterator<Item = &EncodedField> {
        self.0.iter().flat_map(|part| &part.0)
    }

    /// Whether the user's `extra` fields replace a part of it.
    pub(crate) fn is_overridden_by(&self, extra: &Map<String, Value>) -> bool {
        self.fields().any(|field| extra.contains_key(field.name))
    }
}

/// What differs from one request to the next.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a str,
    pub prompt: &'a EncodedPrompt,
    pub max_tokens: Option<u32>,
}

/// Serializes the JSON object `settings`, with the model and the prompt added. The user's `extra` fields override all
/// three.
pub(crate) fn json_body(mut settings: Value, request: Request<'_>, extra: &Map<String, Value>) -> Vec<u8> {
    settings["model"] = request.model.into();
    merge(&mut settings, extra);
    let mut body = settings.to_string().into_bytes();
    // Remove the closing brace, so that the prompt's fields can be appended.
    body.pop();
    body.reserve(
        request.prompt.fields().map(|field| field.json.len() + field.name.len() + 8).sum::<usize>() + 1,
    );

    let mut written: Vec<&str> = Vec::new();
    for first in request.prompt.fields() {
        if written.contains(&first.name) || extra.contains_key(first.name) {
            continue;
        }
        written.push(first.name);
        let [open, separator, close] = first.join.punctuation();
        let comma = if body.len() > 1 { "," } else { "" };
        body.extend_from_slice(format!("{comma}\"{}\":", first.name).as_bytes());
        for (index, field) in request.prompt.fields().filter(|field| field.name == first.name).enumerate() {
            body.extend_from_slice(if index == 0 { open } else { separator });
            body.extend_from_slice(&field.json);
        }
        body.extend_from_slice(close);
    }
    body.push(b'}');
    body
}

/// Sets `body[name]` if there is a value.
pub(crate) fn set(body: &mut Value, name: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        body[name] = value.into();
    }
}

/// Applies a JSON merge patch (RFC 7396).
fn merge(body: &mut Value, patch: &Map<String, Value>) {
    let Some(fields) = body.as_object_mut() else { return };
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.shift_remove(name)),
            (Some(old @ Value::Object(_)), Value::Object(inner)) => merge(old, inner),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}
