//! Chat messages, in OpenAI's and ShareGPT's spellings, and their division into turns.

use serde_json::Value;
use session::{Message, Role};

use super::dropped::{Change, Dropped};
use super::fields::{Entry, is_filled, member};
use super::pictures::Pictures;

pub fn is_message(value: &Value) -> bool {
    member(value, &["role", "from"]).is_some()
}

pub fn read(entry: Entry, pictures: &mut Pictures, dropped: &mut Dropped) -> Result<Vec<Message>, String> {
    let list = entry.list().ok_or_else(|| entry.expected("a list of messages"))?;
    list.iter().map(|value| message(entry.item(value), pictures, dropped)).collect()
}

fn message(entry: Entry, pictures: &mut Pictures, dropped: &mut Dropped) -> Result<Message, String> {
    let speaker =
        member(entry.value, &["role", "from"]).ok_or_else(|| entry.expected("a message with a role"))?;
    let role = match speaker.as_str().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "system" | "developer" => Role::System,
        // The calls that a tool answers are not replayed, so its result goes as the user's text.
        "tool" | "function" | "observation" => {
            dropped.note(Change::ToolsAsText, entry.name);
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
                    (_, Some(image)) => message.images.push(pictures.get(entry.item(image))?),
                    (Value::String(text), None) => texts.push(text.as_str()),
                    _ => return Err(entry.item(part).expected("a part with text or an image")),
                }
                let used = ["type", "text", "imageurl", "image"].map(|word| member(part, &[word]));
                note_unused(entry.item(part), &used, dropped);
            }
            message.text = texts.join("\n");
        }
        Some(other) => return Err(entry.item(other).expected("text, or a list of parts")),
        None => {
            content = member(entry.value, &["toolcalls", "functioncall"]);
            message.text = content.ok_or_else(|| entry.expected("a message with content"))?.to_string();
            dropped.note(Change::ToolsAsText, entry.name);
        }
    }
    note_unused(entry, &[Some(speaker), content], dropped);
    Ok(message)
}

/// Notes the keys of a message or a part whose values are not among those `used`.
fn note_unused(object: Entry, used: &[Option<&Value>], dropped: &mut Dropped) {
    for (name, value) in object.value.as_object().into_iter().flatten() {
        if is_filled(value) && !used.iter().flatten().any(|&used| std::ptr::eq(used, value)) {
            dropped.note(Change::Unused, &format!("{}.{name}", object.name));
        }
    }
}

/// What one turn sends, and the stored answer to it.
pub type Exchange = (Vec<Message>, Option<Message>);

/// Every exchange; none if the user says nothing. Without `divide`, a logged request, which ends with the user's
/// message, stays whole.
pub fn exchanges(mut messages: Vec<Message>, divide: bool) -> Vec<Exchange> {
    messages.retain(|message| !message.text.trim().is_empty() || !message.images.is_empty());
    if !divide && messages.last().is_some_and(|last| last.role == Role::User) {
        return vec![(messages, None)];
    }
    let (mut all, mut asked) = (Vec::new(), Vec::new());
    let has_user = |asked: &[Message]| asked.last().is_some_and(|message| message.role == Role::User);
    for message in messages {
        match message.role {
            Role::Assistant if has_user(&asked) => all.push((std::mem::take(&mut asked), Some(message))),
            Role::Assistant => {}
            Role::System | Role::User => asked.push(message),
        }
    }
    if has_user(&asked) {
        all.push((asked, None));
    }
    all
}
