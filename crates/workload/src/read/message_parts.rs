//! Reads one item of a list of messages, in the form of any API, of ShareGPT or of OpenTelemetry.

use serde_json::Value;
use session::{Message, Role, Text, ToolCall, ToolResult};

use super::fields::member;
use super::images::{ImageLoader, from_base64};
use super::raw_row::{NamedValue, RawRow};

/// What was read of one item.
pub struct Item {
    pub message: Message,
    /// The keys and the types of parts that `message` has no place for.
    pub left_out: Vec<String>,
    /// It is in the form of an API, so it could be sent as it is.
    pub is_wire_form: bool,
    /// It is a tool's call or result that cannot be sent as one.
    pub is_tool_as_text: bool,
    /// The error for a part that is of no use unless the item is sent as it is.
    pub unknown_part: Option<String>,
}

pub struct ItemReader<'a> {
    pub image_loader: &'a mut ImageLoader,
    /// The calls that have no result yet.
    pub open_calls: &'a mut Vec<ToolCall>,
}

impl ItemReader<'_> {
    pub fn read(&mut self, entry: NamedValue) -> Result<Item, String> {
        let raw =
            entry.value.as_object().map(RawRow::of).ok_or_else(|| entry.expected("a message with a role"))?;
        let mut item = Item {
            message: Message::new(Role::Assistant, ""),
            left_out: Vec::new(),
            is_wire_form: true,
            is_tool_as_text: false,
            unknown_part: None,
        };
        match (raw.take_word("role").or_else(|| raw.take_word("from")), raw.take_text("type")) {
            (Some(speaker), _) => self.read_message(entry, &raw, speaker, &mut item)?,
            // The Responses API has items that are no messages.
            (None, Some("function_call" | "custom_tool_call")) => item.message.tool_calls.push(call(&raw)),
            (None, Some("function_call_output" | "custom_tool_call_output")) => {
                item.message.role = Role::User;
                self.add_result(entry, &raw, &mut item)?;
            }
            (None, Some(kind)) => return Ok(Item { left_out: vec![kind.into()], ..item }),
            (None, None) => return Err(entry.expected("a message with a role")),
        }
        item.left_out.extend(raw.unused().map(|unused| unused.name.to_owned()));
        self.open_calls.extend(
            item.message.tool_calls.iter().map(|call| ToolCall { arguments: String::new(), ..call.clone() }),
        );
        Ok(item)
    }

    fn read_message(
        &mut self,
        entry: NamedValue,
        raw: &RawRow,
        speaker: NamedValue,
        item: &mut Item,
    ) -> Result<(), String> {
        let spelled = speaker.value.as_str().unwrap_or_default();
        let name = spelled.trim().to_ascii_lowercase();
        item.is_wire_form = speaker.name == "role"
            && ["system", "developer", "user", "assistant", "tool"].contains(&spelled)
            && ["parts", "value", "text"].iter().all(|word| raw.word(word).is_none());
        item.message.role = match name.as_str() {
            "system" | "developer" => Role::System,
            "user" | "human" | "tool" | "function" | "observation" => Role::User,
            "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "bot" | "function_call" => {
                Role::Assistant
            }
            _ => return Err(entry.item(speaker.value).expected("the role system, user, assistant or tool")),
        };
        let is_result =
            ["tool", "function", "observation"].contains(&name.as_str()) && raw.word("parts").is_none();
        if is_result && (raw.word("toolcallid").is_some() || !self.open_calls.is_empty()) {
            return self.add_result(entry, raw, item);
        }
        item.is_tool_as_text = is_result || name == "function_call";

        let content = ["content", "value", "text", "parts"].into_iter().find_map(|word| raw.take_word(word));
        if let Some(content) = content {
            self.read_content(entry.item(content.value), item)?;
        }
        if let Some(calls) = raw.take_word("toolcalls") {
            let list = calls.list().ok_or_else(|| calls.expected("a list of calls"))?;
            for value in list.iter() {
                item.message.tool_calls.push(call(&calls.item(value).object()?));
            }
        } else if let Some(legacy) = raw.word("functioncall").filter(|_| content.is_none()) {
            raw.mark_used(legacy);
            (item.message.text, item.is_tool_as_text) = (legacy.value.to_string().into(), true);
        } else if content.is_none()
            && member(entry.value, &["content", "value", "text"]).is_none()
            && raw.unused().next().is_none()
        {
            return Err(entry.expected("a message with content"));
        }
        // Ollama's form.
        if let Some(images) =
            raw.word("images").filter(|images| images.value.get(0).is_some_and(Value::is_string))
        {
            let read = |image: NamedValue| from_base64(image, image.value.as_str().unwrap_or_default());
            if let Ok(read) = images.items()?.map(read).collect::<Result<Vec<_>, _>>() {
                raw.mark_used(images);
                item.message.images.extend(read);
            }
        }
        Ok(())
    }

    /// Reads text, or a list of parts.
    pub fn read_content(&mut self, content: NamedValue, item: &mut Item) -> Result<(), String> {
        let parts = match content.value {
            Value::String(_) => std::slice::from_ref(content.value),
            Value::Array(parts) => parts,
            _ => return Err(content.expected("text, or a list of parts")),
        };
        let mut texts = Vec::new();
        for part in parts {
            let entry = content.item(part);
            let Value::Object(object) = part else {
                texts.push(part.as_str().ok_or_else(|| entry.expected("a part with text or an image"))?);
                continue;
            };
            let raw = RawRow::of(object);
            let kind = raw.take_text("type").unwrap_or_default();
            let image = raw.take_word("imageurl").or_else(|| raw.take_word("image"));
            match (kind, image.or_else(|| raw.take_word("source").filter(|_| kind == "image"))) {
                (_, Some(image)) => {
                    item.message.images.push(self.image_loader.get(content.item(image.value))?)
                }
                ("tool_use" | "tool_call", _) => item.message.tool_calls.push(call(&raw)),
                ("tool_result" | "tool_call_response", _) => self.add_result(entry, &raw, item)?,
                ("thinking" | "redacted_thinking" | "reasoning", _) => {
                    item.left_out.push(kind.into());
                    continue;
                }
                _ if let Some(text) = raw.take_text("text").or_else(|| raw.take_text("content")) => {
                    texts.push(text)
                }
                ("text" | "input_text" | "output_text", _) => {}
                _ => {
                    item.unknown_part.get_or_insert_with(|| entry.expected("a part with text or an image"));
                    item.left_out.push(kind.into());
                    continue;
                }
            }
            item.left_out.extend(raw.unused().map(|unused| unused.name.to_owned()));
        }
        item.message.text = texts.join("\n").into();
        Ok(())
    }

    /// Adds the tool's result in `raw`. One without an id answers the first call that is open.
    fn add_result(&mut self, entry: NamedValue, raw: &RawRow, item: &mut Item) -> Result<(), String> {
        let id = first_text(raw, &["toolcallid", "tooluseid", "callid", "id"]);
        let position = self.open_calls.iter().position(|call| id.is_none_or(|id| id == call.id));
        let call = position.map(|position| self.open_calls.remove(position));
        let name = first_text(raw, &["toolname", "name"]).or(call.as_ref().map(|call| &*call.name));
        let content = ["content", "output", "response", "result", "value"]
            .into_iter()
            .find_map(|word| raw.take_word(word));
        let content = match content.map(|content| content.value) {
            None => Text::default(),
            Some(Value::String(text)) => text.into(),
            Some(list @ Value::Array(parts)) if parts.iter().all(|part| part.get("type").is_some()) => {
                self.read_content(entry.item(list), item)?;
                std::mem::take(&mut item.message.text)
            }
            Some(other) => other.to_string().into(),
        };
        item.message.tool_results.push(ToolResult {
            call_id: id.or(call.as_ref().map(|call| &*call.id)).unwrap_or_default().into(),
            name: name.unwrap_or_default().into(),
            content,
        });
        Ok(())
    }
}

fn first_text<'a>(raw: &RawRow<'a>, words: &[&str]) -> Option<&'a str> {
    words.iter().find_map(|word| raw.take_text(word))
}

/// A tool call in any form. One without an id, as Ollama allows, gets one from its content.
fn call(raw: &RawRow) -> ToolCall {
    let function = raw.take_word("function").and_then(|function| function.object().ok());
    let details = function.as_ref().unwrap_or(raw);
    let arguments = details.take_word("arguments").or_else(|| details.take_word("input"));
    let name = details.take_text("name").unwrap_or_default();
    let made_up = || {
        let key = crate::random::hash_bytes(arguments.map_or(0, NamedValue::id), name.as_bytes());
        format!("{:09x}", key >> 28)
    };
    ToolCall {
        id: first_text(raw, &["callid", "id"]).map_or_else(made_up, String::from),
        name: name.into(),
        arguments: match arguments.map(|arguments| arguments.value) {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => "{}".into(),
        },
    }
}
