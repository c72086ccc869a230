//! Reads each API's list of messages into a prompt. The same messages give the same tokens in every API.

use serde_json::Value;

use super::conversation::Conversation;
use super::error::ApiError;
use super::fields::{items, list, required, required_name};
use super::tools::{Dialect, Tools};
use crate::tokens::Prompt;

/// The prompt of a request: its tool definitions, its system text and its messages. Bare text is one user message.
pub fn read_prompt(dialect: Dialect, body: &Value) -> Result<(Prompt, Tools), ApiError> {
    let (tools, mut prompt) = Tools::read(dialect, body)?;
    let (system, key) = match dialect {
        Dialect::Chat | Dialect::Ollama => (&Value::Null, "messages"),
        Dialect::Responses => (&body["instructions"], "input"),
        Dialect::Messages => (&body["system"], "messages"),
    };
    let Value::Array(messages) = &body[key] else {
        prompt.add_single_turn(system, &body[key], &Value::Null);
        return Ok((prompt, tools));
    };
    prompt.add_system(system);
    let mut conversation = Conversation::new(prompt);
    for (index, message) in messages.iter().enumerate() {
        let added = match dialect {
            Dialect::Chat | Dialect::Ollama => add_chat_message(&mut conversation, message, dialect),
            Dialect::Responses => add_item(&mut conversation, message, messages[..index].last()),
            Dialect::Messages => add_blocks(&mut conversation, message),
        };
        added.map_err(|error| error.at(key, index))?;
    }
    Ok((conversation.finish()?, tools))
}

/// A message of OpenAI's or Ollama's chat API.
fn add_chat_message<'a>(
    conversation: &mut Conversation<'a>,
    message: &'a Value,
    dialect: Dialect,
) -> Result<(), ApiError> {
    refuse_tool_blocks(message)?;
    let is_ollama = dialect == Dialect::Ollama;
    let optional = |parent: &'a Value, key: &str| parent[key].as_str().filter(|text| !text.is_empty());
    let id = |parent: &'a Value, key: &str| {
        if is_ollama { Ok(optional(parent, key)) } else { required_name(parent, key).map(Some) }
    };
    if role(message) == "tool" {
        let name = optional(message, "tool_name").filter(|_| is_ollama);
        conversation.add_result(id(message, "tool_call_id")?, name, &message["content"])?;
    } else {
        conversation.begin_message(role(message))?;
        let reasoning = ["reasoning", "reasoning_content", "thinking"];
        if let Some(text) = reasoning.iter().find_map(|key| optional(message, key)) {
            conversation.prompt.add_text(text);
        }
        conversation.prompt.add(&message["content"]);
    }
    conversation.prompt.add_images(&message["images"]);
    for call in list(message, "tool_calls")? {
        let function = required(call, "function", Value::is_object, "an object")?;
        let arguments =
            if is_ollama { object_arguments(function, "arguments")? } else { &string_arguments(function)? };
        conversation.add_call(id(call, "id")?, required_name(function, "name")?, arguments)?;
    }
    Ok(())
}

/// An input item of the Responses API. The reasoning, text and calls of one reply are separate items there, and are
/// joined into one message.
fn add_item<'a>(
    conversation: &mut Conversation<'a>,
    item: &'a Value,
    previous: Option<&Value>,
) -> Result<(), ApiError> {
    let kind = item["type"].as_str().unwrap_or("message");
    let is_reply_open = conversation.role() == Some("assistant");
    match kind {
        "function_call_output" | "custom_tool_call_output" => {
            let output =
                required(item, "output", |output| output.is_string() || output.is_array(), "text or a list")?;
            return conversation.add_result(Some(required_name(item, "call_id")?), None, output);
        }
        "reasoning" | "function_call" | "custom_tool_call" if is_reply_open => {}
        "reasoning" | "function_call" | "custom_tool_call" => conversation.begin_unchecked("assistant"),
        _ if role(item) != "assistant" => conversation.begin_message(role(item))?,
        _ if previous.is_some_and(|previous| previous["type"] == "reasoning") => {}
        _ => conversation.begin_unchecked("assistant"),
    }
    let arguments = match kind {
        "function_call" => &string_arguments(item)?,
        "custom_tool_call" => required(item, "input", Value::is_string, "text")?,
        _ => {
            refuse_chat_tools(item)?;
            refuse_tool_blocks(item)?;
            conversation.prompt.add(&item["content"]);
            return Ok(());
        }
    };
    conversation.add_call(Some(required_name(item, "call_id")?), required_name(item, "name")?, arguments)
}

/// A message of Anthropic's API. Its results must come before its other blocks.
fn add_blocks<'a>(conversation: &mut Conversation<'a>, message: &'a Value) -> Result<(), ApiError> {
    refuse_chat_tools(message)?;
    let content = &message["content"];
    let blocks = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    let is_result = |block: &Value| block["type"] == "tool_result";
    let count = blocks.iter().take_while(|block| role(message) == "user" && is_result(block)).count();
    let (results, rest) = blocks.split_at(count);
    for result in results {
        conversation.add_result(Some(required_name(result, "tool_use_id")?), None, &result["content"])?;
    }
    if results.is_empty() || !rest.is_empty() {
        conversation.begin_message(role(message))?;
    }
    for block in rest {
        match block["type"].as_str() {
            Some("tool_result") => {
                return Err(ApiError::new(400, "`tool_result` blocks must come first in a user message"));
            }
            Some("tool_use") => {
                let (id, name) = (required_name(block, "id")?, required_name(block, "name")?);
                conversation.add_call(Some(id), name, object_arguments(block, "input")?)?;
            }
            Some("thinking") => conversation.prompt.add(&block["thinking"]),
            _ => conversation.prompt.add(block),
        }
    }
    Ok(())
}

fn role(message: &Value) -> &str {
    message["role"].as_str().unwrap_or("user")
}

fn object_arguments<'a>(call: &'a Value, key: &str) -> Result<&'a Value, ApiError> {
    required(call, key, Value::is_object, "an object")
}

/// Parses arguments that come as JSON in a string, as an engine does before it applies its chat template.
fn string_arguments(call: &Value) -> Result<Value, ApiError> {
    let text =
        required(call, "arguments", Value::is_string, "JSON in a string")?.as_str().unwrap_or_default();
    serde_json::from_str(text)
        .map_err(|error| ApiError::new(400, format!("`arguments` is not JSON: {error}")))
}

fn refuse_chat_tools(message: &Value) -> Result<(), ApiError> {
    if role(message) == "tool" || !message["tool_calls"].is_null() {
        return Err(ApiError::new(400, "the role `tool` and `tool_calls` belong to the chat API"));
    }
    Ok(())
}

fn refuse_tool_blocks(message: &Value) -> Result<(), ApiError> {
    if items(&message["content"])
        .iter()
        .any(|part| part["type"] == "tool_use" || part["type"] == "tool_result")
    {
        return Err(ApiError::new(400, "`tool_use` and `tool_result` blocks belong to the Messages API"));
    }
    Ok(())
}
