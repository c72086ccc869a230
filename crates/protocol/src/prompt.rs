//! A prompt as the bytes that it is sent as.
//!
//! A later step of a session repeats all of its history. Each message is encoded once, so a step encodes only what is
//! new and shares the rest.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::rope::Rope;

/// How the values that several messages give to one field are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Join {
    /// Into one string, with a blank line between them.
    Text,
    List,
}

impl Join {
    pub fn separator(self) -> &'static [u8] {
        match self {
            Self::Text => br"\n\n",
            Self::List => b",",
        }
    }
}

/// The part of one body field that comes from one message.
#[derive(Debug)]
pub(crate) struct EncodedField {
    pub name: &'static str,
    pub join: Join,
    /// The values with their separators, but without the enclosing quotes or brackets.
    pub json: Rope,
}

/// A tool call of a live reply, which the next message has to answer.
#[derive(Debug, Clone)]
pub(crate) struct OpenCall {
    pub id: String,
    pub name: String,
}

/// What one message, or a payload without messages, adds to the fields of a body.
#[derive(Debug, Default)]
pub(crate) struct EncodedPart {
    pub fields: Vec<EncodedField>,
    /// `None` unless it is a live reply.
    pub open_calls: Option<Vec<OpenCall>>,
    /// It comes from a log, and already says what the server should cache.
    pub has_cache_mark: bool,
}

impl EncodedPart {
    /// Adds `text` to the string in the field `name`.
    pub fn push_text(&mut self, name: &'static str, text: &str) {
        let quoted = serde_json::to_vec(text).unwrap_or_default();
        self.next_value(name, Join::Text).push(inside(&quoted));
    }

    /// Adds `item` to the list in the field `name`.
    pub fn push_item(&mut self, name: &'static str, item: impl Serialize) {
        // Writing strings, numbers and JSON values to memory cannot fail.
        self.next_value(name, Join::List).push(&serde_json::to_vec(&item).unwrap_or_default());
    }

    /// Adds the JSON of a message as a log has it. Objects are items of the field `list`. A string or a list is the
    /// system prompt, which is the field `system`. Returns false, and adds nothing, if the JSON has no place.
    pub fn push_original(&mut self, json: &str, list: &'static str, system: Option<&'static str>) -> bool {
        let json = json.trim().as_bytes();
        match (json.first(), system) {
            (Some(b'{'), _) => self.next_value(list, Join::List).push(json),
            (Some(b'"'), Some(system)) => self.next_value(system, Join::Text).push(inside(json)),
            (Some(b'['), Some(_)) if inside(json).trim_ascii().is_empty() => {}
            (Some(b'['), Some(system)) => self.next_value(system, Join::List).push(inside(json)),
            _ => return false,
        }
        true
    }

    /// The buffer of the field `name`, with a separator at its end if it already holds a value.
    pub fn next_value(&mut self, name: &'static str, join: Join) -> &mut Rope {
        let found = self.fields.iter().position(|field| (field.name, field.join) == (name, join));
        let index = found.unwrap_or(self.fields.len());
        match self.fields.get_mut(index) {
            Some(field) => field.json.push(join.separator()),
            None => self.fields.push(EncodedField { name, join, json: Rope::default() }),
        }
        &mut self.fields[index].json
    }
}

/// JSON without its enclosing quotes, brackets or braces.
pub(crate) fn inside(json: &[u8]) -> &[u8] {
    json.get(1..json.len().saturating_sub(1)).unwrap_or_default()
}

/// A request's whole input, encoded for one API: its history, and then its own payload. Clones share the bytes.
#[derive(Debug, Clone, Default)]
pub struct EncodedPrompt(Vec<Arc<EncodedPart>>);

impl EncodedPrompt {
    pub(crate) fn push(&mut self, mut part: EncodedPart) {
        part.fields.iter_mut().for_each(|field| field.json.freeze());
        part.fields.shrink_to_fit();
        self.0.push(Arc::new(part));
    }

    /// Drops all but its first `messages` messages.
    pub fn truncate(&mut self, messages: usize) {
        self.0.truncate(messages);
    }

    pub(crate) fn parts(&self) -> &[Arc<EncodedPart>] {
        &self.0
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &EncodedField> + Clone {
        self.0.iter().flat_map(|part| &part.fields)
    }

    /// Whether the user's `extra` fields replace a part of it.
    pub(crate) fn is_overridden_by(&self, extra: &Map<String, Value>) -> bool {
        self.fields().any(|field| extra.contains_key(field.name))
    }
}
