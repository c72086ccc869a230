//! Writes a planned session as a row of Tokometer's JSONL.

use record::{Api, Nanos};
use serde_json::{Map, Value, json};
use session::{Message, Payload, Role, Step};

use crate::chat_form::chat_message;
use crate::plan::{PlannedReply, PlannedSession, PlannedTurn, Sharing, Tools};
use crate::row::{Keep, Link};

/// The form in which a session's prompts are written.
pub enum Form {
    /// The ids of its only prompt.
    Ids(Vec<u32>),
    Lengths,
    /// All as text, from its steps.
    Text(Vec<Step>),
    /// The user's prompts from its steps, and synthetic ones as lengths.
    Unchanged(Vec<Step>),
}

type Object = Map<String, Value>;

pub fn row(planned: &PlannedSession, form: &Form) -> Value {
    let adapter = planned.adapter.as_deref().map(Value::from).or(planned.adapter_index.map(Value::from));
    let mut row = object([
        ("at_ms", planned.due.map(millis)),
        ("mix_class", planned.class.as_deref().map(Value::from)),
        // An adapter of -1 is the base model, also when the file is run with --adapters.
        ("adapter", adapter.or(planned.base_model.then(|| json!(-1)))),
        ("api", planned.api.map(|api| json!(api))),
        ("filler", planned.filler.filter(|_| !matches!(form, Form::Text(_))).map(|filler| json!(filler))),
    ]);
    let turns: Vec<_> = (0..planned.turns.len()).map(|index| turn(&planned.turns, index, form)).collect();
    match <[_; 1]>::try_from(turns) {
        Ok([only]) if !only.contains_key("after") => row.extend(only),
        Ok(turns) => row.extend([("turns".into(), json!(turns))]),
        Err(turns) => row.extend([("turns".into(), json!(turns))]),
    }
    row.into()
}

fn turn(turns: &[PlannedTurn], index: usize, form: &Form) -> Object {
    let turn = &turns[index];
    let is_as_in_chat = turn.extends == Link::in_chat(index).extends;
    let mut row = object([
        ("agent", (turn.agent > 0).then(|| json!(turn.agent))),
        ("after", (!turn.after.is_empty()).then(|| json!(turn.after))),
        ("extends", (!is_as_in_chat).then(|| json!(turn.extends.map_or(-1, i64::from)))),
    ]);
    row.extend(match form {
        Form::Ids(ids) => object([("input_ids", Some(json!(ids)))]),
        Form::Text(steps) => as_text(turn, &steps[index], true),
        Form::Unchanged(steps) if turn.prompts[0].supplied_prompt.is_some() => {
            as_text(turn, &steps[index], false)
        }
        Form::Lengths | Form::Unchanged(_) => as_lengths(turn),
    });
    let inherited = turn.extends.and_then(|other| turns[other as usize].tools.as_ref());
    row.extend(match (&turn.tools, form) {
        (tools, _) if tools.as_ref() == inherited => None,
        (Some(Tools::Synthetic(_)), Form::Text(steps)) => steps[index]
            .fields
            .as_ref()
            .and_then(|it| Some(("tools".into(), it.fields.get("tools")?.clone()))),
        (Some(Tools::Synthetic(_)), _) | (_, Form::Lengths) => {
            (turn.tool_tokens > 0).then(|| ("tool_tokens".into(), json!(turn.tool_tokens)))
        }
        (Some(Tools::Supplied(json)), _) => Some(("tools".into(), parsed(json))),
        (None, _) => Some(("tools".into(), json!([]))),
    });
    if let Some(fields) = turn.fields.as_ref().filter(|_| !matches!(form, Form::Lengths)) {
        let key = if fields.is_whole_request { "request_fields" } else { "extra" };
        row.extend(object([
            ("dialect", (fields.dialect != Api::Chat).then(|| json!(fields.dialect))),
            (key, Some(parsed(&fields.json))),
        ]));
    }
    row.extend(object([
        ("output_tokens", turn.output.map(Value::from)),
        ("think_time_ms", (turn.think_time > Nanos::ZERO).then(|| millis(turn.think_time))),
        ("cancel_after", turn.cancel_after.map(Value::from)),
    ]));
    row
}

/// The size of the recorded reply before a turn's input; `None` where the reply is live or can only be absent.
fn reply_tokens(turn: &PlannedTurn) -> Option<Value> {
    match &turn.reply {
        PlannedReply::Recorded(reply) => Some(json!(reply.tokens())),
        PlannedReply::None if turn.extends.is_some() && turn.keep == Keep::All => Some(json!(0)),
        PlannedReply::None | PlannedReply::Live => None,
    }
}

