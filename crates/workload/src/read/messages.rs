//! Reads chat messages in OpenAI's and ShareGPT's forms, and splits them into turns.

use serde_json::Value;
use session::{Message, Role};

use super::field_notices::{Change, FieldNotices};
use super::fields::member;
use super::images::ImageLoader;
use super::raw_row::{NamedValue, is_filled};

/// Whether `value` is an object with a role.
pub fn is_message(value: &Value) -> bool {
    member(value, &["role", "from"]).is_some()
}

/// Reads a list of messages.
pub fn read(
    entry: NamedValue,
    image_loader: &mut ImageLoader,
    field_notices: &mut FieldNotices,
) -> Result<Vec<Message>, String> {
    let list = entry.list().ok_or_else(|| entry.expected("a list of messages"))?;
    list.iter().map(|value| message(entry.item(value), image_loader, field_notices)).collect()
}

fn message(
    entry: NamedValue,
    image_loader: &mut ImageLoader,
    field_notices: &mut FieldNotices,
) -> Result<Message, String> {
    let speaker =
        member(entry.value, &["role", "from"]).ok_or_else(|| entry.expected("a message with a role"))?;
    let role = match speaker.as_str().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "system" | "developer" => Role::System,
        // Tool calls are not replayed, so a tool's result is sent as user text.
        "tool" | "function" | "observation" => {
            field_notices.note(Change::ToolsAsText, entry.name);
            Role::User
        }
        "user" | "human" => Role::User,
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "bot" | "function_call" => {
            Role::Assistant
        }
        _ => return Err(entry.item(speaker).expected("the role system, user, assistant or tool")),
    };
    let mut message = Message::new(role, "");
    let mut content = member(entry.value, &["content", "value", "text"]);
    match content {
        Some(Value::String(text)) => message.text.clone_from(text),
        Some(Value::Array(parts)) => {
            let mut texts = Vec::new();
            for part in parts {
                match (member(part, &["text"]).unwrap_or(part), member(part, &["imageurl", "image"])) {
                    (_, Some(image)) => message.images.push(image_loader.get(entry.item(image))?),
                    (Value::String(text), None) => texts.push(text.as_str()),
                    _ => return Err(entry.item(part).expected("a part with text or an image")),
                }
                let used = ["type", "text", "imageurl", "image"].map(|word| member(part, &[word]));
                note_unused(entry.item(part), &used, field_notices);
            }
            message.text = texts.join("\n");
        }
        Some(other) => return Err(entry.item(other).expected("text, or a list of parts")),
        None => {
            content = member(entry.value, &["toolcalls", "functioncall"]);
            message.text = content.ok_or_else(|| entry.expected("a message with content"))?.to_string();
            field_notices.note(Change::ToolsAsText, entry.name);
        }
    }
    note_unused(entry, &[Some(speaker), content], field_notices);
    Ok(message)
}

/// Notes the keys of a message or a part whose values are not among those `used`.
fn note_unused(object: NamedValue, used: &[Option<&Value>], field_notices: &mut FieldNotices) {
    for (name, value) in object.value.as_object().into_iter().flatten() {
        if is_filled(value) && !used.iter().flatten().any(|&used| std::ptr::eq(used, value)) {
            field_notices.note(Change::Unused, &format!("{}.{name}", object.name));
        }
    }
}

/// What one turn sends, and the stored answer to it.
pub type ChatTurn = (Vec<Message>, Option<Message>);

/// Splits messages into turns at the assistant's answers. There are none without a user message.
///
/// A list that ends with a user message is a logged request, and stays one turn unless `split` is set.
pub fn split_turns(mut messages: Vec<Message>, split: bool) -> Vec<ChatTurn> {
    messages.retain(|message| !message.text.trim().is_empty() || !message.images.is_empty());
    if !split && messages.last().is_some_and(|last| last.role == Role::User) {
        return vec![(messages, None)];
    }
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
