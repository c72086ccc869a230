//! Chat messages, in OpenAI's and ShareGPT's spellings, and their division into turns.

use record::{Message, Role};
use serde_json::Value;

use super::fields::{Entry, member};
use super::pictures::Pictures;

pub fn is_message(value: &Value) -> bool {
    member(value, &["role", "from"]).is_some()
}

pub fn read(entry: Entry, pictures: &mut Pictures) -> Result<Vec<Message>, String> {
    let list = entry.list().ok_or_else(|| entry.expected("a list of messages"))?;
    list.iter().map(|value| message(entry.item(value), pictures)).collect()
}

fn message(entry: Entry, pictures: &mut Pictures) -> Result<Message, String> {
    let speaker =
        member(entry.value, &["role", "from"]).ok_or_else(|| entry.expected("a message with a role"))?;
    let role = match speaker.as_str().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "system" | "developer" => Role::System,
        // The calls that a tool answers are not replayed, so its result goes as the user's text.
        "user" | "human" | "tool" | "function" | "observation" => Role::User,
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "bot" | "function_call" => {
            Role::Assistant
        }
        _ => return Err(entry.item(speaker).expected("the role system, user, assistant or tool")),
    };
    let mut message = Message::new(role, "");
    match member(entry.value, &["content", "value", "text"]) {
        Some(Value::String(text)) => message.text.clone_from(text),
        Some(Value::Array(parts)) => {
            let mut texts = Vec::new();
            for part in parts {
                match (member(part, &["text"]).unwrap_or(part), member(part, &["imageurl", "image"])) {
                    (_, Some(image)) => message.images.push(pictures.get(entry.item(image))?),
                    (Value::String(text), None) => texts.push(text.as_str()),
                    _ => return Err(entry.item(part).expected("a part with text or an image")),
                }
            }
            message.text = texts.join("\n");
        }
        Some(other) => return Err(entry.item(other).expected("text, or a list of parts")),
        None => {
            let calls = member(entry.value, &["toolcalls", "functioncall"]);
            message.text = calls.ok_or_else(|| entry.expected("a message with content"))?.to_string();
        }
    }
    Ok(message)
}

/// What one turn sends, and the stored answer to it.
pub type Exchange = (Vec<Message>, Option<Message>);

/// With `divide`, every exchange. Otherwise one: all of a logged request, which ends with the user's message, or
/// the start of a finished conversation. None at all if the user says nothing.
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
    all.truncate(if divide { usize::MAX } else { 1 });
    all
}
