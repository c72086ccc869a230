//! Reads what a logged request holds beside its messages: its API, its tool definitions and its other fields.

use std::sync::Arc;

use record::Api;
use record::secret_names::is_credential;
use serde_json::{Map, Value};

use super::credentials;
use super::field_notices::{Change, FieldNotices};
use super::fields::{Field, is_named};
use super::raw_row::{NamedValue, RawRow};
use crate::row::BodyFields;

/// Fields that only a request has. A row of messages with one of them is a logged request, and not a dataset's.
const PARAMETERS: [&str; 20] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "n",
    "stop",
    "stop_sequences",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "top_logprobs",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "structured_outputs",
    "output_config",
    "reasoning_effort",
    "chat_template_kwargs",
];
/// Fields that Tokometer sets itself, or that belong to the server or the gateway that was logged.
const NEVER_SENT: [&str; 16] = [
    "model",
    "stream",
    "streamoptions",
    "messages",
    "input",
    "prompt",
    "system",
    "maxtokens",
    "maxcompletiontokens",
    "maxoutputtokens",
    "previousresponseid",
    "conversation",
    "apibase",
    "litellmparams",
    "proxyserverrequest",
    "litellmmetadata",
];
/// The names of a row's own id. If a row has several, the first wins.
pub const ROW_IDS: [&str; 4] = ["id", "customid", "requestid", "uuid"];
/// What datasets and logs keep beside a request. Hosted APIs refuse a body with any of them.
const ANNOTATIONS: [&str; 22] = [
    "id",
    "uuid",
    "idx",
    "index",
    "customid",
    "requestid",
    "conversationid",
    "source",
    "dataset",
    "split",
    "category",
    "label",
    "tags",
    "language",
    "score",
    "usage",
    "status",
    "created",
    "createdat",
    "method",
    "url",
    "extra",
];
/// The ends of the routes that a batch file may name, the longer ones first.
const ROUTES: [(&str, Api); 7] = [
    ("/chat/completions", Api::Chat),
    ("/completions", Api::Completions),
    ("/responses", Api::Responses),
    ("/messages", Api::Messages),
    ("/embeddings", Api::Embeddings),
    ("/api/chat", Api::OllamaChat),
    ("/api/generate", Api::OllamaGenerate),
];

/// Whether a column that is none of our fields may still be read.
pub fn may_be_read(name: &str) -> bool {
    PARAMETERS.contains(&name)
        || ["tools", "body", "payload", "url", "extra"]
            .iter()
            .chain(&ROW_IDS)
            .any(|word| is_named(name, word))
}

/// The API that a row names, by its route or by its name.
pub fn named_api(raw: &RawRow) -> Option<Api> {
    let by_route = |entry: NamedValue| {
        let url = entry.value.as_str().filter(|_| raw.has_envelope())?;
        ROUTES.iter().find(|(end, _)| url.trim_end_matches('/').ends_with(end)).map(|&(_, api)| api)
    };
    let by_name = |entry: NamedValue| entry.value.as_str()?.parse().ok();
    let take = |word, read: &dyn Fn(NamedValue) -> Option<Api>| {
        raw.word(word).and_then(|entry| read(entry).inspect(|_| raw.mark_used(entry)))
    };
    take("url", &by_route).or_else(|| take("api", &by_name))
}

/// The API whose form a request has. `items` is its list of messages, under the key `list_name`.
pub fn dialect(raw: &RawRow, list_name: &str, items: &[Value]) -> Api {
    let tools = raw.word("tools").and_then(|tools| tools.value.as_array()).map_or(&[][..], Vec::as_slice);
    let parts = || items.iter().filter_map(|item| item.get("content")?.as_array()).flatten();
    let is_anthropics = |part: &Value| {
        let kind = part.get("type").and_then(Value::as_str);
        matches!(kind, Some("tool_use" | "tool_result" | "thinking" | "redacted_thinking"))
            || part.get("source").is_some()
    };
    let has_object_arguments =
        |item: &Value| item.pointer("/tool_calls/0/function/arguments").is_some_and(Value::is_object);
    let has = |word| raw.word(word).is_some();
    match () {
        () if list_name == "input"
            && (!items.is_empty() || has("instructions") || has("maxoutputtokens")) =>
        {
            Api::Responses
        }
        () if parts().any(is_anthropics)
            || has("stopsequences")
            || raw.get(Field::System).is_some_and(|system| system.value.is_array())
            || raw.word("thinking").is_some_and(|thinking| thinking.value.get("budget_tokens").is_some()) =>
        {
            Api::Messages
        }
        () if has("keepalive")
            || raw.word("options").is_some_and(|options| options.value.is_object() && has("model"))
            || (has("model") && items.iter().any(has_object_arguments)) =>
        {
            Api::OllamaChat
        }
        () => dialect_of_tools(tools),
    }
}