fn as_lengths(turn: &PlannedTurn) -> Object {
    let (prompt, tokens) = (&turn.prompts[0], turn.prompts[0].tokens().max(1));
    let shared = prompt.segments.iter().filter(|segment| segment.sharing != Sharing::Unique);
    let (ids, sizes): (Vec<_>, Vec<_>) = shared.map(|segment| (segment.serial, segment.tokens)).unzip();
    // A single `block_tokens` is enough if all blocks have that size, except where the prompt's end shortens the last.
    let uniform_size =
        |index: usize| tokens.saturating_sub(sizes[0].saturating_mul(index as u32)).min(sizes[0]);
    let is_uniform = sizes.iter().enumerate().all(|(index, &size)| size == uniform_size(index));
    object([
        ("keep_tokens", (turn.keep != Keep::All).then(|| json!(turn.history))),
        ("previous_reply_tokens", reply_tokens(turn)),
        ("input_tokens", Some(json!(tokens))),
        ("hash_ids", (!ids.is_empty()).then(|| json!(ids))),
        ("block_tokens", sizes.first().map(|first| if is_uniform { json!(first) } else { json!(sizes) })),
        ("tool_result", turn.is_tool_result.then_some(json!(true))),
        ("images", (turn.images > 0).then(|| json!(turn.images))),
    ])
}

/// With `all_text`, a synthetic reply is written as text too.
fn as_text(turn: &PlannedTurn, step: &Step, all_text: bool) -> Object {
    if let Payload::TokenIds(ids) = &step.payload {
        return object([("input_ids", Some(json!(ids)))]);
    }
    let (prompt, mut messages) = (&turn.prompts[0], step.payload.messages());
    let dialect = turn.fields.as_ref().map_or(Api::Chat, |fields| fields.dialect);
    let keeps_all = turn.keep == Keep::All && turn.reopened.is_none();
    let mut row = object([("keep_messages", (!keeps_all).then(|| json!(turn.history_messages)))]);
    let mut tokens = prompt.tokens();
    match turn.recorded_reply() {
        _ if turn.reopened.is_some() => tokens = step.input_tokens.unwrap_or(tokens),
        None => row.extend(object([("previous_reply_tokens", reply_tokens(turn))])),
        Some(reply) => {
            let is_synthetic = reply.supplied_prompt.is_none();
            let text = messages.split_off(..1).filter(|_| all_text || !is_synthetic);
            row.extend(object([
                ("previous_reply", text.map(|reply| items(reply, dialect))),
                (
                    "previous_reply_tokens",
                    reply_tokens(turn).filter(|_| is_synthetic || reply.supplied_tokens_exact),
                ),
            ]));
        }
    }
    // These APIs keep the system prompt outside the list.
    if let [Message { role: Role::System, original: Some(original), .. }, rest @ ..] = messages
        && !original.items.starts_with('{')
    {
        row.insert("system".into(), parsed(&original.items));
        messages = rest;
    }
    // Without a key of the graph, such a list would be read as a stored chat.
    if messages.last().is_none_or(|last| last.role != Role::User)
        || messages.iter().any(|it| it.has_content() && it.text.trim().is_empty())
    {
        row.insert("after".into(), json!(turn.after));
    }
    let is_known = prompt.supplied_prompt.is_none() || prompt.supplied_tokens_exact;
    let text = match messages {
        [only] if *only == Message::new(Role::User, &*only.text) && !only.text.trim().is_empty() => {
            ("prompt", Some(json!(only.text)))
        }
        _ => ("messages", Some(items(messages, dialect))),
    };
    row.extend(object([text, ("input_tokens", (is_known && tokens > 0).then(|| json!(tokens)))]));
    row
}

/// The list items of `messages`: as they were logged in `dialect`, or else as the chat API has them.
fn items(messages: &[Message], dialect: Api) -> Value {
    let mut items = Vec::new();
    for message in messages {
        if let Some(original) = message.original.as_ref().filter(|original| original.api == dialect) {
            items.extend(
                serde_json::from_str::<Vec<Value>>(&format!("[{}]", original.items)).unwrap_or_default(),
            );
            continue;
        }
        items.extend(message.tool_results.iter().map(
            |result| json!({ "role": "tool", "tool_call_id": result.call_id, "content": result.content }),
        ));
        if message.has_content() || !message.tool_calls.is_empty() {
            items.push(chat_message(message));
        }
    }
    items.into()
}

/// A JSON object of the entries that have a value.
pub fn object<const N: usize>(entries: [(&str, Option<Value>); N]) -> Object {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// JSON that this crate has checked.
fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

fn millis(time: Nanos) -> Value {
    if time.0 % 1_000_000 == 0 { json!(time.0 / 1_000_000) } else { json!(time.ms()) }
}
