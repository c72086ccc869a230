//! Joins a JSON request body from fields and a prompt that were each encoded once.

use serde_json::{Map, Value};

use crate::prompt::{EncodedField, EncodedPart, EncodedPrompt, Join, inside};

/// What differs from one request to the next.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a str,
    pub prompt: &'a EncodedPrompt,
    pub fields: &'a EncodedFields,
    pub max_tokens: Option<u32>,
    /// Another request of its session may start with the same prompt.
    pub is_in_session: bool,
}

/// A step's own body fields together with the user's, in the form of one API.
#[derive(Debug, Default)]
pub struct EncodedFields {
    /// The step's values for the keys that a request's settings also have. The settings are merged over them.
    pub(crate) under_settings: Map<String, Value>,
    /// The user's values for those keys, which are merged in last.
    pub(crate) over_settings: Map<String, Value>,
    /// All other fields, as the inside of a JSON object.
    pub(crate) json: Vec<u8>,
    /// The same with a cache mark on the last tool, if there is one to mark.
    pub(crate) marked_json: Option<Vec<u8>>,
    /// The tool definitions as the start of the prompt, for an API without tools.
    pub(crate) opening: EncodedPart,
    pub(crate) is_whole_request: bool,
    pub(crate) has_temperature: bool,
    /// They already say what the server should cache.
    pub(crate) has_cache_mark: bool,
    /// They force a tool call or a format.
    pub(crate) constrains_reply: bool,
}

impl EncodedFields {
    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        let opening: usize = self.opening.fields.iter().map(|field| field.json.len()).sum();
        self.json.len() + self.marked_json.as_ref().map_or(0, Vec::len) + opening
    }
}

/// Marks an item of a list as the end of a prefix that the server should cache.
pub(crate) type MarkForCache = fn(&mut Value);

/// Serializes `settings`, a JSON object, with the request's model, fields and prompt. The user's `extra` fields
/// override all of them. With `mark`, the last item of each of the prompt's fields is marked.
pub(crate) fn json_body(
    settings: &Value,
    request: Request<'_>,
    extra: &Map<String, Value>,
    mark: Option<MarkForCache>,
) -> Vec<u8> {
    let Request { model, prompt, fields, .. } = request;
    let mut small = fields.under_settings.clone();
    settings.as_object().into_iter().for_each(|settings| merge(&mut small, settings));
    small.insert("model".into(), model.into());
    merge(&mut small, &fields.over_settings);

    let large = mark.and(fields.marked_json.as_ref()).unwrap_or(&fields.json);
    let parts = fields.opening.fields.iter().chain(prompt.fields());
    let mut body = serde_json::to_vec(&small).unwrap_or_default();
    // Remove the closing brace, so that more fields can be appended.
    body.pop();
    body.reserve(large.len() + parts.clone().map(|part| part.json.len() + 4).sum::<usize>() + 256);
    let append = |body: &mut Vec<u8>, json: &[u8]| {
        body.extend((body.len() > 1 && !json.is_empty()).then_some(b','));
        body.extend_from_slice(json);
    };
    append(&mut body, large);

    let mut written: Vec<&str> = Vec::new();
    for &EncodedField { name, .. } in parts.clone() {
        if !written.contains(&name) && !extra.contains_key(name) {
            written.push(name);
            append(&mut body, format!("\"{name}\":").as_bytes());
            write_value(&mut body, &parts.clone().filter(|part| part.name == name).collect::<Vec<_>>(), mark);
        }
    }
    body.push(b'}');
    body
}

/// Writes the `parts` of one field: a string if all are text and none needs a mark, and otherwise a list.
fn write_value(body: &mut Vec<u8>, parts: &[&EncodedField], mark: Option<MarkForCache>) {
    let write_string = |body: &mut Vec<u8>, texts: &[&EncodedField]| {
        for (index, text) in texts.iter().enumerate() {
            body.extend_from_slice(if index == 0 { b"\"" } else { Join::Text.separator() });
            body.extend_from_slice(&text.json);
        }
        body.push(b'"');
    };
    let is_text = |part: &&EncodedField| part.join == Join::Text;
    if parts.iter().all(is_text) && (mark.is_none() || parts.iter().all(|part| part.json.is_empty())) {
        return write_string(body, parts);
    }
    let mut last_start = body.len();
    for (index, run) in parts.chunk_by(|a, b| is_text(a) && is_text(b)).enumerate() {
        body.push(if index == 0 { b'[' } else { b',' });
        last_start = body.len();
        if run.iter().all(is_text) {
            body.extend_from_slice(br#"{"type":"text","text":"#);
            write_string(body, run);
            body.push(b'}');
        } else {
            run.iter().for_each(|part| body.extend_from_slice(&part.json));
        }
    }
    if let Some(marked) = mark.and_then(|mark| with_last_marked(&body[last_start..], mark)) {
        body.truncate(last_start);
        body.extend_from_slice(inside(&marked));
    }
    body.push(b']');
}

/// The list of `items`, which are JSON values with commas between them.
fn with_last_marked(items: &[u8], mark: MarkForCache) -> Option<Vec<u8>> {
    let mut items: Vec<Value> = serde_json::from_slice(&[b"[", items, b"]"].concat()).ok()?;
    mark(items.last_mut()?);
    serde_json::to_vec(&items).ok()
}

/// Sets `body[name]` if there is a value.
pub(crate) fn set(body: &mut Value, name: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        body[name] = value.into();
    }
}

/// Applies a JSON merge patch (RFC 7396).
pub(crate) fn merge(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, value) in patch {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.shift_remove(name)),
            (Some(Value::Object(old)), Value::Object(inner)) => merge(old, inner),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}
