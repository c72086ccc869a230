//! Reads MLPerf's agentic conversations, which have a row for each message.

use std::sync::Arc;

use record::{Api, Nanos};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use session::{Message, Role};

use super::values;
use crate::read::messages::{MessageReader, Originals};
use crate::read::number::{NumberParser, SECONDS};
use crate::read::raw_row::{NamedValue, RawRow};
use crate::read::request_fields;
use crate::row::{BodyFields, CountedText, Input, Link, Output, Reply, RowTurn, SuppliedPrompt};

/// One row of a conversation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    turn: i64,
    /// Never empty. A system prompt comes before the row's own message.
    messages: Vec<Message>,
    reasoning: String,
    tools: Option<Arc<str>>,
    /// The pause before it.
    delay: Option<Nanos>,
}

/// The row's conversation, and its entry.
pub fn read(raw: &RawRow, reader: &mut MessageReader) -> Result<(u64, Entry), String> {
    let role = raw.require("role")?;
    let mut list: Vec<Value> = raw
        .take_word("system")
        .map(|system| json!({ "role": "system", "content": system.value }))
        .into_iter()
        .collect();
    if let Some(results) = raw.take_word("toolresults") {
        for result in results.items()? {
            let mut message = Map::from_iter([("role".to_owned(), json!("tool"))]);
            message.extend(
                result.value.as_object().ok_or_else(|| result.expected("a list of objects"))?.clone(),
            );
            list.push(message.into());
        }
    }
    if list.last().is_none_or(|last| last["role"] != "tool") {
        let keys = ["content", "reasoning_content", "tool_calls", "tool_call_id"];
        let own = keys.into_iter().filter_map(|key| Some((key, raw.require(key).ok()?.value.clone())));
        let mut message: Value = [("role", role.value.clone())].into_iter().chain(own).collect();
        if message.get("content").or(message.get("tool_calls")).is_none() {
            message["content"] = json!("");
        }
        list.push(message);
    }
    let list = Value::from(list);
    let entry = Entry {
        turn: NumberParser::DECIMAL_POINT.whole(raw.require("turn")?, 0..=i64::MAX)?,
        messages: reader
            .read(NamedValue { name: "messages", ..role.item(&list) }, Originals::All(Api::Chat))?,
        reasoning: raw.take_text("reasoningcontent").unwrap_or_default().into(),
        tools: request_fields::tools(raw, reader.field_notices).flatten(),
        delay: values::pause(raw, "delayseconds", SECONDS)?,
    };
    Ok((raw.require("conversation_id")?.id(), entry))
}

/// A turn for each row of the user or of a tool, with all rows before it as its history.
pub fn turns(mut entries: Vec<Entry>) -> Vec<RowTurn> {
    entries.sort_by_key(|entry| entry.turn);
    let (mut turns, mut unsent, mut tools) = (Vec::<RowTurn>::new(), Vec::new(), None);
    for Entry { mut messages, reasoning, tools: own_tools, delay, .. } in entries {
        tools = own_tools.or(tools);
        let role = messages.last().map(|last| last.role);
        if let (Some(Role::Assistant), Some(asked), true) = (role, turns.last_mut(), unsent.is_empty()) {
            // The file has no counts. The model wrote the reasoning too, so that is a part of the length.
            let written = messages.iter().cloned().chain([Message::new(Role::Assistant, reasoning)]);
            asked.output = Output::LikeAnswer(CountedText::new(written.collect(), None));
        }
        unsent.append(&mut messages);
        if role != Some(Role::User) {
            continue;
        }
        let reply = match unsent[0].role == Role::Assistant && !turns.is_empty() {
            true => Reply::Text(CountedText::new(vec![unsent.remove(0)], None)),
            false => Reply::Tokens(0),
        };
        turns.push(RowTurn {
            input: Input::User(SuppliedPrompt::Text(CountedText::new(std::mem::take(&mut unsent), None))),
            think_time: delay,
            link: Some(Box::new(Link { reply, ..Link::in_chat(turns.len()) })),
            fields: Some(BodyFields { dialect: Api::Chat, json: "{}".into(), is_whole_request: true }),
            tools: tools.clone(),
            ..RowTurn::default()
        });
    }
    turns
}
