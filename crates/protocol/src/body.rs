//! Joins a JSON request body from fields and a prompt that were each encoded once.

use serde_json::{Map, Value};

use crate::prompt::{EncodedField, EncodedPart, EncodedPrompt, Join, inside};
use crate::rope::Rope;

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
    pub(crate) json: Rope,
    /// The same with a cache mark on the last tool, if there is one to mark.
    pub(crate) marked_json: Option<Rope>,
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
        self.json.len() + self.marked_json.as_ref().map_or(0, Rope::len) + opening
    }
}

/// Room for the prompt of a short request, which is copied.
const USUAL_COPIED_BYTES: usize = 1100;

/// Marks an item of a list as the end of a prefix that the server should cache.
pub(crate) type MarkForCache = fn(&mut Value);

/// Writes a body from the arguments of [`json_body`].
pub(crate) type WriteBody =
    fn(Map<String, Value>, Request<'_>, &Map<String, Value>, Option<MarkForCache>) -> Rope;

/// Serializes `small`, which are the settings and the model, with the request's other fields and its prompt. The user's
/// `extra` fields override the prompt's. With `mark`, the last item of each of the prompt's fields is marked.
pub(crate) fn json_body(
    small: Map<String, Value>,
    request: Request<'_>,
    extra: &Map<String, Value>,
    mark: Option<MarkForCache>,
) -> Rope {
    let Request { prompt, fields, .. } = request;
    let large = mark.and(fields.marked_json.as_ref()).unwrap_or(&fields.json);
    let parts = fields.opening.fields.iter().chain(prompt.fields());
    let (small, mut body) = (serde_json::to_vec(&small).unwrap_or_default(), Rope::default());
    let prompt_bytes: usize = parts.clone().map(|part| part.json.len() + 16).sum();
    body.reserve(small.len() + (large.len() + prompt_bytes).min(USUAL_COPIED_BYTES));
    // Without the closing brace, so that more fields can be appended.
    body.push(&small[..small.len().saturating_sub(1)]);
    let separate = |body: &mut Rope| body.push(if body.len() > 1 { b"," } else { b"" });
    if !large.is_empty() {
        separate(&mut body);
        body.append(large);
    }

    let mut written: Vec<&str> = Vec::new();
    for &EncodedField { name, .. } in parts.clone() {
        if !written.contains(&name) && !extra.contains_key(name) {
            written.push(name);
            separate(&mut body);
            body.push(format!("\"{name}\":").as_bytes());
            write_value(&mut body, &parts.clone().filter(|part| part.name == name).collect::<Vec<_>>(), mark);
        }
    }
    body.push(b"}");
    body
}

/// Writes the `parts` of one field: a string if all are text and none needs a mark, and otherwise a list.
fn write_value(body: &mut Rope, parts: &[&EncodedField], mark: Option<MarkForCache>) {
    let write_string = |body: &mut Rope, texts: &[&EncodedField]| {
        for (index, text) in texts.iter().enumerate() {
            body.push(if index == 0 { b"\"" } else { Join::Text.separator() });
            body.append(&text.json);
        }
        body.push(b"\"");
    };
    let is_text = |part: &&EncodedField| part.join == Join::Text;
    if parts.iter().all(is_text) && (mark.is_none() || parts.iter().all(|part| part.json.is_empty())) {
        return write_string(body, parts);
    }
    let write_items = |body: &mut Rope, run: &[&EncodedField]| {
        if run.iter().all(is_text) {
            body.push(br#"{"type":"text","text":"#);
            write_string(body, run);
            body.push(b"}");
        } else {
            run.iter().for_each(|part| body.append(&part.json));
        }
    };
    let mut runs = parts.chunk_by(|a, b| is_text(a) && is_text(b)).enumerate().peekable();
    while let Some((index, run)) = runs.next() {
        body.push(if index == 0 { b"[" } else { b"," });
        let marked = mark.filter(|_| runs.peek().is_none()).and_then(|mark| {
            let mut items = Rope::default();
            write_items(&mut items, run);
            with_last_marked(&items.to_vec(), mark)
        });
        match marked {
            Some(marked) => body.push(inside(&marked)),
            None => write_items(body, run),
        }
    }
    body.push(b"]");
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
