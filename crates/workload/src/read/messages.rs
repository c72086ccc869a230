//! Reads lists of chat messages, keeps those of logged requests as they were, and splits lists into turns.

use record::Api;
use serde_json::Value;
use session::{Message, Original, Role, ToolCall};

use super::field_notices::{Change, FieldNotices};
use super::fields::member;
use super::images::ImageLoader;
use super::message_parts::{Item, ItemReader};
use super::raw_row::NamedValue;
use crate::chat_form::chat_message;
use crate::rows::is_image_reference;

/// Keys and types of parts that the APIs define. A dataset's message with any other is not sent as it is.
const API_NAMES: [&str; 17] = [
    "name",
    "reasoning",
    "reasoning_content",
    "thinking",
    "redacted_thinking",
    "refusal",
    "annotations",
    "cache_control",
    "is_error",
    "citations",
    "detail",
    "status",
    "id",
    "input_audio",
    "audio_url",
    "video_url",
    "document",
];

/// Whether `value` is an object with a role.
pub fn is_message(value: &Value) -> bool {
    member(value, &["role", "from"]).is_some()
}

/// Which messages keep the JSON that they were logged as.
#[derive(Clone, Copy)]
pub enum Originals {
    None,
    /// Those in this API's form that have no key of a dataset's own.
    WithKnownKeys(Api),
    All(Api),
}

pub struct MessageReader<'a> {
    pub image_loader: &'a mut ImageLoader,
    pub field_notices: &'a mut FieldNotices,
    /// The tool calls so far that have no result yet.
    pub open_calls: Vec<ToolCall>,
}

impl MessageReader<'_> {
    /// Reads a list of messages.
    pub fn read(&mut self, entry: NamedValue, originals: Originals) -> Result<Vec<Message>, String> {
        let list = entry.list().ok_or_else(|| entry.expected("a list of messages"))?;
        let mut reader = ItemReader { image_loader: self.image_loader, open_calls: &mut self.open_calls };
        // Each message, with the range of the list that it came from.
        let mut items: Vec<(Item, std::ops::Range<usize>)> = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let item = reader.read(entry.item(value))?;
            match items.last_mut() {
                Some((last, range)) if belongs_to(&last.message, &list[index - 1], &item.message, value) => {
                    merge(last, item);
                    range.end += 1;
                }
                _ => items.push((item, index..index + 1)),
            }
        }
        items
            .into_iter()
            .map(|(item, range)| self.finish(entry.name, item, &list[range], originals))
            .collect()
    }

    /// Reads a system prompt that stands beside the list, as text or as parts.
    pub fn read_system(&mut self, entry: NamedValue, dialect: Api) -> Result<Message, String> {
        let as_message = serde_json::json!({ "role": "system", "content": entry.value });
        let mut reader = ItemReader { image_loader: self.image_loader, open_calls: &mut self.open_calls };
        let message = reader.read(entry.item(&as_message))?.message;
        let is_kept = dialect == Api::Responses || (dialect == Api::Messages && entry.value.is_array());
        let original = is_kept.then(|| Original { api: dialect, items: entry.value.to_string().into() });
        Ok(Message { original, ..message })
    }

    fn finish(
        &mut self,
        name: &str,
        item: Item,
        logged: &[Value],
        originals: Originals,
    ) -> Result<Message, String> {
        let Item { mut message, left_out, is_wire_form, is_tool_as_text, unknown_part } = item;
        let dialect = match originals {
            Originals::All(api) => Some(api),
            Originals::WithKnownKeys(api) => {
                left_out.iter().all(|key| API_NAMES.contains(&&**key)).then_some(api)
            }
            Originals::None => None,
        };
        let can_be_sent = is_wire_form && !is_tool_as_text && !message.images.iter().any(is_image_reference);
        let dialect = dialect.filter(|_| can_be_sent);
        if let (Some(error), None) = (unknown_part, dialect) {
            return Err(error);
        }
        if is_tool_as_text {
            self.field_notices.note(Change::ToolsAsText, name);
        }
        let change = if dialect.is_some() { Change::OnlyInOwnApi } else { Change::Unused };
        left_out.iter().for_each(|key| self.field_notices.note(change, &format!("{name}.{key}")));
        // A message that would be written the same way again needs no copy.
        let is_plain = |api| {
            let is_same_everywhere = message.role != Role::System && message.images.is_empty();
            (api == Api::Chat || is_same_everywhere)
                && message.tool_calls.is_empty()
                && matches!(logged, [only] if *only == chat_message(&message))
        };
        message.original = dialect.filter(|&api| !is_plain(api)).map(|api| Original {
            api,
            items: logged.iter().map(Value::to_string).collect::<Vec<_>>().join(",").into(),
        });
        Ok(message)
    }
}

/// Whether two items in a row are one message: the results of parallel calls, or the parts of one reply in the
/// Responses API.
fn belongs_to(last: &Message, last_item: &Value, next: &Message, next_item: &Value) -> bool {
    let is_result = |message: &Message| !message.tool_results.is_empty() && !message.has_content();
    let is_reply = last.role == Role::Assistant && next.role == Role::Assistant;
    (is_result(last) && is_result(next)) || (is_reply && !(is_message(last_item) && is_message(next_item)))
}

fn merge(last: &mut Item, mut next: Item) {
    let separator = if last.message.text.is_empty() || next.message.text.is_empty() { "" } else { "\n" };
    last.message.text.push_str(&format!("{separator}{}", next.message.text));
    last.message.tool_results.append(&mut next.message.tool_results);
    last.message.tool_calls.append(&mut next.message.tool_calls);
    last.message.images.append(&mut next.message.images);
    last.left_out.append(&mut next.left_out);
    last.is_wire_form &= next.is_wire_form;
    last.unknown_part = last.unknown_part.take().or(next.unknown_part);
}

/// Leaves out the messages that say nothing.
pub fn drop_empty(messages: &mut Vec<Message>) {
    messages.retain(|message| {
        !(message.text.trim().is_empty() && message.images.is_empty() && message.has_content())
            || message.original.is_some()
    });
}

/// What one turn sends, and the stored answer to it.
pub type ChatTurn = (Vec<Message>, Option<Message>);

/// Splits messages into turns at the assistant's answers. There are none without a user message.
pub fn split_turns(messages: Vec<Message>) -> Vec<ChatTurn> {
    let (mut turns, mut prompt) = (Vec::new(), Vec::new());
    let ends_with_user = |prompt: &[Message]| prompt.last().is_some_and(|message| message.role == Role::User);
    for message in messages {
        match message.role {
            Role::Assistant if ends_with_user(&prompt) => {
                turns.push((std::mem::take(&mut prompt), Some(message)))
            }
            Role::Assistant => {}
            Role::System | Role::User => prompt.push(message),
        }
    }
    if ends_with_user(&prompt) {
        turns.push((prompt, None));
    }
    turns
}
