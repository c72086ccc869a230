//! A message as Tokometer's JSONL holds it, which is the chat API's form.

use serde_json::{Value, json};
use session::{Image, Message};

/// The text, images and tool calls of `message`. Its tool results are messages of their own in this form.
pub fn chat_message(Message { role, text, images, tool_calls, .. }: &Message) -> Value {
    let image = |image: &Image| {
        let url = match image {
            Image::Inline { media_type, base64 } => format!("data:{media_type};base64,{base64}"),
            Image::Url(url) => url.clone(),
        };
        json!({ "type": "image_url", "image_url": { "url": url } })
    };
    let parts =
        || [json!({ "type": "text", "text": text })].into_iter().chain(images.iter().map(image)).collect();
    let calls = tool_calls.iter().map(|call| {
        json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
    });
    let mut message =
        json!({ "role": role, "content": if images.is_empty() { json!(text) } else { parts() } });
    if !tool_calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}