pub fn dialect_of_tools(tools: &[Value]) -> Api {
    match () {
        () if tools.iter().any(|tool| tool.get("input_schema").is_some()) => Api::Messages,
        () if tools.iter().any(|tool| tool.get("type").is_some() && tool.get("name").is_some()) => {
            Api::Responses
        }
        () => Api::Chat,
    }
}

/// Whether a row of messages has more that marks it as the body of a request.
pub fn looks_like_request(raw: &RawRow) -> bool {
    raw.has_envelope()
        || ["model", "stream", "tools", "requestfields", "continuefinalmessage"]
            .iter()
            .any(|word| raw.word(word).is_some())
        || raw.entries().any(|entry| PARAMETERS.contains(&entry.name))
}

/// The row's tool definitions. The inner value is `None` for an empty list.
pub fn tools(raw: &RawRow, notices: &mut FieldNotices) -> Option<Option<Arc<str>>> {
    let entry = raw.word("tools")?;
    let list = entry.list()?;
    // Datasets also keep names or prose under this key.
    let is_definition = |tool: &Value| tool.get("type").or(tool.get("input_schema")).is_some();
    list.iter().all(is_definition).then(|| {
        raw.mark_used(entry);
        (!list.is_empty()).then(|| without_credentials(Value::from(&*list), entry.name, notices))
    })
}

/// The JSON of `value`, less anything that may hold a key.
pub fn without_credentials(mut value: Value, name: &str, notices: &mut FieldNotices) -> Arc<str> {
    credentials::remove(&mut value, name, notices);
    value.to_string().into()
}

/// Which of a row's unused keys go into its request's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    None,
    Parameters,
    All,
}

/// Takes the row's body fields: those that `sent` selects, and those under `request_fields`, or under `extra` if
/// `takes_extra`. Call it last, once the row's other keys are used.
pub fn take(
    raw: &RawRow,
    dialect: Api,
    (sent, takes_extra): (Sent, bool),
    notices: &mut FieldNotices,
) -> Result<Option<BodyFields>, String> {
    let listed = raw.take_word("requestfields");
    let extra = raw.word("extra").filter(|_| takes_extra).inspect(|&entry| raw.mark_used(entry));
    let is_never_sent = |name: &str| NEVER_SENT.iter().any(|word| is_named(name, word));
    let mut fields = Map::new();
    for entry in raw.unused_in_body().filter(|entry| !is_never_sent(entry.name)) {
        let is_parameter = PARAMETERS.contains(&entry.name);
        let is_other = || {
            let is_unknown =
                entry.key.field == Field::Other && !ANNOTATIONS.iter().any(|word| is_named(entry.name, word));
            raw.has_envelope() || is_unknown || (dialect == Api::Responses && entry.name == "text")
        };
        if (is_parameter && sent != Sent::None) || (sent == Sent::All && is_other()) {
            raw.mark_used(entry);
            if !is_parameter && !raw.has_envelope() && !is_credential(entry.name) {
                notices.note(Change::SentInBody, entry.name);
            }
            // A table's cell holds a number or an object as text.
            let cell = entry.value.as_str().filter(|_| sent == Sent::Parameters && entry.name != "stop");
            let parsed = cell.and_then(|text| serde_json::from_str(text).ok());
            fields.insert(entry.name.into(), parsed.unwrap_or_else(|| entry.value.clone()));
        }
    }
    for entry in listed.into_iter().chain(extra) {
        for (name, value) in
            entry.value.as_object().ok_or_else(|| entry.expected("an object of body fields"))?
        {
            match is_never_sent(name) {
                true if cap(raw).is_some_and(|cap| std::ptr::eq(cap.value, value)) => {}
                true => notices.note(Change::Unused, &format!("{}.{name}", entry.name)),
                false => drop(fields.insert(name.clone(), value.clone())),
            }
        }
    }
    // Ollama keeps the cap among its options.
    fields
        .get_mut("options")
        .and_then(Value::as_object_mut)
        .map(|options| options.shift_remove("num_predict"));
    let is_whole_request = sent != Sent::None || listed.is_some();
    Ok((is_whole_request || extra.is_some() || dialect != Api::Chat).then(|| BodyFields {
        dialect,
        json: without_credentials(fields.into(), "", notices),
        is_whole_request,
    }))
}

/// A cap on the reply that lies inside another field.
pub fn cap<'a>(raw: &RawRow<'a>) -> Option<NamedValue<'a>> {
    [("extra", "max_tokens"), ("extra", "max_completion_tokens"), ("options", "num_predict")]
        .into_iter()
        .find_map(|(outer, name)| {
            let entry = raw.word(outer)?;
            let value = entry.value.get(name).filter(|value| value.as_u64().is_some_and(|cap| cap > 0))?;
            Some(NamedValue { name, value, ..entry })
        })
}
