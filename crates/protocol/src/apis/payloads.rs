//! Ways of writing a payload that several APIs have in common.

use serde_json::{Value, json};
use session::{Image, Message, Payload, ToolCall};

use crate::prompt::EncodedPart;

/// Appends `message` to the text in one field, for an API that has no messages.
pub(super) fn write_text(field: &'static str, message: &Message, out: &mut EncodedPart) {
    message.texts().for_each(|text| out.push_text(field, text));
}

/// Writes token ids or several texts as the list in one field.
pub(super) fn write_list(field: &'static str, payload: &Payload, out: &mut EncodedPart) {
    match payload {
        Payload::Messages(_) | Payload::Audio(_) => {}
        Payload::TokenIds(ids) => ids.iter().for_each(|id| out.push_item(field, id)),
        Payload::Batch(texts) | Payload::Rerank { documents: texts, .. } => {
            texts.iter().for_each(|text| out.push_item(field, text));
        }
    }
}

/// A message's text as a string, or its text and images as a list of parts.
pub(super) fn content(message: &Message, text_type: &str, image_part: impl Fn(&Image) -> Value) -> Value {
    if message.images.is_empty() {
        return message.text.as_str().into();
    }
    // The text comes first, because its unique opening words prevent a hit in the prefix cache.
    let text_part = json!({"type": text_type, "text": message.text});
    [text_part].into_iter().chain(message.images.iter().map(image_part)).collect()
}

/// `{"role": …, "content": …}`. Unlike `json!`, this does not copy the content.
pub(super) fn with_role(message: &Message, content: Value) -> Value {
    Value::from_iter([("role", message.role.as_str().into()), ("content", content)])
}

/// The image's own URL, or a data URL for an inline image.
pub(super) fn image_url(image: &Image) -> String {
    match image {
        Image::Inline { media_type, base64 } => format!("data:{media_type};base64,{base64}"),
        Image::Url(url) => url.clone(),
    }
}

/// A call's arguments, for an API that takes only an object. Any other text is kept under the key `arguments`.
pub(super) fn arguments_object(call: &ToolCall) -> Value {
    let parsed = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
    parsed.unwrap_or_else(|| json!({"arguments": call.arguments}))
}
